-- Names of permits and wait lists. schema/permits.py describes them.

function Blocker.format(blocker_type, name, value)
  return blocker_type .. Const.NAME_SEPARATOR .. name .. Const.NAME_SEPARATOR .. (value or '')
end

-- Returns the type, the name and the value.
function Blocker.parse(blocker)
  return match(blocker, '^(.-)' .. Const.NAME_SEPARATOR .. '(.-)' .. Const.NAME_SEPARATOR .. '(.*)$')
end

-- Returns the name of the limit that `blocker` is a permit of, or nil.
function Blocker.get_limit_name(blocker)
  return match(blocker, '^' .. BlockerType.LIMIT .. Const.NAME_SEPARATOR .. '(.-)' .. Const.NAME_SEPARATOR)
end

function Blocker.get_job_lock(job)
  return BlockerType.JOB .. Const.NAME_SEPARATOR .. job .. Const.NAME_SEPARATOR
end

function Blocker.get_unique_permit(run)
  return Blocker.format(BlockerType.UNIQUE, run.job, run.unique)
end

-- Returns the concurrency, the interval in ms and the burst of a rule. A part is nil if it is inherited.
function Blocker.parse_rule(rule)
  local concurrency, interval_ms, burst = match(rule or '', '^(%S+) (%S+) (%S+)$')
  return tonumber(concurrency or ''), tonumber(interval_ms or ''), tonumber(burst or '')
end

-- An unresolved run comes before all others, so that its fairness key is known before its turn.
function Blocker.get_list_priority(run, job_header)
  return Run.is_unresolved(run, job_header) and '+inf' or run.priority or Const.DEFAULT_PRIORITY
end

-- Runs share a wait list if everything that decides whether they can start is equal.
function Blocker.format_list_name(run, job_header)
  return table.concat({
    run.job,
    Run.belongs_to_trigger(run) and run.trigger or '',
    Blocker.get_list_priority(run, job_header),
    run.fairness or '',
    run.options and job_header.queue or '',
    run.options and job_header.class .. job_header.overlap or '',
    (run.origin == Origin.BACKFILL and 'backfill' or '') .. (run.is_forced and 'forced' or ''),
    run.unique or '',
    run.limits or '',
  }, '\t')
end

-- Returns the job, the priority, the fairness key and the queue of the runs' own options, or '' without any.
function Blocker.parse_list_name(name)
  return match(name, '^([^\t]*)\t[^\t]*\t([^\t]*)\t([^\t]*)\t([^\t]*)\t')
end

-- `state` is WaitState.RETRY or WaitState.WORKFLOW.
function Blocker.get_index_list_name(job, state)
  return job .. '\t' .. state
end

function Blocker.format_list_status(list)
  return list.state .. '\t' .. list.queue .. '\t' .. (list.blocker or '')
end

-- Returns the state, the queue and the blocker in a value of `wait_list_states`.
function Blocker.parse_list_status(status)
  return match(status, '^([^\t]*)\t([^\t]*)\t([^\t]*)$')
end
