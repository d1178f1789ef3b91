-- Deletes every retained record, except the histories of stored jobs.
-- Input: none.
-- Result: 1, or 0 if it must be called again.
--# allow-oom
local function delete_dead_workflow()
  local id = call('SPOP', Key.dead_workflows)
  if id then Workflows.delete(id) end
  return id and 20
end

local remaining_cost = 4000
while remaining_cost > 0 do
  local cost = Eviction.evict_deleted_histories() or Eviction.evict_handle_batch(math.huge) or delete_dead_workflow()
  if not cost then break end
  remaining_cost = remaining_cost - cost
end
if remaining_cost <= 0 then return 0 end

-- A reader of the results stream must learn that entries were deleted.
local last_entry = call('XREVRANGE', Key.results, '+', '-', 'COUNT', '1')[1]
if last_entry then call('HSET', Key.retention, 'results_trimmed_id', Run.get_entry_id(last_entry)) end
call('UNLINK', Key.results, Key.result_segments, Key.failures, Key.failure_index, Key.dead, Key.dead_index,
  Key.dead_ids, Key.dead_counts, Key.run_logs, Key.run_log_index)
call('UNLINK', Key.alerts, Key.active_alerts, Key.queues_without_worker, Key.deadline_checks, Key.deadline_cursors,
  Key.ended_triggers)
call('HDEL', Key.retention, RetentionCategory.RESULTS, RetentionCategory.FAILURES, RetentionCategory.DEAD,
  RetentionCategory.LOGS, 'open_segment_bytes', 'failures_trimmed_id', 'dropped_dead_runs', 'dead_runs_dropped_ms')
return 1
