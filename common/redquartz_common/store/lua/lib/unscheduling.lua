-- Removes the triggers that a run has unscheduled. Timers.run continues what does not fit into one script.
--
-- Invariant: a trigger that is written after the request is kept.

Unscheduling.budget = {trigger_count = 100}

function Unscheduling.end_trigger(trigger, job)
  Deadlines.retain_triggers({trigger}, {call('HGET', Key.triggers, trigger)}, {job})
  Deletion.delete_trigger(trigger, job)
end

function Unscheduling.delete_request(job)
  if call('HDEL', Key.unschedule_requests, job) == 1 then call('UNLINK', Key.unschedule_exemptions .. job) end
end

function Unscheduling.exempt_trigger(job, trigger)
  if call('HEXISTS', Key.unschedule_requests, job) == 1 then call('SADD', Key.unschedule_exemptions .. job, trigger) end
end

-- Ends the job's triggers in `job_triggers`, from the key `cursor` on.
function Unscheduling.end_indexed_triggers(job, generation_id, cursor)
  local budget, prefix = Unscheduling.budget, job .. '\t'
  local members = call('ZRANGEBYLEX', Key.job_triggers, '[' .. prefix .. cursor, '(' .. prefix .. '\255',
    'LIMIT', '0', budget.trigger_count + 1)
  for _, member in ipairs(members) do
    local trigger = sub(member, #prefix + 1)
    if budget.trigger_count == 0 then
      return call('HSET', Key.unschedule_requests, job, generation_id .. ' ' .. trigger)
    end
    budget.trigger_count = budget.trigger_count - 1
    if call('SISMEMBER', Key.unschedule_exemptions .. job, trigger) == 0 then Unscheduling.end_trigger(trigger, job) end
  end
  Unscheduling.delete_request(job)
  Deletion.delete_job_if_unreferenced(job)
end

function Unscheduling.end_all_triggers(job)
  local record, first_trigger = call('HGET', Key.jobs, job), JobRecord.get_first_trigger_key(job)
  if not record then return end
  Unscheduling.delete_request(job)
  if call('HEXISTS', Key.triggers, first_trigger) == 1 then Unscheduling.end_trigger(first_trigger, job) end
  Unscheduling.end_indexed_triggers(job, JobRecord.get_generation_id(record), '')
end

function Unscheduling.continue_request()
  local job, request = unpack(call('HRANDFIELD', Key.unschedule_requests, '1', 'WITHVALUES'))
  if not job then return end
  local record, generation_id, cursor = call('HGET', Key.jobs, job), match(request, '^(%S+) (.+)$')
  if record and JobRecord.get_generation_id(record) == generation_id then
    Unscheduling.end_indexed_triggers(job, generation_id, cursor)
  else
    Unscheduling.delete_request(job)
  end
end
