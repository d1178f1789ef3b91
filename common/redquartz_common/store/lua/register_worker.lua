-- Grants a worker its lease, and publishes its classes, tasks, queues and limit definitions.
-- Input: worker, supervisor, lease_ms, queues, wildcard_patterns, classes (name -> ClassFlags), info, limit_rules,
--   task_records (job key -> job record).
-- Result: 1.
--# allow-oom
local key, expiry_ms = Key.worker .. Args.worker, Context.real_now + Args.lease_ms
local fields = {'supervisor', Args.supervisor, 'lease', Args.lease_ms, 'info', Args.info}
for class, flags in pairs(Args.classes) do
  fields[#fields + 1], fields[#fields + 2] = WorkerField.CLASS .. class, flags
end
for job, record in pairs(Args.task_records) do
  fields[#fields + 1], fields[#fields + 2] = WorkerField.TASK .. job, record
end
Commands.call_in_chunks('HSET', key, fields)
call('HSETNX', key, 'number', '0')
call('ZADD', Key.workers, expiry_ms, Args.worker)
for _, queue in ipairs(Args.queues) do Queues.register(queue) end
Queues.register_patterns(Args.wildcard_patterns, expiry_ms)
Permits.write_rules('HSET', Args.limit_rules)
return 1
