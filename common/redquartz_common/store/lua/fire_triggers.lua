-- The leader's one round trip: applies a batch of fire steps, then reads the next batch of triggers.
-- Input: lease, lease_ms, calendars_version (that the steps were planned with), latest_due_ms (among
--   the steps), steps (flattened FireSteps of store/scheduler.py), batch_size, horizon_ms.
-- Result: 'leadership_lost', or the fields of FireReply.
-- Invariant: a run is enqueued in the step that moves its trigger past that time, and only if the
--   record is as the leader read it. So no time is enqueued twice, and none is passed over.
if call('GET', Key.leader) ~= Args.lease then return 'leadership_lost' end
call('PEXPIRE', Key.leader, Args.lease_ms)

local LOW_LATENCY_MS, MAX_BACKLOG_MS, MAX_WAITING_RUNS, NO_EXTRAS = 1000, 5000, 250, {}
local calendars_version = call('HGET', Key.meta, 'calendars') or '0'
local steps, width, rejected_indexes = Args.steps, Wire.FIRE_STEP_WIDTH, {}
local new_records, due_scores, ended_triggers, last_run_counts, queues = {}, {}, {}, {}, {}

local function set_error(trigger, message)
  call('ZREM', Key.due, trigger)
  if message then call('HSET', Key.errors, trigger, message) end
  return true
end

-- Returns the queue's stream and latency, or nil if its key has another type.
local function load_queue(name)
  local stream = Key.queue .. name
  local key_type = call('TYPE', stream).ok
  if key_type ~= 'stream' and key_type ~= 'none' then return nil end
  local first_entry = Streams.peek(stream, '1')[1]
  local has_low_latency = not first_entry or Streams.get_age_ms(Run.get_entry_id(first_entry)) < LOW_LATENCY_MS
  queues[name] = {stream = stream, has_low_latency = has_low_latency}
  return queues[name]
end

-- Counts a new run as waiting, or throttles the trigger if five seconds' worth of its runs wait already.
local function count_or_throttle(trigger, record, scheduled, next_due)
  local max_count = next_due and math.floor(MAX_BACKLOG_MS / math.max(1, next_due - scheduled)) or MAX_WAITING_RUNS
  max_count = math.min(MAX_WAITING_RUNS, math.max(1, max_count))
  if TriggerRecord.get_misfire_policy(record) == Misfire.RESUME then max_count = 1 end
  if RunCounts.try_count_waiting(TriggerRecord.get_generation_id(record), max_count) then return true end
  Triggers.write_record(trigger, TriggerRecord.set_status(record, TriggerStatus.THROTTLED))
  return false
end

-- Returns the run's header with its count state, or nil if the trigger was throttled. While its queue keeps
-- up, a recurring trigger's runs are not counted.
local function count_run(job_header, queue, run_counts, trigger, record, next_due, scheduled, header, extras)
  if not (next_due or run_counts) then
    local length = #last_run_counts
    last_run_counts[length + 1] = TriggerRecord.get_generation_id(record)
    last_run_counts[length + 2] = RunCounts.LAST_RUN
    return header .. ' ' .. CountState.UNFINISHED
  end
  if queue.has_low_latency and not (run_counts or extras.is_counted or job_header.is_routed) then return header end
  return count_or_throttle(trigger, record, scheduled, next_due) and header .. ' ' .. CountState.WAITING or nil
end

local function enqueue_run(job, job_header, queue, trigger, scheduled, header, extras)
  if job_header.is_routed or extras.priority or extras.is_catch_up then
    local run = {job = job, trigger = trigger, scheduled = scheduled, run = header,
      priority = extras.priority or nil, is_catch_up = extras.is_catch_up and '1' or nil}
    Runs.enqueue(Run.expand_header(run), job_header)
  else
    call('XADD', queue.stream, '*', 'job', job, 'trigger', trigger, 'scheduled', scheduled, 'run', header)
    queue.has_new_entries = true
  end
end

local function advance_trigger(trigger, new_record, next_due, priority)
  local length = #new_records
  new_records[length + 1], new_records[length + 2] = trigger, new_record
  if next_due then
    length = #due_scores
    due_scores[length + 1] = priority and TriggerRecord.compute_due_score(next_due, priority) or next_due
    due_scores[length + 2] = trigger
  else
    ended_triggers[#ended_triggers + 1] = trigger
  end
end

local function record_skipped_ranges(job, trigger, ranges)
  for _, range in ipairs(ranges) do History.append_skipped_range(job, trigger, range) end
end

-- Applies a step of a trigger whose job and queue are valid. Returns false if the trigger was throttled instead.
local function fire_trigger(job_header, queue, run_counts, trigger, record, new_record, job, next_due, scheduled,
    header, extras)
  local is_admitted = scheduled and (job_header.overlap == Overlap.ALLOW or Runs.check_overlap_policy(job, job_header))
  if is_admitted then
    header = count_run(job_header, queue, run_counts, trigger, record, next_due, scheduled, header, extras)
    if not header then return false end
  end
  if extras.skipped_ranges then record_skipped_ranges(job, trigger, extras.skipped_ranges) end
  if is_admitted then
    enqueue_run(job, job_header, queue, trigger, scheduled, header, extras)
  elseif scheduled then
    History.append(job, false, trigger, scheduled, Outcome.SKIPPED, '', '', '', 'overlap')
  end
  advance_trigger(trigger, new_record, next_due, extras.priority)
  -- count_run has already marked a run that is the trigger's only unfinished one as its last.
  if not next_due and (run_counts or not is_admitted) then
    RunCounts.end_trigger(TriggerRecord.get_generation_id(record), trigger, job)
  end
  return true
end

-- Returns whether the step was applied.
local function apply_step(job_record, run_counts, trigger, record, new_record, job, next_due, scheduled, header, extras)
  extras = extras or NO_EXTRAS
  if extras.error then return set_error(trigger, record ~= '' and extras.error) end
  local job_header = JobRecord.parse_header(job_record)
  if not job_header then return set_error(trigger, 'Its job ' .. job .. ' is missing or corrupt.') end
  local queue = queues[job_header.queue] or load_queue(job_header.queue)
  if not queue then return set_error(trigger, Key.queue .. job_header.queue .. ' is not a stream.') end
  return fire_trigger(job_header, queue, run_counts, trigger, record, new_record, job, next_due, scheduled, header,
    extras)
end

local function read_run_counts(records)
  if call('EXISTS', Key.run_counts) == 0 then return {} end
  local generation_ids = {}
  for index, record in ipairs(records) do generation_ids[index] = TriggerRecord.get_generation_id(record or '') end
  return call('HMGET', Key.run_counts, unpack(generation_ids))
end

local function apply_steps()
  local triggers, jobs = {}, {}
  for index = 1, #steps / width do
    local first = (index - 1) * width + 1
    triggers[index], jobs[index] = steps[first], steps[first + Wire.FIRE_STEP_JOB_OFFSET]
  end
  local records, job_records = call('HMGET', Key.triggers, unpack(triggers)), call('HMGET', Key.jobs, unpack(jobs))
  local run_counts = read_run_counts(records)
  local is_plan_valid = Args.calendars_version == calendars_version and Args.latest_due_ms <= Context.now
  for index = 1, #triggers do
    local first = (index - 1) * width + 1
    local is_applied = is_plan_valid and (records[index] or '') == steps[first + Wire.FIRE_STEP_EXPECTED_RECORD_OFFSET]
      and apply_step(job_records[index], run_counts[index], unpack(steps, first, index * width))
    if not is_applied then rejected_indexes[#rejected_indexes + 1] = index - 1 end
  end
  Commands.call_in_chunks('HSET', Key.triggers, new_records)
  Commands.call_in_chunks('ZADD', Key.due, due_scores)
  Commands.call_in_chunks('ZREM', Key.due, ended_triggers)
  Commands.call_in_chunks('HSET', Key.run_counts, last_run_counts)
  for name, queue in pairs(queues) do
    if queue.has_new_entries then Queues.activate(name) end
  end
end

-- Returns the triggers that are due, or else those that share the next time within the horizon, and that time.
local function read_next_batch()
  local function list_due_by(time_ms)
    return call('ZRANGEBYSCORE', Key.due, '-inf', time_ms + 0.5, 'LIMIT', '0', Args.batch_size)
  end
  local triggers = list_due_by(Context.now)
  if triggers[1] then return triggers, Context.now end
  local _, score = Commands.get_lowest(Key.due)
  local next_due_ms = score and math.floor(score + 0.5) or false
  return next_due_ms and next_due_ms - Context.now <= Args.horizon_ms and list_due_by(next_due_ms) or {}, next_due_ms
end

if steps[1] then apply_steps() end
local triggers, next_due_ms = read_next_batch()
local records = triggers[1] and call('HMGET', Key.triggers, unpack(triggers)) or {}
return {rejected_indexes, calendars_version, triggers, records, next_due_ms}
