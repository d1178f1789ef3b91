-- Orders the runs that wait outside the streams.
--
-- Runs that need the same things to start share a wait list, sorted by position. If its first run
-- cannot start, none of them can, so the state belongs to the list:
--   READY    it is in the index of its queue
--   BLOCKED  it is in the index of one permit or unregistered class, and costs no fetch anything
--   PAUSED   it is woken when its job or trigger changes
-- Both kinds of index have three levels: priority, fairness key (round robin), and list (by position). So a
-- permit is granted in the same order as a worker's free slot.
-- Invariant: a list exists while it has runs, and is in exactly the index that its state names.

WaitLists.loaded = {}

WaitLists.remaining_wake_count = 200

-- How often a list has become ready in this script.
WaitLists.statistics = {ready_count = 0}

-- By blocker: whether it blocks any list, if this script knows.
WaitLists.is_blocking = {}

-- Read on first use. A later blocker is in `is_blocking`.
WaitLists.had_blockers = call('EXISTS', Key.blockers) == 1

function WaitLists.has_blocked_lists(blocker)
  local is_blocking = WaitLists.is_blocking
  if is_blocking[blocker] == nil and WaitLists.had_blockers then
    is_blocking[blocker] = call('EXISTS', Key.blocked_priorities .. blocker) == 1
  end
  return is_blocking[blocker]
end

-- Returns the one table for the list `name`. Its state is nil if the list does not exist.
function WaitLists.load(name)
  local list = WaitLists.loaded[name]
  if not list then
    local _, priority, fairness = Blocker.parse_list_name(name)
    local state, queue, blocker = Blocker.parse_list_status(call('HGET', Key.wait_list_states, name) or '')
    list = {name = name, key = Key.wait_list .. name, priority = priority, fairness = fairness, state = state,
      queue = queue, blocker = blocker}
    WaitLists.loaded[name] = list
  end
  return list
end

-- Whether any list may have an unused turn.
WaitLists.turns = {exist = call('EXISTS', Key.unused_turns) == 1}

WaitLists.READY_INDEX = {priorities = Key.ready_priorities, groups = Key.ready_groups, lists = Key.ready_lists}

WaitLists.BLOCKED_INDEX = {priorities = Key.blocked_priorities, groups = Key.blocked_groups, lists = Key.blocked_lists}

-- `owner` is a queue for READY_INDEX, and a blocker for BLOCKED_INDEX.
function WaitLists.get_groups_key(index, owner, priority)
  return index.groups .. owner .. '\t' .. priority
end

function WaitLists.get_lists_key(index, owner, priority, fairness)
  return index.lists .. owner .. '\t' .. priority .. '\t' .. fairness
end

-- Returns the index that `list` is in and its owner, or nil.
function WaitLists.get_index(list)
  if list.state == WaitState.READY then return WaitLists.READY_INDEX, list.queue end
  if list.state == WaitState.BLOCKED then return WaitLists.BLOCKED_INDEX, list.blocker end
end

-- Returns the name of the index's next list, its position, and the turn of its fairness key. Nil if it is empty.
function WaitLists.find_next(index, owner)
  local priority = call('ZREVRANGE', index.priorities .. owner, '0', '0')[1]
  if not priority then return nil end
  local fairness, turn = Commands.get_lowest(WaitLists.get_groups_key(index, owner, priority))
  local name, position = Commands.get_lowest(WaitLists.get_lists_key(index, owner, priority, fairness))
  return name, position, turn
end

-- Removes a fairness key that has no list from the round robin. Returns whether the index is then empty.
function WaitLists.remove_group_if_empty(index, owner, priority, fairness)
  if call('EXISTS', WaitLists.get_lists_key(index, owner, priority, fairness)) == 1 then return false end
  local groups_key = WaitLists.get_groups_key(index, owner, priority)
  call('ZREM', groups_key, fairness)
  if call('EXISTS', groups_key) == 1 then return false end
  call('ZREM', index.priorities .. owner, priority)
  return call('EXISTS', index.priorities .. owner) == 0
end

function WaitLists.remove_from_index(list)
  local index, owner = WaitLists.get_index(list)
  if not index then return end
  call('ZREM', WaitLists.get_lists_key(index, owner, list.priority, list.fairness), list.name)
  if WaitLists.remove_group_if_empty(index, owner, list.priority, list.fairness)
    and list.state == WaitState.BLOCKED then
    call('ZREM', Key.blockers, owner)
    WaitLists.is_blocking[owner] = false
    if Blocker.parse(owner) == BlockerType.CLASS then call('SREM', Key.unregistered_classes, owner) end
  end
end

-- `position` is that of the list's first run, if the caller knows it. Returns the key of the list's index.
function WaitLists.update_position(list, position)
  local index, owner = WaitLists.get_index(list)
  if not index then return end
  local lists_key = WaitLists.get_lists_key(index, owner, list.priority, list.fairness)
  call('ZADD', lists_key, position or select(2, Commands.get_lowest(list.key)), list.name)
  return lists_key
end

-- A list that is blocked without having started a run in its last turn keeps that turn.
function WaitLists.add_to_index(list)
  local index, owner = WaitLists.get_index(list)
  if not index then return end
  local lists_key = WaitLists.update_position(list)
  local turn = list.state == WaitState.BLOCKED and WaitLists.turns.exist and call('HGET', Key.unused_turns, list.name)
    or Positions.allocate()
  local groups_key = WaitLists.get_groups_key(index, owner, list.priority)
  local is_new_group = call('ZADD', groups_key, 'LT', turn, list.fairness) == 1
  local is_new_priority = is_new_group and call('ZADD', index.priorities .. owner, list.priority, list.priority) == 1
  if list.state == WaitState.READY then
    Commands.convert_to_skip_list_if_large(is_new_group and groups_key or lists_key)
    Queues.activate(owner)
    WaitLists.statistics.ready_count = WaitLists.statistics.ready_count + 1
  elseif is_new_priority then
    call('ZADD', Key.blockers, '0', owner)
    WaitLists.is_blocking[owner] = true
    if Blocker.parse(owner) == BlockerType.CLASS then call('SADD', Key.unregistered_classes, owner) end
  end
end

-- Wakes the next list that `blocker` blocks, and ends the turn of its fairness key. Returns whether there was one.
function WaitLists.wake_next_blocked(blocker)
  local index = WaitLists.BLOCKED_INDEX
  local name, _, turn = WaitLists.find_next(index, blocker)
  if not name then return false end
  local list = WaitLists.load(name)
  call('ZADD', WaitLists.get_groups_key(index, blocker, list.priority), Positions.allocate(), list.fairness)
  WaitLists.write_unused_turn('HSET', list, turn)
  WaitLists.wake(list)
  return true
end

-- `command` is HSET, or HSETNX to keep an earlier turn.
function WaitLists.write_unused_turn(command, list, turn)
  call(command, Key.unused_turns, list.name, format('%d', turn))
  WaitLists.turns.exist = true
end

function WaitLists.delete_unused_turn(name)
  if WaitLists.turns.exist then call('HDEL', Key.unused_turns, name) end
end

-- Moves a list that has runs to `state`, and optionally to another queue.
function WaitLists.set_state(list, state, blocker, queue)
  local run_count = call('ZCARD', list.key)
  if list.state then
    WaitLists.remove_from_index(list)
    Backlog.adjust(list, -run_count)
  else
    call('ZADD', Key.wait_list_index, '0', list.name)
  end
  list.state, list.blocker, list.queue = state, blocker, queue or list.queue
  WaitLists.add_to_index(list)
  Backlog.adjust(list, run_count)
  call('HSET', Key.wait_list_states, list.name, Blocker.format_list_status(list))
end

-- Blocks `list` on the first of `permits` that is unavailable. Returns whether there is one.
function WaitLists.block_if_unavailable(list, permits, queue)
  local permit = Permits.find_unavailable(permits)
  if permit then WaitLists.set_state(list, WaitState.BLOCKED, permit, queue) end
  return permit ~= nil
end

function WaitLists.insert_run(list, run, release_ms)
  run.wait_list = list.name
  local member = Deferred.add_run(run, release_ms)
  call('ZADD', list.key, run.position or release_ms or run.scheduled, member)
  if list.state then Backlog.adjust(list, 1) end
  return member
end

function WaitLists.is_index_only(list)
  return list.state == WaitState.RETRY or list.state == WaitState.WORKFLOW
end

-- Defers a run that no worker can start, in a list that only lets readers find it by job. Returns its member.
function WaitLists.index_run(run, state, queue, release_ms)
  local list = WaitLists.load(Blocker.get_index_list_name(run.job, state))
  local member = WaitLists.insert_run(list, run, release_ms)
  if not list.state then WaitLists.set_state(list, state, nil, queue) end
  return member
end

-- Adds a due run to its list, at the position that it has or else at the end. Returns the list.
function WaitLists.add_run(run, job_header, queue)
  RunCounts.count_run(run, not run.limits)
  local had_position = run.position ~= nil
  run.position = run.position or format('%d', Positions.allocate())
  local list = WaitLists.load(Blocker.format_list_name(run, job_header))
  WaitLists.insert_run(list, run)
  if list.state then
    if had_position then WaitLists.update_position(list) end
  elseif not WaitLists.block_if_unavailable(list, Permits.list_for_run(run, false), queue) then
    WaitLists.set_state(list, WaitState.READY, nil, queue)
  end
  return list
end

-- `next_position` is that of the list's new first run, if the caller knows it.
function WaitLists.remove_member(list, member, next_position)
  call('ZREM', list.key, member)
  if not list.state then return end
  Backlog.adjust(list, -1)
  if not next_position and call('EXISTS', list.key) == 0 then
    WaitLists.remove_from_index(list)
    WaitLists.delete_unused_turn(list.name)
    list.state = nil
    call('HDEL', Key.wait_list_states, list.name)
    call('ZREM', Key.wait_list_index, list.name)
  else
    WaitLists.update_position(list, next_position)
  end
end

-- Makes a list ready, in the queue that its job names now. A worker then evaluates its first run again.
function WaitLists.wake(list)
  if not list.state or WaitLists.is_index_only(list) then return end
  local job, _, _, own_queue = Blocker.parse_list_name(list.name)
  local header = own_queue == '' and JobRecord.parse_header(call('HGET', Key.jobs, job))
  local queue = header and header.queue or list.queue
  if list.state ~= WaitState.READY or queue ~= list.queue then
    WaitLists.set_state(list, WaitState.READY, nil, queue)
  end
end

-- Wakes the lists whose names start with `prefix` and follow `cursor`. Timers.run continues what does
-- not fit into this script.
function WaitLists.wake_by_prefix(prefix, cursor)
  local names = call('ZRANGEBYLEX', Key.wait_list_index, '[' .. cursor, '(' .. prefix .. '\255',
    'LIMIT', '0', WaitLists.remaining_wake_count + 1)
  for _, name in ipairs(names) do
    if WaitLists.remaining_wake_count == 0 then return call('HSET', Key.wake_requests, prefix, name) end
    WaitLists.remaining_wake_count = WaitLists.remaining_wake_count - 1
    WaitLists.wake(WaitLists.load(name))
  end
  if cursor ~= prefix or names[1] then call('HDEL', Key.wake_requests, prefix) end
end

function WaitLists.wake_job(job)
  WaitLists.wake_by_prefix(job .. '\t', job .. '\t')
end

function WaitLists.wake_trigger(job, trigger)
  local prefix = job .. '\t' .. trigger .. '\t'
  WaitLists.wake_by_prefix(prefix, prefix)
end
