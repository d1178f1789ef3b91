-- Fetches a worker's next runs from its queues.

-- Bounds on one script. The unit of work is a stream entry on the fast path.
Fetch.MAX_WORK = 400
Fetch.LIST_STEP_WORK = 2
Fetch.GENERAL_PATH_WORK = 3
Fetch.MAX_BYTES = 1048576
Fetch.work = 0

-- Redis sends a client 64 KiB at a time, so the rest of a longer reply waits for another client's script, after
-- which both clients are busy and Redis is idle. A reply is kept below that, unless the workers would then
-- fetch fewer runs than the leader fires in one script.
Fetch.PREFERRED_MAX_BYTES = 58000
Fetch.MIN_PREFERRED_RUN_COUNT = call('ZCARD', Key.workers) > 1 and 100 or 200

-- Returns how many more runs the bounds allow, up to `slot_count`.
function Fetch.compute_read_count(slot_count)
  local run_count, size = Delivery.run_count, Delivery.size
  local count = math.min(slot_count, Fetch.MAX_WORK - Fetch.work)
  if run_count == 0 then return count end
  local run_bytes = Delivery.estimate_run_bytes() + size / run_count
  local preferred_count = math.max(Fetch.MIN_PREFERRED_RUN_COUNT, Fetch.PREFERRED_MAX_BYTES / run_bytes)
  return math.min(count, math.floor(math.min(preferred_count, Fetch.MAX_BYTES / run_bytes)) - run_count)
end

-- Does one step in `queue`: a read of its stream, or a round of its wait lists. Returns whether to go on.
function Fetch.fetch_step(queue, request, count)
  local priority = call('ZREVRANGE', Key.ready_priorities .. queue, '0', '0')[1]
  local is_stream_first = not priority
    or (tonumber(priority) < Const.DEFAULT_PRIORITY and ListFetch.get_stream_position(queue))
  if not is_stream_first then
    local max_turn_count = math.min(count, math.ceil((Fetch.MAX_WORK - Fetch.work) / Fetch.LIST_STEP_WORK))
    local turn_count, can_continue = ListFetch.serve_round(queue, priority, request, max_turn_count)
    Fetch.work = Fetch.work + Fetch.LIST_STEP_WORK * math.max(1, turn_count)
    return can_continue
  end
  ListFetch.stream_positions[queue] = nil
  -- Sizes are unknown until entries are read, so reads start small and grow while the data maps are small.
  count = math.min(count, 8 * Fetch.work + 4)
  local entry_count = StreamFetch.fetch(queue, request, count)
  Fetch.work = Fetch.work + entry_count
  return entry_count == count or (entry_count > 0 and call('EXISTS', Key.ready_priorities .. queue) == 1)
end

-- Fetches up to `max_count` runs from `queue`. Returns whether it may have more that could start.
function Fetch.fetch_from_queue(queue, request, max_count)
  local slot_count = Queues.count_available_slots(queue)
  local target_count = Delivery.run_count + math.min(max_count, slot_count)
  while true do
    local count = Fetch.compute_read_count(target_count - Delivery.run_count)
    if count <= 0 then return slot_count > max_count end
    if not Fetch.fetch_step(queue, request, count) then return false end
  end
end

-- Lists the active queues that match the request: those served longest ago first, or in its order.
function Fetch.list_queues(request)
  local active_queues, queues, is_listed = call('ZRANGE', Key.active_queues, '0', '-1'), {}, {}
  local function add_if_matching(queue, pattern)
    if not is_listed[queue] and find(queue, pattern) then queues[#queues + 1], is_listed[queue] = queue, true end
  end
  if request.has_strict_order then
    for _, pattern in ipairs(request.patterns) do
      for _, queue in ipairs(active_queues) do add_if_matching(queue, pattern) end
    end
  else
    for _, queue in ipairs(active_queues) do
      for _, pattern in ipairs(request.patterns) do add_if_matching(queue, pattern) end
    end
  end
  return queues
end

-- Wakes the lists that wait for a class that this worker has, in a queue that it reads.
function Fetch.wake_unregistered_lists(request)
  for _, blocker in ipairs(call('SMEMBERS', Key.unregistered_classes)) do
    local _, class, queue = Blocker.parse(blocker)
    for _, pattern in ipairs(request.patterns) do
      if find(queue, pattern) and Eligibility.get_class_flags(request.worker, class) then
        for _ = 1, 64 do
          if not WaitLists.wake_next_blocked(blocker) then break end
        end
        break
      end
    end
  end
end

-- Gives each of `queues` a share of the free slots. Returns the queues that may have more.
function Fetch.fetch_round(queues, request, visited_queues)
  local remaining_queues = {}
  for index, queue in ipairs(queues) do
    local slot_count = request.fetch_count - Delivery.run_count
    if Fetch.compute_read_count(slot_count) <= 0 then return {} end
    local share = request.has_strict_order and slot_count or math.ceil(slot_count / (#queues - index + 1))
    visited_queues[queue] = true
    if Fetch.fetch_from_queue(queue, request, share) then remaining_queues[#remaining_queues + 1] = queue end
    if #queues > 1 then call('ZADD', Key.active_queues, 'XX', Positions.allocate(), queue) end
  end
  return remaining_queues
end

-- Deactivates `queue` if it is empty. If runs in it could start, notifies the next worker and returns true.
function Fetch.update_queue_state(queue)
  local has_work = Queues.has_work(queue)
  if not has_work then Queues.deactivate(queue) end
  local has_startable_runs = has_work and Queues.count_available_slots(queue) > 0
  Notifications.pending.queues[queue] = has_startable_runs or nil
  return has_startable_runs
end

-- Fills Delivery with up to request.fetch_count runs. Returns whether more could start.
function Fetch.fetch_runs(request)
  for _, queue in ipairs(request.polled_queues) do
    if Queues.has_work(queue) then Queues.activate(queue) end
  end
  if request.fetch_count > 0 then Fetch.wake_unregistered_lists(request) end
  local queues, visited_queues, has_more = Fetch.list_queues(request), {}, false
  local remaining_queues = queues
  while remaining_queues[1] do remaining_queues = Fetch.fetch_round(remaining_queues, request, visited_queues) end
  -- Serving a list may have woken another one, in a queue that was not active.
  if next(Queues.activated) then queues = Fetch.list_queues(request) end
  for _, queue in ipairs(queues) do
    if (visited_queues[queue] or not has_more) and Fetch.update_queue_state(queue) then has_more = true end
  end
  return has_more
end
