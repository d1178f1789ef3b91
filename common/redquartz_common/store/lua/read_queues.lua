-- Reads the figures of queues.
-- Input: queues.
-- Result: for each, its limit, whether it is paused, its waiting, ready and running runs, the id of its
--   oldest undelivered entry, and the position of the run in a wait list that is next.
--# read-only
local function get_next_position(queue)
  return select(2, WaitLists.find_next(WaitLists.READY_INDEX, queue)) or false
end

local replies = {}
for index, queue in ipairs(Args.queues) do
  local stream, limit, is_paused = Key.queue .. queue, Queues.get_settings(queue)
  local undelivered_count = Streams.count_undelivered(stream)
  local oldest_entry = undelivered_count > 0 and Streams.peek(stream, '1')[1]
  replies[index] = {
    limit,
    is_paused and 1 or 0,
    undelivered_count + (call('HGET', Key.backlog, queue) or 0),
    undelivered_count + (call('HGET', Key.runnable, queue) or 0),
    Streams.count_pending(stream) + Streams.count_pending(Key.ordered .. queue),
    oldest_entry and Run.get_entry_id(oldest_entry) or false,
    get_next_position(queue),
  }
end
return replies
