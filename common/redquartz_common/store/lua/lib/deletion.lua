-- Deletes triggers and jobs. Their queued runs are skipped when a worker fetches them.

Deletion.pending = {generation_ids = {}, triggers = {}, trigger_jobs = {}, jobs = {}, is_candidate = {}}

function Deletion.erase_triggers(triggers, records, jobs)
  local has_job_index = call('EXISTS', Key.job_triggers) == 1
  local has_calendar_users = call('EXISTS', Key.calendar_users) == 1
  for index, trigger in ipairs((has_job_index or has_calendar_users) and triggers or {}) do
    if has_job_index and jobs[index] then Triggers.remove_from_job(jobs[index], trigger) end
    local header = has_calendar_users and TriggerRecord.parse_header(records[index])
    if header and header.calendar ~= '' then call('ZREM', Key.calendar_users, header.calendar .. '\t' .. trigger) end
  end
  Commands.call_in_chunks('HDEL', Key.triggers, triggers)
  Commands.call_in_chunks('ZREM', Key.trigger_index, triggers)
  Commands.delete_fields(Key.trigger_data_maps, triggers)
  Commands.delete_fields(Key.trigger_pauses, triggers)
end

-- Returns the trigger's job. `job` is only needed if the record is corrupt.
function Deletion.delete_trigger(trigger, job)
  local record = call('HGET', Key.triggers, trigger)
  local header = TriggerRecord.parse_header(record)
  job = header and header.job or job or JobRecord.get_job_of_unnamed_trigger(trigger)
  Deletion.erase_triggers({trigger}, {record}, {job})
  call('ZREM', Key.due, trigger)
  call('HDEL', Key.errors, trigger)
  if job then WaitLists.wake_trigger(job, trigger) end
  return job
end

function Deletion.erase_jobs(jobs)
  Commands.call_in_chunks('HDEL', Key.jobs, jobs)
  call('HSET', Key.meta, 'job_deleted_ms', Context.real_now)
  Commands.call_in_chunks('ZREM', Key.job_index, jobs)
  if call('EXISTS', Key.task_index) == 1 then Commands.call_in_chunks('ZREM', Key.task_index, jobs) end
  Commands.delete_fields(Key.data_maps, jobs)
  History.mark_jobs_deleted(jobs)
end

-- Deletes a job whose triggers have been deleted. Its deferred runs become ready, to be skipped.
function Deletion.delete_job(job, job_record)
  local header = JobRecord.parse_header(job_record)
  Timers.release_retries(job, header)
  Deletion.erase_jobs({job})
  call('HDEL', Key.last, job)
  Unscheduling.delete_request(job)
  WaitLists.wake_job(job)
end

-- Buffers the deletion of a job that is not durable, and has no trigger and no unfinished run of its own.
function Deletion.delete_job_if_unreferenced(job)
  local pending = Deletion.pending
  if not pending.is_candidate[job] then pending.jobs[#pending.jobs + 1], pending.is_candidate[job] = job, true end
end

-- Buffers the deletion of a trigger that has no further time and no unfinished run.
function Deletion.add_finished_trigger(generation_id, trigger, job)
  local pending = Deletion.pending
  local index = #pending.triggers + 1
  pending.generation_ids[index], pending.triggers[index], pending.trigger_jobs[index] = generation_id, trigger, job
end

function Deletion.delete_finished_triggers()
  local pending, triggers, records, jobs = Deletion.pending, {}, {}, {}
  local stored_records, count = call('HMGET', Key.triggers, unpack(pending.triggers)), 0
  for index = 1, #stored_records do
    local record, job = stored_records[index], pending.trigger_jobs[index]
    if record and TriggerRecord.has_generation_id(record, pending.generation_ids[index]) then
      count = count + 1
      triggers[count], records[count], jobs[count] = pending.triggers[index], record, job
    end
    Deletion.delete_job_if_unreferenced(job)
  end
  Deadlines.retain_triggers(triggers, records, jobs)
  Deletion.erase_triggers(triggers, records, jobs)
end

-- Returns those of `jobs` that are stored and not durable, and their records.
function Deletion.list_transient_jobs(jobs)
  local records, transient_jobs, transient_records, count = call('HMGET', Key.jobs, unpack(jobs)), {}, {}, 0
  for index = 1, #jobs do
    local header = JobRecord.parse_header(records[index])
    if header and not header.is_durable then
      count = count + 1
      transient_jobs[count], transient_records[count] = jobs[index], records[index]
    end
  end
  return transient_jobs, transient_records
end

function Deletion.delete_unreferenced_jobs()
  local candidates, records = Deletion.list_transient_jobs(Deletion.pending.jobs)
  if not candidates[1] then return end
  local first_triggers, generation_ids, jobs, count = {}, {}, {}, 0
  for index = 1, #candidates do
    first_triggers[index] = JobRecord.get_first_trigger_key(candidates[index])
    generation_ids[index] = JobRecord.get_generation_id(records[index])
  end
  local first_records = call('HMGET', Key.triggers, unpack(first_triggers))
  local run_counts = call('HMGET', Key.run_counts, unpack(generation_ids))
  local has_job_index, has_wait_lists = call('EXISTS', Key.job_triggers) == 1, call('EXISTS', Key.wait_list_index) == 1
  for index = 1, #candidates do
    local job = candidates[index]
    if not (first_records[index] or run_counts[index])
      and not (has_job_index and Commands.list_by_prefix(Key.job_triggers, job .. '\t', '1')[1]) then
      count = count + 1
      jobs[count] = job
      -- Runs with their own options outlive the job, and nothing could resume them.
      if has_wait_lists and JobRecord.parse_header(records[index]).is_paused then WaitLists.wake_job(job) end
    end
  end
  if jobs[1] then Deletion.erase_jobs(jobs) end
end

function Deletion.flush()
  if Deletion.pending.triggers[1] then Deletion.delete_finished_triggers() end
  if Deletion.pending.jobs[1] then Deletion.delete_unreferenced_jobs() end
end
