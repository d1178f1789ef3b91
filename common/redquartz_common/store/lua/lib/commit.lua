-- Applies a worker's reports. store/reports.py defines SuccessReport and OutcomeReport.

-- The entry ref and the stored map of each report that was rejected because the map had changed.
Commit.conflicts = {}

-- Writes a job's data map. Returns the stored map instead if another write has changed it.
function Commit.update_data_map(job, update)
  local generation_id, expected_version, new_map = unpack(update)
  local job_record = call('HGET', Key.jobs, job)
  if not job_record or JobRecord.get_generation_id(job_record) ~= generation_id then return nil end
  local stored_map = call('HGET', Key.data_maps, job)
  if JobRecord.get_map_version(stored_map) ~= expected_version then return stored_map or '' end
  call('HSET', Key.data_maps, job, new_map)
end

function Commit.try_update_data_map(entry_ref, job, update)
  local stored_map = Commit.update_data_map(job, update)
  if stored_map then table.insert(Commit.conflicts, {entry_ref, stored_map}) end
  return not stored_map
end

function Commit.defer_attempt(run, report)
  -- The worker may not have heard yet that the run was cancelled or replaced.
  local stop_reason = Runs.detach(run)
  if stop_reason then return Finalize.finalize_stopped_run(run, stop_reason, report.worker) end
  if report.action == ReportAction.RETRY then
    Finalize.record_attempt(run, report, true)
    run.attempt = tostring((run.attempt or 1) + 1)
  else
    -- With this field, the run waits for its job lock whatever the overlap policy is.
    run.attempt = run.attempt or '1'
  end
  run.is_recovering, run.is_catch_up = nil, '1'
  UniqueRuns.claim(run)
  Timers.defer_run(run, Streams.get_queue(run.stream), Context.now + report.delay_ms)
end

function Commit.apply_report(run, report)
  local action = report.action
  if action == ReportAction.FINALIZE then
    Runs.detach(run)
    Finalize.finalize_run(run, report)
  elseif action == ReportAction.RETRY or action == ReportAction.POSTPONE then
    if report.paused_limit then Permits.pause_limit(run, report.paused_limit, Context.now + report.delay_ms) end
    Commit.defer_attempt(run, report)
  elseif action == ReportAction.START_WORKFLOW then
    Workflows.open_delivered(run, report)
  elseif action == ReportAction.RECOVER then
    Recovery.recover_run(run, report.worker, report.crash_reason, report.snapshot)
  else
    if action == ReportAction.ROUTE then
      Permits.write_rules('HSETNX', report.limit_rules)
      run.limits, run.fairness = report.limits, report.fairness
    end
    Recovery.requeue_run(run, report.worker)
  end
end

function Commit.commit_report(report, worker, skip_ownership_check)
  local entry_ref = report.entry_id .. ' ' .. report.stream_key
  if not skip_ownership_check and Streams.get_owner(entry_ref) ~= worker then return end
  local run = Recovery.load_delivered_run(report.stream_key, report.entry_id)
  if not run then return Streams.remove_entry(report.stream_key, report.entry_id) end
  if report.map_update and not Commit.try_update_data_map(entry_ref, run.job, report.map_update) then return end
  report.worker = worker
  Commit.apply_report(run, report)
end

function Commit.publish_success(job, trigger, scheduled, line, result)
  local run_id = trigger .. '@' .. scheduled
  if find(trigger, Const.STEP_PREFIX, 1, true) ~= 1 then return Handles.publish(run_id, job, line, nil, result) end
  Handles.untrack(run_id)
  Workflows.finish_step(trigger, job, line, {outcome = Outcome.SUCCEEDED, result = result})
end

-- Checks that `expected_owner` owns the entry, unless it is false, and writes any `map_update`. Returns whether
-- the success is to be committed.
function Commit.try_accept_success(entry_ref, job, map_update, expected_owner)
  return (not expected_owner or Streams.get_owner(entry_ref) == expected_owner)
    and (not map_update or Commit.try_update_data_map(entry_ref, job, map_update))
end

-- Returns the set of deleted jobs among those of the flattened SuccessReports in `values`. The job of a trigger's
-- run existed at the fetch, so it still does unless a job was deleted since its entry was added.
function Commit.find_deleted_jobs(values)
  local deleted_ms, needs_all_jobs = tonumber(call('HGET', Key.meta, 'job_deleted_ms') or ''), false
  local jobs, deleted_jobs, job_count = {}, {}, 0
  for first = 1, #values, Wire.SUCCESS_REPORT_WIDTH do
    local entry_id, job = values[first], values[first + Wire.SUCCESS_REPORT_JOB_OFFSET]
    needs_all_jobs = needs_all_jobs or deleted_ms and Streams.get_time_ms(entry_id) <= deleted_ms
    if (needs_all_jobs or values[first + Wire.SUCCESS_REPORT_HANDLE_OFFSET]) and job ~= jobs[job_count] then
      job_count = job_count + 1
      jobs[job_count] = job
    end
  end
  local records = jobs[1] and call('HMGET', Key.jobs, unpack(jobs))
  for index = 1, job_count do
    if not records[index] then deleted_jobs[jobs[index]] = true end
  end
  return deleted_jobs
end

function Commit.remove_entries(entry_ids_by_stream)
  for stream, entry_ids in pairs(entry_ids_by_stream) do Streams.remove_entries(stream, entry_ids) end
end

-- The fast path of Finalize.finalize_run, for the flattened SuccessReports in `values`.
function Commit.commit_successes(values, worker, skip_ownership_check)
  local width, entry_ids_by_stream, append_history = Wire.SUCCESS_REPORT_WIDTH, {}, History.append
  local deleted_jobs = Commit.find_deleted_jobs(values)

  for first = 1, #values, width do
    local entry_id, stream, job, trigger, scheduled, timing, generation_id, has_handle, result, permits, map_update =
      unpack(values, first, first + width - 1)
    local entry_ref = (permits or map_update or not skip_ownership_check) and entry_id .. ' ' .. stream
    if not entry_ref or Commit.try_accept_success(entry_ref, job, map_update, not skip_ownership_check and worker) then
      local entry_ids = entry_ids_by_stream[stream] or {}
      entry_ids_by_stream[stream], entry_ids[#entry_ids + 1] = entry_ids, entry_id
      -- Acknowledged at once, so that a report that appears twice is committed once.
      if not skip_ownership_check then Streams.remove_entry(stream, entry_id) end
      if permits then Permits.release_all(Permits.split_list(permits), entry_ref) end
      local line
      if result then
        line = History.append_with_details(job, deleted_jobs[job], trigger, scheduled,
          {outcome = Outcome.SUCCEEDED, worker = worker, timing = timing, result = result})
      else
        line = append_history(job, deleted_jobs[job], trigger, scheduled, Outcome.SUCCEEDED, worker, timing)
      end
      if has_handle then Commit.publish_success(job, trigger, scheduled, line, result) end
      if generation_id then RunCounts.decrement(generation_id, not has_handle and trigger, job) end
    end
  end
  Commit.remove_entries(entry_ids_by_stream)
end

-- Unless `skip_ownership_check`, a report for a run that `worker` no longer owns is ignored.
function Commit.commit_all(successes, reports, worker, skip_ownership_check)
  if successes[1] then Commit.commit_successes(successes, worker, skip_ownership_check) end
  for _, report in ipairs(reports) do Commit.commit_report(report, worker, skip_ownership_check) end
end
