-- Writes the jobs of an export.
-- Input: export_id, replace, and jobs (JobImports of store/backup.py). A very large job arrives in chunks.
-- Result: the jobs that were left out because their key exists, and how many of `jobs` are done.
-- Invariant: a replaced job is deleted in the script that writes its replacement, so an interrupted import
--   loses no job. Only a job with more triggers than one script may delete loses some of them earlier.
--# idempotent
local function parse_job(values)
  local job, record, data_map, triggers, history, extras = unpack(values)
  return {
    job = job, record = record, data_map = data_map, triggers = triggers, history = history, extras = extras,
    is_continuation = extras and extras.is_continuation,
  }
end

local function delete_job(job, record)
  for _, trigger in ipairs(Triggers.list_keys_of_job(job, '', -1)) do Deletion.delete_trigger(trigger, job) end
  Deletion.delete_job(job, record)
end

local function insert_history(job, history)
  local lines, last_line, last_success = unpack(history)
  if lines[1] then
    Commands.call_in_chunks('RPUSH', Key.history .. job, lines)
    Retention.adjust(RetentionCategory.HISTORY, History.measure_lines(lines) + Const.HISTORY_KEY_OVERHEAD_BYTES)
  end
  if last_line ~= '' then Inserts.add('HSET', Key.last, job, last_line) end
  if last_success ~= '' then Inserts.add('HSET', Key.last_successes, job, last_success) end
end

local function insert_trigger(values)
  local trigger, record, data_map, error_text, pauses = unpack(values)
  Inserts.add_trigger(trigger, record, TriggerRecord.parse_header(record), data_map, error_text ~= '')
  if error_text ~= '' then Inserts.add('HSET', Key.errors, trigger, error_text) end
  if pauses ~= '' then Inserts.add('HSET', Key.trigger_pauses, trigger, pauses) end
end

local function insert_job(item)
  if item.record then Inserts.add_job(item.job, item.record, item.data_map) end
  if item.history then insert_history(item.job, item.history) end
  for _, values in ipairs(item.triggers) do insert_trigger(values) end
end

local function restore_manifest(item, set, manifest)
  local owner = call('HGET', Key.owners, item.job)
  if owner and not item.record then return end
  if owner then call('HDEL', Key.declared .. owner, item.job) end
  call('HSET', Key.owners, item.job, set)
  call('HSET', Key.declared .. set, item.job, manifest)
end

local function restore_extras(item)
  local job, extras = item.job, item.extras
  if extras.is_deleted then History.mark_jobs_deleted({job}) end
  if extras.set then restore_manifest(item, extras.set, extras.manifest) end
  if extras.tombstone and extras.tombstone_expiry_ms > Context.real_now then
    call('SET', Key.pruned .. job, extras.tombstone, 'PXAT', extras.tombstone_expiry_ms)
    call('ZADD', Key.pruned_index, extras.tombstone_expiry_ms, job)
  end
  for _, values in ipairs(extras.runs or {}) do Imports.restore_run(Imports.parse_run(values)) end
  -- After the runs, because they keep a completed trigger and its job stored.
  for _, values in ipairs(extras.completed_triggers or {}) do
    local trigger, generation_id = unpack(values)
    RunCounts.end_trigger(generation_id, trigger, job)
  end
  if extras.may_be_unreferenced then Deletion.delete_job_if_unreferenced(job) end
end

-- A workflow is imported even if its job is left out, so the run that it finishes must be imported too.
local function restore_parents(item)
  for _, values in ipairs(item.extras and item.extras.runs or {}) do
    local run_item = Imports.parse_run(values)
    if run_item.is_parent then Imports.restore_run(run_item, true) end
  end
end

-- Deletes the stored jobs that `items` replace. Returns the items to insert, and the keys of the rejected jobs.
local function select_items(items, jobs)
  local stored_records = call('HMGET', Key.jobs, unpack(jobs))
  local deletion_times = call('ZMSCORE', Key.deleted_jobs, unpack(jobs))
  local accepted, rejected_jobs, jobs_with_history = {}, {}, {}
  for index, item in ipairs(items) do
    local stored_record = not item.is_continuation and stored_records[index]
    if stored_record and not (Args.replace and item.record) then
      rejected_jobs[#rejected_jobs + 1] = item.job
      restore_parents(item)
    -- A job that is deleted both here and in the export keeps the history that is stored.
    elseif item.record or item.is_continuation or not deletion_times[index] then
      if stored_record then delete_job(item.job, stored_record) end
      if item.record and (stored_record or deletion_times[index]) then table.insert(jobs_with_history, item.job) end
      accepted[#accepted + 1] = item
    else
      restore_parents(item)
    end
  end
  if jobs_with_history[1] then History.delete(jobs_with_history) end
  return accepted, rejected_jobs
end

-- A trigger may still belong to a job that a later script replaces.
local function delete_conflicting_triggers(items)
  local triggers = {}
  for _, item in ipairs(items) do
    for _, values in ipairs(item.triggers) do triggers[#triggers + 1] = (unpack(values)) end
  end
  for index, record in ipairs(triggers[1] and call('HMGET', Key.triggers, unpack(triggers)) or {}) do
    if record then Deletion.delete_trigger(triggers[index]) end
  end
end

-- Returns whether this script can delete all stored triggers of the job that `item` replaces. If the job has
-- too many for any script, deletes some of them.
local remaining_deletion_count = 300
local function reserve_deletions(item, is_first)
  if not (Args.replace and item.record) then return true end
  local triggers = Triggers.list_keys_of_job(item.job, '', remaining_deletion_count + 1)
  remaining_deletion_count = remaining_deletion_count - #triggers
  if remaining_deletion_count >= 0 then return true end
  for _, trigger in ipairs(is_first and triggers or {}) do Deletion.delete_trigger(trigger, item.job) end
  return false
end

local items, jobs = {}, {}
for index, values in ipairs(Args.jobs) do
  local item = parse_job(values)
  if not reserve_deletions(item, index == 1) then break end
  items[index], jobs[index] = item, item.job
end
if not items[1] then return {{}, 0} end
local accepted, rejected_jobs = select_items(items, jobs)
delete_conflicting_triggers(accepted)
for _, item in ipairs(accepted) do insert_job(item) end
Inserts.write_buffers()
for _, item in ipairs(accepted) do
  if item.extras then restore_extras(item) end
end
return {rejected_jobs, #items}
