-- A run as a table of its fields. schema/run_record.py describes them. A run that is in a stream also
-- has `stream` and `entry_id`.

Run.OPTIONAL_FIELDS = Const.OPTIONAL_FIELDS

-- Moves the parts of the field `run` into the table. Returns nil if it is not a run.
function Run.expand_header(run)
  run.origin, run.generation_id, run.due, run.previous, run.next, run.count_state =
    match(run.run or '', '^(%S+) (%S+) (%S+) (%S+) (%S+) ?(%l*)$')
  if not (run.origin and run.job and run.trigger and tonumber(run.scheduled)) then return nil end
  if run.count_state == '' then run.count_state = nil end
  return run
end

function Run.format_header(run)
  local none = Const.NO_VALUE
  return run.origin .. ' ' .. (run.generation_id or none) .. ' ' .. (run.due or none) .. ' ' .. (run.previous or none)
    .. ' ' .. (run.next or none) .. (run.count_state and ' ' .. run.count_state or '')
end

function Run.parse_fields(fields)
  return Run.expand_header(Commands.convert_pairs_to_table(fields))
end

function Run.parse_entry(stream, entry)
  local entry_id, fields = unpack(entry)
  local run = Run.parse_fields(fields)
  if run then run.stream, run.entry_id = stream, entry_id end
  return run
end

function Run.append_optional_fields(fields, run)
  local names, length = Run.OPTIONAL_FIELDS, #fields
  for index = 1, #names do
    local value = run[names[index]]
    if value then fields[length + 1], fields[length + 2], length = names[index], value, length + 2 end
  end
  return fields
end

function Run.to_fields(run)
  return Run.append_optional_fields(
    {'job', run.job, 'trigger', run.trigger, 'scheduled', run.scheduled, 'run', Run.format_header(run)}, run)
end

Run.FIRST_OPTIONAL_INDEX = 9

function Run.get_entry_id(entry)
  return entry[1]
end

-- Returns the job and the trigger of each of `entries`, as two lists.
function Run.list_entry_keys(entries)
  local jobs, triggers = {}, {}
  for index = 1, #entries do
    local fields = entries[index][2]
    jobs[index], triggers[index] = fields[2], fields[4] or ''
  end
  return jobs, triggers
end

-- Returns an entry's id, job, trigger, scheduled time, header and data, without parsing any of them. The header is
-- nil if the entry has any other optional field.
function Run.unpack_plain_entry(entry)
  local _, job, _, trigger, _, scheduled, _, header, name, data, next_name = unpack(entry[2])
  if next_name or name and name ~= 'data' then header = nil end
  return entry[1], job, trigger, scheduled, header, data or false
end

Run.STORE_FIELDS = Commands.convert_list_to_set(Const.STORE_FIELDS)

-- Returns whether an entry's `fields` include an optional one that the worker needs.
function Run.has_worker_fields(fields)
  local store_fields = Run.STORE_FIELDS
  for index = Run.FIRST_OPTIONAL_INDEX, #fields, 2 do
    if not store_fields[fields[index]] then return true end
  end
  return false
end

-- Returns whether a worker must still derive the run's limits and fairness key from its data.
function Run.is_unresolved(run, job_header)
  return job_header and job_header.is_routed and not run.limits
end

-- Packs a run for `deferred_runs`, as consecutive msgpack values: its job, its header, its wait list or false, and
-- the names and values of its other optional fields. The run id contains the rest.
function Run.pack(run)
  local fields = Run.append_optional_fields({}, run)
  return cmsgpack.pack(run.job, Run.format_header(run), run.wait_list or false, unpack(fields))
end

-- Returns the deferred run `member`, given its value in `deferred_runs`.
function Run.unpack(member, body)
  local function build_run(job, header, wait_list, ...)
    local run = Commands.convert_pairs_to_table({...})
    run.job, run.run, run.wait_list = job, header, wait_list or nil
    run.trigger, run.scheduled = match(member, '^(.+)@(%-?%d+)')
    return Run.expand_header(run)
  end
  return build_run(cmsgpack.unpack(body))
end

-- Takes the unpacked body of the deferred run `member`. If that is a call whose optional fields are all STORE_FIELDS
-- other than `unique`, returns the fields of its entry, and its job, trigger, scheduled time, header, data, options
-- and limits.
function Run.convert_plain_call(member, job, header, _, ...)
  local trigger, scheduled = match(member, '^([^@]+)@(%-?%d+)$')
  if not (trigger and Run.is_call(header)) then return nil end
  local fields = {'job', job, 'trigger', trigger, 'scheduled', scheduled, 'run', header, ...}
  local data, options, limits = false, nil, nil
  for index = Run.FIRST_OPTIONAL_INDEX, #fields, 2 do
    local name = fields[index]
    if name == 'data' then
      data = fields[index + 1]
    elseif name == 'limits' then
      limits = fields[index + 1]
    elseif name == 'options' then
      options = fields[index + 1]
    elseif name == 'unique' or not Run.STORE_FIELDS[name] then
      return nil
    end
  end
  return fields, job, trigger, scheduled, header, data, options, limits
end

function Run.format_id(trigger, scheduled, suffix)
  return trigger .. '@' .. scheduled .. (suffix and Const.SUFFIX_NOTE .. suffix or '')
end

function Run.get_id(run)
  return Run.format_id(run.trigger, run.scheduled, run.run_id_suffix)
end

function Run.get_entry_ref(run)
  return run.entry_id .. ' ' .. run.stream
end

-- Returns the entry id and the stream key.
function Run.parse_entry_ref(entry_ref)
  return match(entry_ref, '^(%S+) (.+)$')
end

-- Returns whether the run's existence, data and pause state depend on a stored trigger.
function Run.belongs_to_trigger(run)
  return (run.origin == Origin.TRIGGER or run.origin == Origin.BACKFILL) and not run.options
end

function Run.has_handle(run)
  return run.origin == Origin.TASK or run.origin == Origin.MANUAL or run.has_handle ~= nil
end

-- Returns whether the run's order or limits need a wait list, so that it cannot use the plain stream.
function Run.needs_wait_list(run)
  return (run.position or run.priority or run.fairness or run.unique or run.limits and run.limits ~= '') and true
end

-- Returns whether `header` is that of a run that this generation of an active trigger without a data map has fired.
function Run.is_of_plain_trigger(header, trigger_record)
  local _, pause_state, _, has_data_map = byte(trigger_record, Index.TRIGGER_STATUS, Index.TRIGGER_HAS_DATA_MAP)
  local generation_id = sub(header, #Origin.TRIGGER + 2, #Origin.TRIGGER + 1 + Const.GENERATION_ID_LENGTH)
  return pause_state == Run.ACTIVE_BYTE and has_data_map == Run.FALSE_BYTE
    and TriggerRecord.has_generation_id(trigger_record, generation_id)
end

-- Returns whether a trigger's run cannot be missed, without a parse of either record. That is so for an uncounted
-- run that has not waited, and for the only run of a one-off trigger, which the policy FIRE_ONCE never skips.
function Run.is_exempt_from_misfire(header, trigger_record, has_low_latency)
  if byte(header, -1) <= Run.LAST_DIGIT_BYTE then return has_low_latency end
  local status, _, policy = byte(trigger_record, Index.TRIGGER_STATUS, Index.TRIGGER_MISFIRE_POLICY)
  return status == Run.COMPLETE_BYTE and policy == Run.FIRE_ONCE_BYTE
    and sub(header, -#Run.ONLY_RUN_SUFFIX) == Run.ONLY_RUN_SUFFIX
end

function Run.get_due_time(header)
  return tonumber(match(header, '^%S+ %S+ (%S+)'))
end

function Run.is_counted_as_waiting(header)
  return byte(header, -1) == Run.LAST_WAITING_BYTE
end

Run.ACTIVE_BYTE = byte(PauseState.ACTIVE)
Run.FALSE_BYTE = byte('0')
Run.LAST_WAITING_BYTE = byte(CountState.WAITING, -1)
Run.LAST_DIGIT_BYTE = byte('9')
Run.COMPLETE_BYTE = byte(TriggerStatus.COMPLETE)
Run.FIRE_ONCE_BYTE = byte(Misfire.FIRE_ONCE)
Run.ONLY_RUN_SUFFIX = ' ' .. Const.NO_VALUE .. ' ' .. Const.NO_VALUE .. ' ' .. CountState.UNFINISHED

-- Returns whether `header` is that of a task call or a step.
function Run.is_call(header)
  return header == Const.TASK_HEADER or header == Const.STEP_HEADER
end

-- Returns whether `header` is that of a manual run of this generation of the job.
function Run.is_current_manual_run(header, job_record)
  return find(header, Origin.MANUAL .. ' ' .. JobRecord.get_generation_id(job_record), 1, true) == 1
end

-- Returns the position in line of a run that first became due as the stream entry `entry_id`.
function Run.derive_position(entry_id)
  local time_ms, sequence = match(entry_id, '^(%d+)%-(%d+)$')
  return time_ms * 1000 + math.min(tonumber(sequence), 999)
end
