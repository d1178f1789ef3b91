-- The log records of runs. schema/run_logs.lua builds the stored value.

-- Returns the bytes that a log counts against the retention limit, with its index entry.
function RunLogs.measure(run_id, value_length)
  local OVERHEAD_BYTES = 160
  return value_length > 0 and value_length + 2 * #run_id + OVERHEAD_BYTES or 0
end

function RunLogs.append(run_id, new_lines, max_bytes)
  local stored = call('HGET', Key.run_logs, run_id) or ''
  local value = StoredLog.append_lines(stored, new_lines, max_bytes)
  call('HSET', Key.run_logs, run_id, value)
  call('ZADD', Key.run_log_index, Context.now, run_id)
  Retention.adjust(RetentionCategory.LOGS, RunLogs.measure(run_id, #value) - RunLogs.measure(run_id, #stored))
end

-- Evicts the log that was written least recently, if that was at or before `written_ms`. Returns the cost
-- as the functions of Eviction do.
function RunLogs.evict_oldest(written_ms)
  local run_id, oldest_ms = Commands.get_lowest(Key.run_log_index)
  if not run_id or oldest_ms > (written_ms or math.huge) then return nil end
  Retention.adjust(RetentionCategory.LOGS, -RunLogs.measure(run_id, call('HSTRLEN', Key.run_logs, run_id)))
  call('HDEL', Key.run_logs, run_id)
  call('ZREM', Key.run_log_index, run_id)
  return 15
end
