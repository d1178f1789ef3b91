-- Evicts the oldest retained records. Each function evicts one unit, and returns its cost in
-- microseconds, approximately, or nil if there was nothing to evict.

Eviction.dropped_dead_runs = {}

function Eviction.evict_result_segment()
  local last_entry_id, size = match(call('LPOP', Key.result_segments) or '', '^(%S+) (%d+)$')
  if not last_entry_id then return nil end
  call('XTRIM', Key.results, 'MINID', Streams.increment_id(last_entry_id))
  call('HSET', Key.retention, 'results_trimmed_id', last_entry_id)
  Retention.adjust(RetentionCategory.RESULTS, -size)
  return 60
end

-- Evicts up to 50 histories of jobs that were deleted at or before `deleted_ms`.
function Eviction.evict_deleted_histories(deleted_ms)
  local jobs = call('ZRANGEBYSCORE', Key.deleted_jobs, '-inf', deleted_ms or '+inf', 'LIMIT', '0', '50')
  if not jobs[1] then return nil end
  History.delete(jobs)
  return 10 * #jobs
end

-- Evicts the oldest batch of handles if it finished at or before `finished_ms`. Without that time, the
-- newest batch stays, because its callers may not have read it yet.
function Eviction.evict_handle_batch(finished_ms)
  if call('LLEN', Key.handle_batches) <= (finished_ms and 0 or 1) then return nil end
  local batch_ms, size, run_ids, workflow_ids = cmsgpack.unpack(call('LINDEX', Key.handle_batches, '0'))
  if batch_ms > (finished_ms or math.huge) then return nil end
  call('LPOP', Key.handle_batches)
  Commands.call_in_chunks('HDEL', Key.handles, run_ids)
  for _, workflow_id in ipairs(workflow_ids or {}) do Workflows.delete(workflow_id) end
  Retention.adjust(RetentionCategory.HANDLES, -size)
  return 10 + #run_ids
end

function Eviction.evict_failure()
  local entry = call('XRANGE', Key.failures, '-', '+', 'COUNT', '1')[1]
  if not entry then return nil end
  local entry_id, fields = unpack(entry)
  call('XDEL', Key.failures, entry_id)
  local job = Commands.convert_pairs_to_table(fields).job
  call('ZREM', Key.failure_index, HistoryLine.format_index_member(job, entry_id))
  call('HSET', Key.retention, 'failures_trimmed_id', entry_id)
  Retention.adjust(RetentionCategory.FAILURES, -Failures.measure_entry(fields))
  return 25
end

-- Drops the oldest dead run of the job that has the most, or the oldest of all if no job has two.
function Eviction.evict_dead_run()
  local job, count = unpack(call('ZREVRANGE', Key.dead_counts, '0', '0', 'WITHSCORES'))
  if not job then return nil end
  local member = Commands.list_by_prefix(Key.dead_index, job .. '\t', '1')[1]
  local oldest_entry = count == '1' and call('XRANGE', Key.dead, '-', '+', 'COUNT', '1')[1]
  local entry_id = oldest_entry and Run.get_entry_id(oldest_entry)
    or member and HistoryLine.get_indexed_entry_id(member)
  local fields = entry_id and Failures.discard_dead_run(entry_id)
  if not fields then
    -- The entry was deleted manually.
    call('ZREM', member and Key.dead_index or Key.dead_counts, member or job)
    return 10
  end
  call('HINCRBY', Key.retention, 'dropped_dead_runs', '1')
  call('HSET', Key.retention, 'dead_runs_dropped_ms', Context.now)
  table.insert(Eviction.dropped_dead_runs, fields.job)
  return 50 + (#fields.data + #fields.job_data) / 500
end

Eviction.EVICTORS = {
  [RetentionCategory.RESULTS] = function() return Eviction.evict_result_segment() end,
  [RetentionCategory.HISTORY] = function() return Eviction.evict_deleted_histories() end,
  [RetentionCategory.HANDLES] = function() return Eviction.evict_handle_batch() end,
  [RetentionCategory.LOGS] = function() return RunLogs.evict_oldest() end,
  [RetentionCategory.FAILURES] = function() return Eviction.evict_failure() end,
  [RetentionCategory.DEAD] = function() return Eviction.evict_dead_run() end,
}
