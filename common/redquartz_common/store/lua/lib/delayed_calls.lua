-- Indexes the task calls that wait for their first release. There can be millions, so each is in one sorted set
-- only: that of its task, and not `deferred`.
--
-- Invariant: `delayed_tasks` has each task that has such a call, scored by its earliest one.

function DelayedCalls.add(run, release_ms)
  call('ZADD', Key.delayed_calls .. run.job, release_ms, Deferred.store_body(run, release_ms))
  call('ZADD', Key.delayed_tasks, 'LT', release_ms, run.job)
end

function DelayedCalls.remove(job, member)
  local key = Key.delayed_calls .. job
  call('ZREM', key, member)
  local _, next_ms = Commands.get_lowest(key)
  if next_ms then call('ZADD', Key.delayed_tasks, next_ms, job) else call('ZREM', Key.delayed_tasks, job) end
end

-- Returns the task and the member of the earliest call that is due, or nil.
function DelayedCalls.find_due()
  local job = call('ZRANGEBYSCORE', Key.delayed_tasks, '-inf', Context.now, 'LIMIT', '0', '1')[1]
  return job, job and (call('ZRANGE', Key.delayed_calls .. job, '0', '0')[1] or '')
end
