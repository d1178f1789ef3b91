-- Queue settings, and which queues have work.
--
-- Invariant: a queue with undelivered entries or ready wait lists is in `active_queues`, so workers
-- never visit empty queues.

Queues.activated = {}

function Queues.register(queue)
  if call('HSETNX', Key.queues, queue, '0') == 1 then Streams.create_group(Key.queue .. queue) end
end

-- Returns the concurrency limit (0 for none) and whether the queue is paused.
function Queues.get_settings(queue)
  local limit, paused = match(call('HGET', Key.queues, queue) or '0', '^(%d+)(.*)$')
  return tonumber(limit), paused ~= ''
end

function Queues.write_settings(queue, limit, is_paused)
  call('HSET', Key.queues, queue, limit .. (is_paused and ' paused' or ''))
end

-- Notes that `queue` has work. An active queue needs no notification, because a worker that leaves work
-- in it notifies the next worker.
function Queues.activate(queue)
  if Queues.activated[queue] then return end
  Queues.activated[queue] = true
  if call('ZADD', Key.active_queues, 'NX', Context.real_time_us, queue) == 1 then
    Queues.register(queue)
    Notifications.notify_workers(queue)
  end
end

function Queues.deactivate(queue)
  Queues.activated[queue] = nil
  call('ZREM', Key.active_queues, queue)
end

function Queues.has_work(queue)
  return call('EXISTS', Key.ready_priorities .. queue) == 1 or Streams.count_undelivered(Key.queue .. queue) > 0
end

function Queues.count_available_slots(queue)
  local limit, is_paused = Queues.get_settings(queue)
  if is_paused then return 0 end
  if limit == 0 then return math.huge end
  return limit - Streams.count_pending(Key.queue .. queue) - Streams.count_pending(Key.ordered .. queue)
end

-- Publishes the patterns on which a worker listens, until `expiry_ms`.
function Queues.register_patterns(patterns, expiry_ms)
  for _, pattern in ipairs(patterns) do call('ZADD', Key.queue_patterns, 'GT', expiry_ms, pattern) end
end

-- Moves some waiting runs to the queue that their job names now, at their positions in line.
-- The old queue may have no worker.
function Queues.continue_migration()
  local batch_size = 100
  local queue, cursor = unpack(call('HRANDFIELD', Key.queue_migrations, '1', 'WITHVALUES'))
  if not queue then return end
  local stream = Key.queue .. queue
  local entries = try_call('XRANGE', stream, '(' .. cursor, '+', 'COUNT', batch_size)
  for _, entry in ipairs(entries) do
    local run = Run.parse_entry(stream, entry)
    local header = run and Runs.get_job_header(run)
    if header and header.queue ~= queue and not Streams.get_owner(Run.get_entry_ref(run)) then
      call('XDEL', stream, run.entry_id)
      run.position = run.position or format('%d', Run.derive_position(run.entry_id))
      RunCounts.count_run(run)
      Runs.enqueue(run, header)
    end
  end
  if #entries == batch_size then
    call('HSET', Key.queue_migrations, queue, Run.get_entry_id(entries[batch_size]))
  else
    call('HDEL', Key.queue_migrations, queue)
  end
end
