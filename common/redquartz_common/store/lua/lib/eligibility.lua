-- Decides whether a run may start now. Eligibility.check is the one complete check.
--
-- A decision is a table with one of:
--   skip     the reason for skipping the run, with `snapshot` if it is to be kept as dead
--   wait     the WaitState of its list, with `blocker` if that is BLOCKED
--   permits  the permits that it must acquire to start

Eligibility.class_flags = {}

-- Job records do not change during a fetch.
Eligibility.job_records = {}

-- The triggers whose misfire cutoff this script has changed.
Eligibility.misfired_triggers = {}

-- Returns the ClassFlags that `worker` published for `class`, or false if it lacks the class.
function Eligibility.get_class_flags(worker, class)
  local flags = Eligibility.class_flags[class]
  if flags == nil then
    flags = call('HGET', Key.worker .. worker, WorkerField.CLASS .. class)
    Eligibility.class_flags[class] = flags
  end
  return flags
end

-- Returns whether the job's runs need its lock, or nil if `worker` lacks its class.
function Eligibility.check_lock_need(job_header, worker)
  local class_flags = Eligibility.get_class_flags(worker, job_header.class)
  if not class_flags then return nil end
  return job_header.overlap ~= Overlap.ALLOW or (class_flags ~= '' and class_flags ~= ClassFlag.ASYNC)
end

-- A run whose job was deleted is skipped. If a deploy pruned the job, a run that a user requested or
-- that a one-off trigger fired is also kept as dead, because nothing else would run it again.
function Eligibility.skip_deleted(run)
  local tombstone = call('GET', Key.pruned .. run.job)
  -- An import into format 1 wrote tombstones with a msgpack type that Lua lacks.
  local is_readable, values = pcall(cmsgpack.unpack, tombstone or '')
  local _, job_record, stored_map = unpack(is_readable and values or {})
  local data = run.data or ''
  if Run.belongs_to_trigger(run) then data = call('GET', Key.pruned_trigger .. run.generation_id) end
  local is_kept = data and (job_record or '') ~= ''
  return {
    skip = 'deleted',
    snapshot = is_kept and {JobRecord.get_options(job_record), JobRecord.strip_map_version(stored_map), data} or nil,
  }
end

-- Applies the misfire policy to a run that has waited in its queue. For FIRE_ONCE, the first late run
-- sets the trigger's cutoff, and every time up to that then counts as missed, here and in the leader.
function Eligibility.is_missed(run, trigger_record, header)
  local due, cutoff, policy = tonumber(run.due), tonumber(header.misfire_cutoff), header.misfire_policy
  local is_late = Context.now - due > tonumber(header.misfire_threshold)
  if policy == Misfire.FIRE_ALL or run.is_catch_up or run.limits or run.origin == Origin.BACKFILL then return false end
  if policy == Misfire.SKIP then return is_late end
  if due > cutoff then
    if not is_late then return false end
    cutoff, Eligibility.misfired_triggers[run.trigger] = Context.now, true
    call('HSET', Key.triggers, run.trigger, TriggerRecord.set_misfire_cutoff(trigger_record, cutoff))
  end
  local has_later_time = (tonumber(header.previous) or 0) > tonumber(run.scheduled)
    or (header.status ~= TriggerStatus.COMPLETE and tonumber(header.due) <= cutoff)
  return policy == Misfire.FIRE_ONCE and has_later_time
end

-- Returns true if Eligibility.is_missed would be false under any policy. `trigger_record` is from this script.
function Eligibility.is_on_time(trigger, header, trigger_record)
  local due, threshold, cutoff = Run.get_due_time(header), TriggerRecord.get_misfire_bounds(trigger_record)
  return due and cutoff and due > cutoff and Context.now - due <= threshold
    and not Eligibility.misfired_triggers[trigger]
end

-- Returns the cause that applied at a missed run's scheduled time, as the leader does for unfired times.
function Eligibility.get_miss_reason(run, queue)
  local time_ms = tonumber(run.scheduled)
  if Pauses.was_paused_at(Key.trigger_pauses, run.trigger, time_ms) then return 'pause' end
  return Pauses.was_paused_at(Key.queue_pauses, queue, time_ms) and 'queue_pause' or 'misfire'
end

-- Returns a decision if the trigger keeps the run from starting, and otherwise nil.
function Eligibility.check_trigger(run, queue)
  local record = call('HGET', Key.triggers, run.trigger)
  local header = TriggerRecord.parse_header(record)
  if not header or header.generation_id ~= run.generation_id then return Eligibility.skip_deleted(run) end
  if header.is_paused and not run.is_forced then return {wait = WaitState.PAUSED} end
  if Eligibility.is_missed(run, record, header) then return {skip = Eligibility.get_miss_reason(run, queue)} end
  run.trigger_record = record
end

-- Skips the runs that a newer run replaces before they have started. Backfills are not replaced.
function Eligibility.skip_replaced_runs(run)
  local position = run.position or Run.derive_position(run.entry_id)
  for _, name in ipairs(Commands.list_by_prefix(Key.wait_list_index, run.job .. '\t', '20')) do
    local list = WaitLists.load(name)
    if list.state == WaitState.BLOCKED or list.state == WaitState.READY then
      for _, member in ipairs(call('ZRANGEBYSCORE', list.key, '-inf', format('(%d', position), 'LIMIT', '0', '20')) do
        if Deferred.load_run(member).origin ~= Origin.BACKFILL then
          Finalize.skip_run((Deferred.remove_run(member)), 'overlap')
        end
      end
    end
  end
end

-- A priority or a limit can let a newer run take the job lock first.
function Eligibility.is_older_than_holder(run, holder)
  local holder_run = Deferred.load_run(holder)
  if not holder_run then
    local entry_id, stream = Run.parse_entry_ref(holder)
    holder_run = Streams.load_run(stream, entry_id)
  end
  return holder_run and tonumber(run.scheduled) < tonumber(holder_run.scheduled)
end

-- Applies the overlap policy. Returns a decision if another run holds the job lock, and otherwise nil.
function Eligibility.check_job_lock(run, overlap)
  local lock = Blocker.get_job_lock(run.job)
  local holder = Permits.get_live_holder(lock)
  if not holder then return nil end
  local always_waits = run.origin == Origin.BACKFILL or run.is_recovering or run.attempt or run.run_id_suffix
  if overlap == Overlap.SKIP and not always_waits then return {skip = 'overlap'} end
  if overlap == Overlap.REPLACE and not always_waits then
    if Eligibility.is_older_than_holder(run, holder) then return {skip = 'overlap'} end
    Runs.replace_holder(holder)
    Eligibility.skip_replaced_runs(run)
  end
  return {wait = WaitState.BLOCKED, blocker = lock}
end

-- Returns a decision if the run's job or trigger is deleted or paused, or the run is late.
function Eligibility.check_definitions(run, queue)
  local stored_record = Eligibility.job_records[run.job] or call('HGET', Key.jobs, run.job)
  Eligibility.job_records[run.job] = stored_record
  run.job_record = Runs.apply_own_options(run, stored_record)
  run.job_header = JobRecord.parse_header(run.job_record)
  if not run.job_header then return Eligibility.skip_deleted(run) end
  if Run.belongs_to_trigger(run) then return Eligibility.check_trigger(run, queue) end
  if run.generation_id ~= Const.NO_VALUE and run.generation_id ~= JobRecord.get_generation_id(run.job_record) then
    return Eligibility.skip_deleted(run)
  end
  return run.job_header.is_paused and not run.is_forced and {wait = WaitState.PAUSED} or nil
end

-- Returns the decision for `run`, and sets its job_record, job_header and trigger_record.
function Eligibility.check(run, worker, queue)
  local decision = Eligibility.check_definitions(run, queue)
  if decision then return decision end
  local header = run.job_header
  local needs_job_lock = Eligibility.check_lock_need(header, worker)
  if needs_job_lock == nil then
    -- The job may have left `queue`. A worker of its current one must wake the list, which then moves.
    return {wait = WaitState.BLOCKED, blocker = Blocker.format(BlockerType.CLASS, header.class, header.queue)}
  end
  decision = needs_job_lock and Eligibility.check_job_lock(run, header.overlap)
  if decision then return decision end
  local permits = Permits.list_for_run(run, needs_job_lock)
  local unavailable_permit = Permits.find_unavailable(permits)
  return unavailable_permit and {wait = WaitState.BLOCKED, blocker = unavailable_permit} or {permits = permits}
end

-- Returns whether a worker whose threads are all busy can start the run on its event loop.
function Eligibility.is_async(run, worker)
  local header = run and Runs.get_job_header(run)
  return header and find(Eligibility.get_class_flags(worker, header.class) or '', ClassFlag.ASYNC)
    and not JobRecord.has_flag(header, JobFlag.ISOLATED) and tonumber(run.crashes or 0) < Const.ISOLATION_CRASH_COUNT
end
