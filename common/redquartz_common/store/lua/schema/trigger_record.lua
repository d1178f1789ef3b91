-- Reads and edits the header of a trigger record. schema/trigger_record.py describes the layout.

-- Returns the parsed header, or nil if `record` is missing or corrupt.
function TriggerRecord.parse_header(record)
  if not record then return nil end
  local status, pause_state, policy, has_data_map, generation_id, threshold, cutoff, due, previous, priority,
    job, calendar = match(record,
      '^(%u)(%d)(%u)(%d)\t(%S+)\t(%d+)\t(%d+)\t(%-?%d+)\t(%-?%d*)\t(%-?%d+)\t([^\t]+)\t([^\t]*)\t')
  if not status then return nil end
  return {
    status = status,
    pause_state = pause_state,
    is_paused = pause_state == PauseState.PAUSED,
    misfire_policy = policy,
    has_data_map = has_data_map == '1',
    generation_id = generation_id,
    misfire_threshold = threshold,
    misfire_cutoff = cutoff,
    due = due,
    previous = previous,
    priority = priority,
    job = job,
    calendar = calendar,
  }
end

function TriggerRecord.get_generation_id(record)
  return sub(record, Index.TRIGGER_GENERATION_ID, Index.TRIGGER_GENERATION_ID + Const.GENERATION_ID_LENGTH - 1)
end

function TriggerRecord.has_generation_id(record, generation_id)
  return find(record, generation_id, Index.TRIGGER_GENERATION_ID, true) == Index.TRIGGER_GENERATION_ID
end

function TriggerRecord.get_status(record)
  return sub(record, Index.TRIGGER_STATUS, Index.TRIGGER_STATUS)
end

function TriggerRecord.get_misfire_policy(record)
  return sub(record, Index.TRIGGER_MISFIRE_POLICY, Index.TRIGGER_MISFIRE_POLICY)
end

-- Returns the misfire threshold and cutoff, or nil if the record is corrupt.
function TriggerRecord.get_misfire_bounds(record)
  local threshold, cutoff = match(record, '^%S+\t(%d+)\t(%d+)', Index.TRIGGER_GENERATION_ID)
  return tonumber(threshold), tonumber(cutoff)
end

function TriggerRecord.has_data_map(record)
  return sub(record, Index.TRIGGER_HAS_DATA_MAP, Index.TRIGGER_HAS_DATA_MAP) == '1'
end

function TriggerRecord.set_status(record, status)
  return Commands.replace_character(record, Index.TRIGGER_STATUS, status)
end

function TriggerRecord.set_pause_state(record, pause_state)
  return Commands.replace_character(record, Index.TRIGGER_PAUSE_STATE, pause_state)
end

function TriggerRecord.set_misfire_cutoff(record, cutoff_ms)
  return (string.gsub(record, '^(%S+\t%S+\t%d+\t)%d+', format('%%1%d', cutoff_ms), 1))
end

-- Returns the score in `due`. Priority is a fraction of a millisecond, so it only orders equal times.
function TriggerRecord.compute_due_score(due, priority)
  local advantage = priority - Const.DEFAULT_PRIORITY
  return advantage == 0 and due or due - math.max(-500, math.min(500, advantage)) / 1024
end
