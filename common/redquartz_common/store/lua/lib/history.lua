-- Records outcomes: a line in the job's history, its entry in `last`, and an entry in `results`.

History.pending = {jobs = {}, lines = {}, line_count = 0, latest = {}, latest_length = 0, line_bytes = 0,
  result_bytes = 0, long_histories = {}, deleted_job_count = 0}

-- Compaction is requested from this length on, every COMPACTION_PERIOD lines.
History.COMPACTION_LENGTH = 48
History.COMPACTION_PERIOD = 16
History.RESULT_OVERHEAD_BYTES = 24

function History.is_failure(outcome)
  return outcome == Outcome.FAILED or outcome == Outcome.TIMED_OUT or outcome == Outcome.LOST
end

-- Appends an outcome, and returns its history line. `...` are further fields of the results entry.
function History.append(job, is_job_deleted, trigger, scheduled, outcome, worker, timing, last_time, reason, ...)
  local pending = History.pending
  local line = HistoryLine.format(outcome, scheduled, trigger, worker, timing, last_time, reason)
  local count = pending.line_count + 1
  pending.jobs[count], pending.lines[count], pending.line_count = job, line, count
  pending.line_bytes = pending.line_bytes + #line + Const.HISTORY_LINE_OVERHEAD_BYTES
  if is_job_deleted then
    History.mark_jobs_deleted({job})
  elseif reason ~= 'overlap' then
    local latest, length = pending.latest, pending.latest_length
    if latest[length - 1] ~= job then length = length + 2 end
    latest[length - 1], latest[length], pending.latest_length = job, line, length
  -- A job that hangs until its timeout skips most of its times, which must not hide that it fails.
  elseif not History.is_failure(HistoryLine.get_outcome(call('HGET', Key.last, job) or '')) then
    call('HSET', Key.last, job, line)
  end
  pending.last_entry_id = call('XADD', Key.results, '*', 'job', job, 'trigger', trigger, 'scheduled', scheduled,
    'outcome', outcome, 'worker', worker, 'error', reason or '', 'timing', timing, ...)
  pending.result_bytes = pending.result_bytes + #job + #line + History.RESULT_OVERHEAD_BYTES
  return line
end

-- Writes the buffered lines, with one command for consecutive lines of a job.
function History.write_lines()
  local pending = History.pending
  local jobs, lines, first = pending.jobs, pending.lines, 1
  for last = 1, pending.line_count do
    local job, count = jobs[last], last - first + 1
    if job ~= jobs[last + 1] then
      local length = tonumber(try_call('RPUSH', Key.history .. job, unpack(lines, first, last))) or 0
      if length == count then pending.line_bytes = pending.line_bytes + Const.HISTORY_KEY_OVERHEAD_BYTES end
      -- The job's name staggers jobs that fire together.
      if length >= History.COMPACTION_LENGTH and (length + byte(job, -1)) % History.COMPACTION_PERIOD < count then
        pending.long_histories[#pending.long_histories + 1] = job
      end
      first = last + 1
    end
  end
  if first > 1 then pending.jobs, pending.line_count = {}, 0 end
end

-- Appends an outcome that has a traceback, a result or an end time.
function History.append_with_details(job, is_job_deleted, trigger, scheduled, details)
  local last_time, traceback, result = details.last_time or '', details.traceback or '', details.result or ''
  History.pending.result_bytes = History.pending.result_bytes + #traceback + #result
  return History.append(job, is_job_deleted, trigger, scheduled, details.outcome, details.worker or '',
    details.timing or '', last_time, details.reason or '',
    'until', last_time, 'traceback', traceback, 'payload', result)
end

-- `range` is: first time, last time, reason.
function History.append_skipped_range(job, trigger, range)
  local first_time, last_time, reason = unpack(range)
  History.append_with_details(job, false, trigger, first_time,
    {outcome = Outcome.SKIPPED, last_time = last_time, reason = reason})
end

-- The history of a deleted job is evicted before any other.
function History.mark_jobs_deleted(jobs)
  local members, now = {}, format('%d', Context.now)
  for index = 1, #jobs do members[2 * index - 1], members[2 * index] = now, jobs[index] end
  Commands.call_in_chunks('ZADD', Key.deleted_jobs, members)
  History.pending.deleted_job_count = History.pending.deleted_job_count + #jobs
end

-- Keeps the history of a key that is stored again. Only a pruned job that returns in the generation of
-- its tombstone continues it; any other starts after a separator.
function History.restore(job, generation_id)
  if call('ZREM', Key.deleted_jobs, job) == 0 then return end
  if find(call('GET', Key.pruned .. job) or '', generation_id, 1, true) then return end
  call('HDEL', Key.last_successes, job)
  History.write_lines()
  if call('RPUSHX', Key.history .. job, Const.GENERATION_SEPARATOR) > 0 then
    History.pending.line_bytes = History.pending.line_bytes + Const.HISTORY_LINE_OVERHEAD_BYTES
  end
end

function History.measure_lines(lines)
  local size = #lines * Const.HISTORY_LINE_OVERHEAD_BYTES
  for index = 1, #lines do size = size + #lines[index] end
  return size
end

-- Deletes everything about the outcomes of `jobs`, except their members of `deleted_jobs`.
function History.erase(jobs)
  local size = 0
  History.write_lines()
  for index = 1, #jobs do
    -- Popping every line deletes the key.
    local key = Key.history .. jobs[index]
    local lines = try_call('LPOP', key, '1000000')
    if lines and lines.err then
      call('DEL', key)
    elseif lines then
      size = size + History.measure_lines(lines) + Const.HISTORY_KEY_OVERHEAD_BYTES
    end
  end
  Commands.delete_fields(Key.last, jobs)
  Commands.delete_fields(Key.last_successes, jobs)
  Retention.adjust(RetentionCategory.HISTORY, -size)
end

function History.delete(jobs)
  History.erase(jobs)
  Commands.call_in_chunks('ZREM', Key.deleted_jobs, jobs)
end

function History.flush()
  local pending = History.pending
  History.write_lines()
  Commands.call_in_chunks('HSET', Key.last, pending.latest)
  Commands.call_in_chunks('SADD', Key.compaction_due, pending.long_histories)
  Retention.adjust(RetentionCategory.HISTORY, pending.line_bytes)
  if pending.last_entry_id then Retention.add_results(pending.last_entry_id, pending.result_bytes) end
  if pending.deleted_job_count == 0 then return end
  -- A stream of one-off jobs evicts as many histories as it adds, without a call for maintenance.
  local count = math.min(pending.deleted_job_count, Retention.count_excess_deleted_jobs(Retention.get_limit()))
  if count <= 0 then return end
  History.erase(call('ZRANGE', Key.deleted_jobs, '0', count - 1))
  call('ZREMRANGEBYRANK', Key.deleted_jobs, '0', count - 1)
end
