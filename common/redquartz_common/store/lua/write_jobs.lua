-- Writes jobs and triggers.
-- Input: writes (JobWrites of store/writer.py), limit_rules.
-- Result: the indexes of the writes that were left out, because the stored records were not as expected.
-- Invariant: each job is written with its triggers completely or not at all.
--# idempotent
local ANY_JOB = '*'

local function parse_trigger_write(values)
  local trigger, expected_record, record, data_map, skipped_range, replaced, fingerprint = unpack(values, 1, 7)
  local replaced_trigger, replaced_record = unpack(replaced or {})
  return {trigger = trigger, expected_record = expected_record, record = record, data_map = data_map,
    skipped_range = skipped_range, replaced_trigger = replaced_trigger, replaced_record = replaced_record,
    fingerprint = fingerprint, header = TriggerRecord.parse_header(record)}
end

local function parse_job_write(values)
  local job, expected_record, record, expected_map_version, data_map, trigger_writes, deleted_triggers = unpack(values)
  for index, trigger_values in ipairs(trigger_writes) do trigger_writes[index] = parse_trigger_write(trigger_values) end
  return {job = job, expected_record = expected_record, record = record, expected_map_version = expected_map_version,
    data_map = data_map, trigger_writes = trigger_writes, deleted_triggers = deleted_triggers}
end

local function is_trigger_as_expected(write)
  return (call('HGET', Key.triggers, write.trigger) or '') == write.expected_record
    and (not write.replaced_trigger or call('HGET', Key.triggers, write.replaced_trigger) == write.replaced_record)
    and (write.header.calendar == '' or call('HEXISTS', Key.calendars, write.header.calendar) == 1)
end

local function is_job_as_expected(write, stored_record)
  local expected = write.expected_record
  local is_match = expected == (stored_record or '')
    or stored_record and (expected == ANY_JOB or expected == JobRecord.get_generation_id(stored_record))
  if not is_match then return false end
  if write.data_map and stored_record
    and JobRecord.get_map_version(call('HGET', Key.data_maps, write.job)) ~= write.expected_map_version then
    return false
  end
  for _, trigger_write in ipairs(write.trigger_writes) do
    if not is_trigger_as_expected(trigger_write) then return false end
  end
  return true
end

-- `data_map` is false to keep the stored map, and '' to delete it.
local function write_data_map(key, field, data_map, may_exist)
  if data_map == '' then
    if may_exist then call('HDEL', key, field) end
  elseif data_map then
    call('HSET', key, field, data_map)
  end
end

local function detach_old_trigger(job, trigger, old, new)
  if old.calendar ~= '' then call('ZREM', Key.calendar_users, old.calendar .. '\t' .. trigger) end
  if old.job ~= job then
    Triggers.remove_from_job(old.job, trigger)
    Deletion.delete_job_if_unreferenced(old.job)
  end
  if old.generation_id ~= new.generation_id then
    WaitLists.wake_trigger(old.job, trigger)
  elseif old.status == TriggerStatus.COMPLETE and new.status ~= TriggerStatus.COMPLETE then
    RunCounts.restart_trigger(new.generation_id)
  end
end

local function should_start_paused(trigger, old, new, is_job_paused)
  return new.is_paused or old and old.is_paused or is_job_paused or Jobs.is_group_paused(PausedGroup.TRIGGERS, trigger)
end

local function write_trigger(job, is_job_paused, write)
  local trigger, record, header, exists = write.trigger, write.record, write.header, write.expected_record ~= ''
  local old = exists and TriggerRecord.parse_header(write.expected_record)
  local is_new_generation = not old or old.generation_id ~= header.generation_id
  if is_new_generation and should_start_paused(trigger, old, header, is_job_paused) then
    record = TriggerRecord.set_pause_state(record, PauseState.PAUSED)
    if not write.replaced_trigger then Pauses.record(Key.trigger_pauses, trigger, true) end
  end
  if old then detach_old_trigger(job, trigger, old, header) else call('ZADD', Key.trigger_index, '0', trigger) end
  if exists then call('HDEL', Key.errors, trigger) end
  Triggers.add_to_job(job, trigger)
  Unscheduling.exempt_trigger(job, trigger)
  if header.calendar ~= '' then call('ZADD', Key.calendar_users, '0', header.calendar .. '\t' .. trigger) end
  write_data_map(Key.trigger_data_maps, trigger, write.data_map, exists)
  Triggers.write_record(trigger, record)
  if write.replaced_trigger then
    local pauses = call('HGET', Key.trigger_pauses, write.replaced_trigger)
    if pauses then call('HSET', Key.trigger_pauses, trigger, pauses) end
    Deletion.delete_trigger(write.replaced_trigger, job)
  end
  if write.skipped_range then History.append_skipped_range(job, trigger, write.skipped_range) end
  if header.status == TriggerStatus.COMPLETE then RunCounts.end_trigger(header.generation_id, trigger, job) end
end

local function update_trigger_lookup(job_record, trigger_writes)
  local index_key = TriggerLookup.get_key(job_record)
  if not trigger_writes[1] or call('EXISTS', index_key) == 0 then return end
  for _, write in ipairs(trigger_writes) do
    if write.fingerprint then TriggerLookup.add(index_key, write.fingerprint, write.trigger) end
  end
end

local function write_job(write, stored_record)
  local job = write.job
  local record = write.record and Jobs.write_record(job, stored_record, write.record) or stored_record
  local header = JobRecord.parse_header(record)
  write_data_map(Key.data_maps, job, write.data_map, stored_record)
  for _, trigger_write in ipairs(write.trigger_writes) do
    write_trigger(job, header and header.is_paused, trigger_write)
  end
  if stored_record then update_trigger_lookup(stored_record, write.trigger_writes) end
  for _, trigger in ipairs(write.deleted_triggers) do Deletion.delete_trigger(trigger, job) end
  if stored_record and (write.record or write.trigger_writes[1] or write.deleted_triggers[1]) then
    Deletion.delete_job_if_unreferenced(job)
  end
  if header and JobRecord.has_flag(header, JobFlag.DEADLINE) then call('ZADD', Key.deadline_checks, '0', job) end
end

Permits.write_rules('HSET', Args.limit_rules)
local conflict_indexes = {}
for index, values in ipairs(Args.writes) do
  local write = parse_job_write(values)
  local stored_record = call('HGET', Key.jobs, write.job)
  if is_job_as_expected(write, stored_record) then
    write_job(write, stored_record)
  else
    conflict_indexes[#conflict_indexes + 1] = index - 1
  end
end
Context.is_write_incomplete = #conflict_indexes > 0
return conflict_indexes
