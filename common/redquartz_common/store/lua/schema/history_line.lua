-- Builds and reads history lines. schema/history_entry.py describes their fields.

function HistoryLine.format(outcome, scheduled, trigger, worker, timing, last_time, reason)
  if not reason then
    return outcome .. '\t' .. scheduled .. '\t' .. trigger .. '\t' .. worker .. '\t' .. timing .. '\t\t\t'
  end
  return table.concat({outcome, scheduled, trigger, worker, timing, last_time, '', reason}, '\t')
end

function HistoryLine.get_outcome(line)
  return match(line, '^%S*')
end

-- Completes the worker's `timing`, which is nil for a run that did not start.
function HistoryLine.format_timing(run, timing, is_retrying)
  if not (timing or run.run_id_suffix or run.attempt) then return '' end
  return (timing or table.concat({Const.NO_VALUE, Const.NO_VALUE, run.attempt or '1'}, ' '))
    .. (run.run_id_suffix and ' ' .. Const.SUFFIX_NOTE .. run.run_id_suffix or '')
    .. (is_retrying and ' ' .. Const.RETRYING_NOTE or '')
end

-- Returns a member of `failure_index` or `dead_index`.
function HistoryLine.format_index_member(job, entry_id)
  return job .. '\t' .. format(Const.SORTABLE_ID_FORMAT, match(entry_id, '^(%d+)%-(%d+)$'))
end

function HistoryLine.get_indexed_entry_id(member)
  return format('%d-%d', match(member, '\t(%d+)%-(%d+)$'))
end

-- Returns the run id of an entry of the dead stream.
function HistoryLine.get_run_id(fields)
  return Run.format_id(fields.trigger, fields.scheduled, match(fields.timing, ' ' .. Const.SUFFIX_NOTE .. '(%S+)'))
end

-- Returns `timing` with a duration that ends at `end_ms`. Without `timing`, the run started on time.
function HistoryLine.extend_timing(timing, scheduled, end_ms)
  local lateness_ms, attempt = match(timing or '0 0 1', '^(%S+) %S+ (%S+)')
  return format('%s %d %s', lateness_ms, math.max(0, end_ms - scheduled - lateness_ms) * 1000, attempt)
end

-- Returns the value of `handles` for a finished run. HandleResult in schema/history_entry.py reads it.
function HistoryLine.format_handle_result(job, line, traceback, result, data, workflow_id)
  local details = (traceback or result or data or workflow_id)
    and cmsgpack.pack({traceback or '', result or '', data or '', workflow_id or ''})
  return HandleState.FINISHED .. job .. '\n' .. line .. '\n' .. (details or '')
end
