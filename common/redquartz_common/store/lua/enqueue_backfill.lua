-- Enqueues runs for past times of a trigger, and leaves its schedule unchanged.
-- Input: trigger, generation_id, times, run_id_suffix.
-- Result: 1, or false if that generation of the trigger no longer exists.
--# idempotent
local trigger = TriggerRecord.parse_header(call('HGET', Key.triggers, Args.trigger))
local job_header = trigger and trigger.generation_id == Args.generation_id
  and JobRecord.parse_header(call('HGET', Key.jobs, trigger.job))
if not job_header then return false end
for _, scheduled in ipairs(Args.times) do
  local run = {job = trigger.job, trigger = Args.trigger, scheduled = scheduled, origin = Origin.BACKFILL,
    generation_id = trigger.generation_id, due = scheduled, run_id_suffix = Args.run_id_suffix,
    is_forced = trigger.is_paused and '1' or nil,
    priority = tonumber(trigger.priority) ~= Const.DEFAULT_PRIORITY and trigger.priority or nil}
  RunCounts.count_run(run)
  Runs.enqueue(run, job_header)
end
return 1
