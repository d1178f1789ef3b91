-- Stores runs outside the streams.
--
-- Invariant: each field of `deferred_runs` is a member of `deferred`, or is a delayed call. A member with a
-- finite score waits for that time. Every other one is in a wait list or waits for its workflow.

-- Stores `run` and returns its member, which is its id unless an earlier generation's run has that id.
function Deferred.store_body(run, release_ms)
  RunJournals.record_run(run, release_ms)
  local member, body = Run.get_id(run), Run.pack(run)
  while call('HSETNX', Key.deferred_runs, member, body) == 0 do member = member .. '+' end
  return member
end

function Deferred.add_run(run, release_ms)
  local member = Deferred.store_body(run, release_ms)
  call('ZADD', Key.deferred, release_ms or '+inf', member)
  return member
end

function Deferred.load_run(member)
  local body = call('HGET', Key.deferred_runs, member)
  return body and Run.unpack(member, body)
end

function Deferred.delete_member(member)
  call('HDEL', Key.deferred_runs, member)
  call('ZREM', Key.deferred, member)
end

-- Removes a run from the deferred set and from its wait list. Returns the run and the list's queue.
function Deferred.remove_run(member)
  local run, queue = Deferred.load_run(member), nil
  Deferred.delete_member(member)
  if run and not run.wait_list then
    DelayedCalls.remove(run.job, member)
  elseif run then
    local list = WaitLists.load(run.wait_list)
    local was_ready = list.state == WaitState.READY
    queue, run.wait_list = list.queue, nil
    WaitLists.remove_member(list, member)
    -- The list may have been woken for a permit that it now leaves unused.
    for _, permit in ipairs(was_ready and not list.state and Permits.list_for_run(run, true) or {}) do
      Permits.wake_next(permit)
    end
  end
  return run, queue
end
