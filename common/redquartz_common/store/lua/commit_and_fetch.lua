-- A worker's one round trip: commits its reports, runs the timers, and fetches its next runs.
-- Input: successes, reports, and the fields of FetchRequest in store/workers.py.
-- Result: 'lease_lost', 'writes_lost', or the fields of FetchReply.
-- Invariant: an outcome is committed once, by the worker that owns the run's entry.
--# allow-oom
local worker, worker_key = Args.worker, Key.worker .. Args.worker

local stored_number = tonumber(call('HGET', worker_key, 'number'))
if not stored_number then return 'lease_lost' end
-- A request that was given up as lost, and arrives after its successor, must not fetch anything.
if Args.sequence_number <= stored_number then return {{}, {}, 1, false, 0} end
local has_lost_writes = stored_number < Args.acknowledged_number
if has_lost_writes and not Args.in_flight_refs then return 'writes_lost' end
call('HSET', worker_key, 'number', Args.sequence_number)

Commit.commit_all(Args.successes, Args.reports, worker, Args.skip_ownership_check and not Args.in_flight_refs)
if Args.in_flight_refs then Recovery.reclaim_undelivered_runs(worker, Args.in_flight_refs, has_lost_writes) end
Timers.run()
local has_more = Fetch.fetch_runs(Args)
-- A busy job's history is due after every batch, and is compacted more cheaply after several.
local COMPACTION_PERIOD = 16
local has_committed = Args.successes[1] or Args.reports[1]
local needs_maintenance = has_committed and (Retention.is_over_limit()
  or Args.sequence_number % COMPACTION_PERIOD == 0 and call('EXISTS', Key.compaction_due) == 1)
return {Commit.conflicts, Delivery.values, has_more and 1 or 0, Timers.get_next_time(), needs_maintenance and 1 or 0}
