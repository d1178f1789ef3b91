-- Fetches runs from a queue's ready wait lists: by priority, then round robin among fairness keys, then
-- by position. The queue's stream takes part as a list of the default priority without a fairness key.

-- By queue: the position of the stream's first undelivered entry, or false. Any read of the stream resets it.
ListFetch.stream_positions = {}

function ListFetch.get_stream_position(queue)
  if ListFetch.stream_positions[queue] == nil then
    local entry = Streams.peek(Key.queue .. queue, '1')[1]
    ListFetch.stream_positions[queue] = entry and Run.derive_position(Run.get_entry_id(entry)) or false
  end
  return ListFetch.stream_positions[queue]
end

-- Returns the stream for the entry of a run that leaves a wait list. XREADGROUP delivers the oldest entry,
-- so a run that overtakes a backlog goes to a second stream.
function ListFetch.select_stream(queue, worker)
  local stream = Streams.buffered_delivery.stream
  if stream then return stream end
  stream = (Streams.count_undelivered(Key.queue .. queue) > 0 and Key.ordered or Key.queue) .. queue
  Delivery.register_stream(worker, stream)
  return stream
end

-- Gives a run that leaves a wait list an entry that `worker` owns.
function ListFetch.deliver_run(run, queue, worker, permits)
  RunCounts.stop_waiting(run)
  local stream, fields = ListFetch.select_stream(queue, worker), Run.to_fields(run)
  Streams.record_entry(run, stream, Streams.add_delivered_entry(stream, fields, worker))
  Delivery.start_run(run, fields, worker, permits)
end

-- Starts or skips `run`, the first of `list`, as `decision` says.
function ListFetch.apply_decision(list, member, run, decision, next_position, worker)
  Deferred.delete_member(member)
  WaitLists.remove_member(list, member, next_position)
  WaitLists.delete_unused_turn(list.name)
  run.wait_list = nil
  if decision.skip then return StreamFetch.skip_run(run, decision) end
  ListFetch.deliver_run(run, list.queue, worker, decision.permits)
end

-- Lets a list that could not use its turn in `round` keep it.
function ListFetch.keep_turn(list, round)
  local turn = round.next_turns[list.fairness] or call('ZSCORE', round.groups_key, list.fairness)
  WaitLists.write_unused_turn('HSETNX', list, turn)
end

-- The general path for the first run of `list`. Returns the permits that the run needs, and whether `list`
-- is to be blocked if they are now unavailable. Returns nil if the worker has no slot for the run.
function ListFetch.process_run(list, member, run, next_position, round, request)
  if request.is_async_only and not Eligibility.is_async(run, request.worker) then return nil end
  local decision = Eligibility.check(run, request.worker, list.queue)
  if decision.wait then
    ListFetch.keep_turn(list, round)
    WaitLists.set_state(list, decision.wait, decision.blocker)
  else
    ListFetch.apply_decision(list, member, run, decision, next_position, request.worker)
  end
  -- SKIP and REPLACE must see a held job lock, so their lists stay ready.
  local overlap = decision.permits and run.job_header.overlap
  return decision.permits or Permits.list_for_run(run, true), overlap == Overlap.ALLOW or overlap == Overlap.WAIT
end

-- Starts or skips the first run of the list `name`, which is in the index `lists_key`, or changes the list's state.
-- Returns false if it cannot do either.
function ListFetch.serve_list(name, lists_key, round, request)
  local list_key = Key.wait_list .. name
  local member, _, _, next_position = unpack(call('ZRANGE', list_key, '0', '1', 'WITHSCORES'))
  local body, may_block = call('HGET', Key.deferred_runs, member), true
  local permits = round.uses_fast_path and CallFetch.try_start_run(member, body, round.queue, request.worker)
  if not permits then
    Fetch.work = Fetch.work + Fetch.GENERAL_PATH_WORK
    local run = Run.unpack(member, body)
    permits, may_block = ListFetch.process_run(WaitLists.load(name), member, run, next_position, round, request)
  elseif next_position then
    -- This is WaitLists.remove_member for a list that stays ready. ListFetch.finish_round does the rest.
    call('ZREM', list_key, member)
    call('ZADD', lists_key, next_position, name)
    WaitLists.delete_unused_turn(name)
    round.started_members[#round.started_members + 1] = member
  else
    Deferred.delete_member(member)
    WaitLists.remove_member(WaitLists.load(name), member)
  end
  if permits and permits[1] then ListFetch.update_lists(WaitLists.load(name), permits, may_block) end
  return permits ~= nil
end

-- Blocks `list` or wakes others, after its first run has been evaluated for `permits`.
function ListFetch.update_lists(list, permits, may_block)
  if may_block and list.state then WaitLists.block_if_unavailable(list, permits) end
  -- This list may have been woken for a permit that it left available.
  for index = 1, #permits do Permits.wake_next(permits[index]) end
end

-- Gives the key `fairness` its turn in `round`. Returns whether that made progress, or nil if the key has
-- nothing to serve.
function ListFetch.serve_group(round, fairness, request)
  local lists_key = round.lists_key_prefix .. fairness
  local stream_position = round.has_stream and fairness == '' and ListFetch.get_stream_position(round.queue)
  local name, position
  if stream_position then
    name, position = Commands.get_lowest(lists_key)
  else
    name = call('ZRANGE', lists_key, '0', '0')[1]
  end
  if stream_position and stream_position < (position or math.huge) then
    Streams.finish_deliveries()
    ListFetch.stream_positions[round.queue] = nil
    return StreamFetch.fetch(round.queue, request, 1) > 0
  end
  return name and ListFetch.serve_list(name, lists_key, round, request)
end

-- Writes what a round has buffered. Each served fairness key moves to the end of the round robin.
function ListFetch.finish_round(round)
  Streams.finish_deliveries()
  Commands.call_in_chunks('HDEL', Key.deferred_runs, round.started_members)
  Commands.call_in_chunks('ZREM', Key.deferred, round.started_members)
  Backlog.adjust({state = WaitState.READY, queue = round.queue}, -#round.started_members)
  local arguments, length = {}, 0
  for fairness, turn in pairs(round.next_turns) do
    arguments[length + 1], arguments[length + 2], length = format('%d', turn), fairness, length + 2
  end
  if length > 0 then call('ZADD', round.groups_key, 'XX', unpack(arguments)) end
end

-- Serves up to `count` turns at `priority`, and stops early when another list becomes ready, because that
-- one may come first. Returns the number of turns, and whether the fetch can go on.
function ListFetch.serve_round(queue, priority, request, count)
  local index = WaitLists.READY_INDEX
  local groups_key = WaitLists.get_groups_key(index, queue, priority)
  local has_stream = tonumber(priority) == Const.DEFAULT_PRIORITY and ListFetch.get_stream_position(queue)
  if has_stream then call('ZADD', groups_key, 'NX', Positions.allocate(), '') end
  local round = {queue = queue, groups_key = groups_key, has_stream = has_stream, next_turns = {},
    started_members = {}, uses_fast_path = request.use_fast_paths and not request.is_async_only,
    lists_key_prefix = WaitLists.get_lists_key(index, queue, priority, '')}
  local fairness_keys, statistics = call('ZRANGE', groups_key, '0', count - 1), WaitLists.statistics
  local ready_count, turn_count, can_continue = statistics.ready_count, 0, true
  while can_continue and turn_count < count and fairness_keys[turn_count + 1]
    and statistics.ready_count == ready_count and Delivery.size <= Fetch.MAX_BYTES and Fetch.work < Fetch.MAX_WORK do
    turn_count = turn_count + 1
    local fairness = fairness_keys[turn_count]
    local has_progressed = ListFetch.serve_group(round, fairness, request)
    can_continue = has_progressed ~= false
    if has_progressed then
      round.next_turns[fairness], fairness_keys[#fairness_keys + 1] = Positions.allocate(), fairness
    end
  end
  ListFetch.finish_round(round)
  -- The stream keeps its turn while it has entries and competes with a list.
  if not (has_stream and ListFetch.get_stream_position(queue) and call('ZCARD', groups_key) > 1) then
    WaitLists.remove_group_if_empty(index, queue, priority, '')
  end
  return turn_count, can_continue
end
