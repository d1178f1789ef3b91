-- Fetches runs from a queue's stream.

StreamFetch.LOW_LATENCY_MS = 2000

function StreamFetch.reject_entry(stream, entry)
  local entry_id, fields = unpack(entry)
  Streams.remove_entry(stream, entry_id)
  local run = {job = 'UNREADABLE.entry', trigger = 'UNREADABLE.' .. entry_id, scheduled = format('%d', Context.now),
    origin = Origin.MANUAL}
  Failures.move_to_dead_letter(run, {outcome = Outcome.FAILED, reason = 'not a run: ' .. stream, timing = ''},
    {options = '', job_data = '', data = cmsgpack.pack({fields = fields})})
end

function StreamFetch.skip_run(run, decision)
  local snapshot = decision.snapshot
  Finalize.finalize_run(run,
    {outcome = Outcome.SKIPPED, reason = decision.skip, snapshot = snapshot, is_dead = snapshot ~= nil})
end

-- The general path for one delivered entry: starts its run, skips it or moves it to a wait list.
function StreamFetch.process_entry(queue, stream, entry, worker)
  Fetch.work = Fetch.work + Fetch.GENERAL_PATH_WORK
  local run = Run.parse_entry(stream, entry)
  if not run then return StreamFetch.reject_entry(stream, entry) end
  local decision = Eligibility.check(run, worker, queue)
  -- A run that excludes others must not overtake those that are already in its wait list.
  local must_queue = decision.permits and decision.permits[1]
    and WaitLists.load(Blocker.format_list_name(run, run.job_header)).state
  local _, fields = unpack(entry)
  if decision.permits and not must_queue then return Delivery.start_run(run, fields, worker, decision.permits) end
  Runs.detach(run)
  if decision.skip then return StreamFetch.skip_run(run, decision) end
  local list = WaitLists.add_run(run, run.job_header, queue)
  if must_queue then
    WaitLists.wake(list)
  elseif list.state ~= decision.wait or list.blocker ~= decision.blocker then
    WaitLists.set_state(list, decision.wait, decision.blocker)
  end
end

-- Returns the permits of a run on the fast path, false if it needs none, or nil if it needs the general path.
function StreamFetch.try_acquire(job, job_header, worker, stream, entry_id)
  if job_header.is_routed then return nil end
  local needs_job_lock = Eligibility.check_lock_need(job_header, worker)
  -- Equal headers share one table, so this serves the following runs too.
  job_header.needs_no_permit = needs_job_lock == false
  if not needs_job_lock then return needs_job_lock end
  local lock = Blocker.get_job_lock(job)
  if call('EXISTS', Key.permit .. lock, Key.wait_list_states) > 0 then return nil end
  call('SADD', Key.permit .. lock, entry_id .. ' ' .. stream)
  return lock
end

-- Returns whether a run without optional fields passes the checks of its trigger, or else of its job.
function StreamFetch.is_plain_run(trigger, header, data, job_header, job_record, trigger_record, has_low_latency)
  if not trigger_record then
    return not job_header.is_paused and (Run.is_call(header) or Run.is_current_manual_run(header, job_record))
  end
  return not data and Run.is_of_plain_trigger(header, trigger_record)
    and (Run.is_exempt_from_misfire(header, trigger_record, has_low_latency)
      or Eligibility.is_on_time(trigger, header, trigger_record))
end

-- Does for a trigger's run on the fast path what RunCounts.stop_waiting does.
function StreamFetch.stop_waiting(trigger, header, trigger_record)
  if not Run.is_counted_as_waiting(header) then return end
  RunCounts.decrement_waiting(TriggerRecord.get_generation_id(trigger_record), trigger,
    TriggerRecord.get_status(trigger_record) == TriggerStatus.THROTTLED)
end

-- Delivers the leading entries that are calls on the fast path, which need no read each. Returns the other entries.
function StreamFetch.deliver_leading_calls(stream, entries, worker)
  for index = 1, #entries do
    local entry_id, job, trigger, scheduled, header, data = Run.unpack_plain_entry(entries[index])
    local definition = Run.is_call(header) and CallFetch.find_definition(job, nil, nil, worker)
    if not definition then return index == 1 and entries or {unpack(entries, index)} end
    Delivery.append(stream, entry_id, job, trigger, scheduled, header, false, data, definition.job_record,
      definition.stored_map, false, false)
  end
  return {}
end

-- Processes delivered entries in bulk. An entry takes the fast path only if Eligibility.check would
-- certainly let it start; tests compare the two.
function StreamFetch.process_entries(queue, stream, entries, worker)
  entries = StreamFetch.deliver_leading_calls(stream, entries, worker)
  if not entries[1] then return end
  local jobs, triggers = Run.list_entry_keys(entries)
  local job_records = call('HMGET', Key.jobs, unpack(jobs))
  local trigger_records = call('HMGET', Key.triggers, unpack(triggers))
  local stored_maps = call('EXISTS', Key.data_maps) == 1 and call('HMGET', Key.data_maps, unpack(jobs)) or {}
  local has_low_latency = not Context.has_manual_clock
    and Streams.get_age_ms(Run.get_entry_id(entries[1])) < StreamFetch.LOW_LATENCY_MS
  local has_counts = call('EXISTS', Key.run_counts) == 1
  local parse_header, is_plain_run, append = JobRecord.parse_header, StreamFetch.is_plain_run, Delivery.append

  for index = 1, #entries do
    local entry_id, job, trigger, scheduled, header, data = Run.unpack_plain_entry(entries[index])
    local job_record, trigger_record = job_records[index], trigger_records[index]
    local job_header, permits = header and parse_header(job_record), nil
    if job_header and is_plain_run(trigger, header, data, job_header, job_record, trigger_record, has_low_latency) then
      permits = not job_header.needs_no_permit and StreamFetch.try_acquire(job, job_header, worker, stream, entry_id)
    end
    if permits == nil then
      StreamFetch.process_entry(queue, stream, entries[index], worker)
    else
      if has_counts and trigger_record then StreamFetch.stop_waiting(trigger, header, trigger_record) end
      append(stream, entry_id, job, trigger, scheduled, header, false, data, job_record, stored_maps[index] or false,
        trigger_record, permits)
    end
  end
end

-- Counts the leading entries, up to `count`, that the worker's event loop can run.
function StreamFetch.count_async_entries(stream, worker, count)
  local entries = Streams.peek(stream, count)
  for index, entry in ipairs(entries) do
    if not Eligibility.is_async(Run.parse_entry(stream, entry), worker) then return index - 1 end
  end
  return #entries
end

-- Reads and processes up to `count` entries, and returns how many there were.
function StreamFetch.fetch(queue, request, count)
  local stream, worker = Key.queue .. queue, request.worker
  if request.is_async_only then count = StreamFetch.count_async_entries(stream, worker, count) end
  local entries = count > 0 and Streams.read(stream, worker, count) or {}
  if not entries[1] then return 0 end
  Delivery.register_stream(worker, stream)
  if request.use_fast_paths then
    StreamFetch.process_entries(queue, stream, entries, worker)
  else
    for _, entry in ipairs(entries) do StreamFetch.process_entry(queue, stream, entry, worker) end
  end
  return #entries
end
