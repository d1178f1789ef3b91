-- Does what is due by time, or was too much for one script: releases retries and delayed runs, wakes
-- lists that wait for a rate, and continues workflows, wake requests, unscheduling and queue migrations.

-- How much one script may release. A run counts as 1, and as 1 more for each 5 KB of its data.
Timers.remaining_work = 150

-- Defers `run` until `release_ms`, and indexes it by job. It gets a new position then.
function Timers.defer_run(run, queue, release_ms)
  RunCounts.count_run(run)
  run.position = nil
  if run.origin == Origin.TASK and not (run.is_catch_up or run.options) then
    DelayedCalls.add(run, release_ms)
  else
    WaitLists.index_run(run, WaitState.RETRY, queue, release_ms)
  end
  if Notifications.is_before_next_poll(release_ms) then Notifications.notify_workers(queue) end
end

function Timers.schedule_wake(permit, time_ms)
  call('ZADD', Key.permit_timers, 'LT', time_ms, permit)
end

-- Makes a deferred run due. `job_header` is used if its job is no longer stored.
function Timers.release_run(member, job_header)
  local run, queue = Deferred.remove_run(member)
  local header = run and (Runs.get_job_header(run) or job_header)
  if header or queue then
    Runs.enqueue(run, header, queue)
  elseif run then
    StreamFetch.skip_run(run, Eligibility.skip_deleted(run))
  end
  return run
end

-- Calls `process` on `members` while work remains. It returns the run that it has read.
function Timers.process_members(members, process)
  for _, member in ipairs(members) do
    if Timers.remaining_work <= 0 then return end
    local run = process(member)
    Timers.remaining_work = Timers.remaining_work - 1 - #(run and run.data or '') / 5000
  end
end

function Timers.release_delayed_calls()
  while Timers.remaining_work > 0 do
    local job, member = DelayedCalls.find_due()
    if not job then return end
    Timers.process_members({member}, function()
      -- Only a manual change leaves a member without a run.
      return Timers.release_run(member) or DelayedCalls.remove(job, member)
    end)
  end
end

function Timers.list_retries(job)
  local list_key = Key.wait_list .. Blocker.get_index_list_name(job, WaitState.RETRY)
  return call('ZRANGE', list_key, '0', math.floor(math.max(0, Timers.remaining_work)))
end

-- Releases the retries of a job that is being deleted, to be skipped. The rest are skipped when they are
-- due. A run that belongs to no generation keeps its time, because it could start.
function Timers.release_retries(job, job_header)
  Timers.process_members(Timers.list_retries(job), function(member)
    local run = Deferred.load_run(member)
    return run.generation_id ~= Const.NO_VALUE and Timers.release_run(member, job_header) or run
  end)
end

-- Skips the calls and steps of a deleted task that wait for a timer, so that they do not run if the task
-- is stored again. Those with their own options need no job, and stay. Returns whether no delayed call is left.
function Timers.skip_deleted_calls(job)
  local function skip(member)
    local run = Deferred.load_run(member)
    if run.options or run.generation_id ~= Const.NO_VALUE then return run end
    run = Deferred.remove_run(member)
    StreamFetch.skip_run(run, Eligibility.skip_deleted(run))
    return run
  end
  local key = Key.delayed_calls .. job
  Timers.process_members(call('ZRANGE', key, '0', '149'), skip)
  Timers.process_members(Timers.list_retries(job), skip)
  return call('EXISTS', key) == 0
end

function Timers.has_any()
  return call('EXISTS', Key.deferred_runs, Key.wake_requests, Key.limit_wake_requests, Key.queue_migrations,
    Key.unschedule_requests) > 0
end

function Timers.run()
  Agenda.run()
  if not Timers.has_any() then return end
  Queues.continue_migration()
  Unscheduling.continue_request()
  local due_members = call('ZRANGEBYSCORE', Key.deferred, '-inf', Context.now, 'LIMIT', '0', '150')
  Timers.process_members(due_members, Timers.release_run)
  Timers.release_delayed_calls()
  for _, permit in ipairs(call('ZRANGEBYSCORE', Key.permit_timers, '-inf', Context.now, 'LIMIT', '0', '100')) do
    call('ZREM', Key.permit_timers, permit)
    Permits.wake_next(permit)
  end
  local prefix, cursor = unpack(call('HRANDFIELD', Key.wake_requests, '1', 'WITHVALUES'))
  if prefix then WaitLists.wake_by_prefix(prefix, cursor) end
  prefix, cursor = unpack(call('HRANDFIELD', Key.limit_wake_requests, '1', 'WITHVALUES'))
  if prefix then Permits.wake_by_prefix(prefix, cursor) end
end

-- Returns when Timers.run has something to do, or false.
function Timers.get_next_time()
  if Agenda.has_items() then return Context.now end
  if not Timers.has_any() then return false end
  if call('EXISTS', Key.wake_requests, Key.limit_wake_requests, Key.queue_migrations, Key.unschedule_requests) > 0 then
    return Context.now
  end
  local next_ms = math.huge
  for _, key in ipairs({Key.deferred, Key.delayed_tasks, Key.permit_timers}) do
    next_ms = math.min(next_ms, select(2, Commands.get_lowest(key)) or math.huge)
  end
  return next_ms < math.huge and next_ms
end
