-- Keeps what the leader needs to check the deadlines of a trigger that has ended. store/deadlines.py reads it.

-- Must be called before the triggers and their jobs are deleted.
function Deadlines.retain_triggers(triggers, records, jobs)
  if not triggers[1] or call('EXISTS', Key.deadline_checks) == 0 then return end
  for index, job_record in ipairs(call('HMGET', Key.jobs, unpack(jobs))) do
    local header, trigger, record = JobRecord.parse_header(job_record), triggers[index], records[index]
    if record and header and JobRecord.has_flag(header, JobFlag.DEADLINE) then
      local check = table.concat({jobs[index], trigger, TriggerRecord.get_generation_id(record)}, '\t')
      call('HSET', Key.ended_triggers, check,
        cmsgpack.pack({job_record, record, call('HGET', Key.trigger_pauses, trigger) or '', Context.now}))
      call('ZADD', Key.deadline_checks, '0', check)
    end
  end
end
