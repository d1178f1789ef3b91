-- Counts the runs in wait lists: for each queue all due ones in `backlog` and ready ones in `runnable`, and
-- for each limit and each of its permits those that it blocks.

Backlog.pending = {}

-- Buffers a change of the counter `field` in the hash `key`.
function Backlog.count(key, field, delta)
  local deltas = Backlog.pending[key]
  if deltas then deltas[field] = (deltas[field] or 0) + delta else Backlog.pending[key] = {[field] = delta} end
end

function Backlog.adjust(list, delta)
  if list.state == WaitState.READY then
    Backlog.count(Key.runnable, list.queue, delta)
  elseif WaitLists.is_index_only(list) then
    return
  end
  Backlog.count(Key.backlog, list.queue, delta)
  local limit = list.state == WaitState.BLOCKED and Blocker.get_limit_name(list.blocker)
  if limit then
    Backlog.count(Key.limit_waiting_counts, limit, delta)
    Backlog.count(Key.limit_blocked_counts, list.blocker, delta)
  end
end

function Backlog.flush()
  for key, deltas in pairs(Backlog.pending) do
    for field, delta in pairs(deltas) do
      -- A queue whose first run is blocked has never been activated, and must be listed all the same.
      if Commands.adjust_counter(key, field, delta) and key == Key.backlog then Queues.register(field) end
    end
  end
end
