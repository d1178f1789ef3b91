-- The fast path of write_jobs, for new jobs that each have one active trigger with no stored calendar.
-- Input: jobs, triggers, queues, earliest_due_ms, and the arguments of each HSET and ZADD below.
-- Result: 1, or 0 if the jobs need write_jobs.
-- Invariant: either all jobs are written or none.
--# idempotent
local function has_any(command, key, names)
  if #names > 8 and call('EXISTS', key) == 0 then return false end
  for _, value in ipairs(call(command, key, unpack(names))) do
    if value then return true end
  end
end

if call('EXISTS', Key.paused) == 1 or has_any('HMGET', Key.jobs, Args.jobs)
  or has_any('HMGET', Key.triggers, Args.triggers) or has_any('ZMSCORE', Key.deleted_jobs, Args.jobs) then
  Context.is_write_incomplete = true
  return 0
end
call('HSET', Key.jobs, unpack(Args.job_records))
call('ZADD', Key.job_index, unpack(Args.job_index))
call('HSET', Key.triggers, unpack(Args.trigger_records))
call('ZADD', Key.trigger_index, unpack(Args.trigger_index))
call('ZADD', Key.due, unpack(Args.due))
if Args.job_maps[1] then call('HSET', Key.data_maps, unpack(Args.job_maps)) end
if Args.trigger_maps[1] then call('HSET', Key.trigger_data_maps, unpack(Args.trigger_maps)) end
if Args.job_triggers[1] then call('ZADD', Key.job_triggers, unpack(Args.job_triggers)) end
for _, queue in ipairs(Args.queues) do Queues.register(queue) end
if Notifications.is_before_next_poll(Args.earliest_due_ms) then Notifications.notify(Key.leader_notifications) end
return 1
