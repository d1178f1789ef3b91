-- Gives runs their outcome. A run has left its stream entry or the deferred set before it gets here.
--
-- `details` has `outcome`, and optionally: worker, timing, reason, traceback, result, snapshot,
-- follow_up_jobs, unschedules_trigger, unschedules_all_triggers, and is_dead to keep a skipped run.

function Finalize.is_requested_stop(reason)
  return reason == StopReason.CANCELLED or reason == StopReason.FORCE_CANCELLED or reason == StopReason.REPLACED
end

function Finalize.counts_as_failure(details)
  return details.is_dead or History.is_failure(details.outcome)
    or (details.outcome == Outcome.INTERRUPTED and not Finalize.is_requested_stop(details.reason))
end

-- Returns the options and data that the run ran with: the worker's snapshot, or else what is stored.
function Finalize.get_snapshot(run, details)
  if details.snapshot then
    local options, job_data, data = unpack(details.snapshot)
    return {options = options, job_data = job_data, data = data}
  end
  return {
    options = run.options or JobRecord.get_options(call('HGET', Key.jobs, run.job) or ''),
    job_data = run.job_data or JobRecord.strip_map_version(call('HGET', Key.data_maps, run.job)),
    data = run.data or Run.belongs_to_trigger(run) and call('HGET', Key.trigger_data_maps, run.trigger) or '',
  }
end

-- Records one attempt in the history and, if it failed, in the failure index. Returns the history line.
function Finalize.record_attempt(run, details, is_retrying)
  details.timing = HistoryLine.format_timing(run, details.timing, is_retrying)
  if Finalize.counts_as_failure(details) then Failures.add_failure(nil, Failures.build_fields(run, details)) end
  local is_job_deleted = call('HEXISTS', Key.jobs, run.job) == 0
  if details.traceback or details.result then
    return History.append_with_details(run.job, is_job_deleted, run.trigger, run.scheduled, details)
  end
  return History.append(run.job, is_job_deleted, run.trigger, run.scheduled, details.outcome, details.worker or '',
    details.timing, '', details.reason)
end

-- Returns what `context.parent` reports to the run's follow-up runs and steps.
function Finalize.describe_parent(run, details)
  local snapshot = Finalize.get_snapshot(run, details)
  return {job = run.job, run_id = Run.get_id(run), scheduled = run.scheduled, job_data = snapshot.job_data,
    data = snapshot.data, outcome = details.outcome, result = details.result, error = details.reason}
end

-- A job that is already in the chain of follow-ups is skipped, so a cycle ends after one pass.
function Finalize.start_follow_up_jobs(run, details)
  local parent, separator = cmsgpack.pack(Finalize.describe_parent(run, details)), Const.LIST_SEPARATOR
  local ancestors, now = (run.ancestors or separator) .. run.job .. separator, format('%d', Context.now)
  for _, job in ipairs(details.follow_up_jobs) do
    local trigger = Const.FOLLOW_UP_PREFIX .. call('HINCRBY', Key.meta, 'serial', '1')
    local job_record = call('HGET', Key.jobs, job)
    local header = JobRecord.parse_header(job_record)
    if not header or find(ancestors, separator .. job .. separator, 1, true) then
      History.append(job, not header, trigger, now, Outcome.SKIPPED, '', '', '', header and 'cycle' or 'deleted')
    else
      local follow_up = {job = job, trigger = trigger, scheduled = now, origin = Origin.FOLLOW_UP,
        generation_id = JobRecord.get_generation_id(job_record), parent = parent, ancestors = ancestors}
      RunCounts.count_run(follow_up)
      Runs.enqueue(follow_up, header)
    end
  end
end

function Finalize.unschedule(run, details)
  if details.unschedules_all_triggers then
    Unscheduling.end_all_triggers(run.job)
  elseif Run.belongs_to_trigger(run)
    and TriggerRecord.get_generation_id(call('HGET', Key.triggers, run.trigger) or '') == run.generation_id then
    Unscheduling.end_trigger(run.trigger, run.job)
  end
  Deletion.delete_job_if_unreferenced(run.job)
end

function Finalize.finalize_run(run, details)
  local line = Finalize.record_attempt(run, details, false)
  -- A failed step makes its workflow's run dead, and is retried with that.
  if run.origin == Origin.STEP then
    Handles.untrack(Run.get_id(run))
    Workflows.finish_step(run.trigger, run.job, line, details)
  elseif Finalize.counts_as_failure(details) then
    Failures.move_to_dead_letter(run, details, Finalize.get_snapshot(run, details))
  elseif run.workflow then
    Handles.retain_workflow(run.workflow)
  end
  if details.follow_up_jobs and details.follow_up_jobs[1] then Finalize.start_follow_up_jobs(run, details) end
  if details.unschedules_trigger or details.unschedules_all_triggers then Finalize.unschedule(run, details) end
  if Run.has_handle(run) then
    Handles.publish(Run.get_id(run), run.job, line, details.traceback, details.result, run.retains_data and run.data,
      run.workflow)
  end
  UniqueRuns.release(run)
  RunCounts.stop_waiting(run)
  if run.count_state then
    RunCounts.decrement(run.generation_id, Run.belongs_to_trigger(run) and run.trigger, run.job)
  end
end

function Finalize.skip_run(run, reason)
  Finalize.finalize_run(run, {outcome = Outcome.SKIPPED, reason = reason})
end

function Finalize.finalize_stopped_run(run, reason, worker)
  Finalize.finalize_run(run, {outcome = Outcome.INTERRUPTED, reason = reason, worker = worker})
end
