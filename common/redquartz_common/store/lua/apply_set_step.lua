-- One step of applying a declared set, under the apply lock.
-- Input: token, lock_ms (0 releases the lock), acquires_lock, node (kept alive meanwhile), set, and any of:
--   record (the set's), claims (jobs about to be written), manifests (job, manifest, ...), prunes (each:
--   job, its generation id or '' for any, its manifest, the one-off triggers to keep as dead), tombstone_ms.
-- Result: 0 if the caller does not own the lock, and otherwise 1 + how many of `prunes` are done.
-- Invariant: every step is safe to repeat.
--# allow-oom
local now = Context.real_now
local owner, expiry_ms = unpack(call('HMGET', Key.meta, 'applier', 'applier_until'))
if owner ~= Args.token and not (Args.acquires_lock and (tonumber(expiry_ms) or 0) <= now) then return 0 end
call('HSET', Key.meta, 'applier', Args.token, 'applier_until', now + Args.lock_ms)
if Args.node then call('ZADD', Key.nodes, 'XX', 'GT', now + Args.lock_ms, Args.node) end

local manifests_key = Key.declared .. Args.set

-- A job that another set owns brings its manifest along. Any other gets an empty one.
local function claim_jobs(jobs)
  for index, former_set in ipairs(call('HMGET', Key.owners, unpack(jobs))) do
    local job = jobs[index]
    local manifest = former_set and call('HGET', Key.declared .. former_set, job)
    if manifest then call('HDEL', Key.declared .. former_set, job) end
    Inserts.add('HSET', manifests_key, job, manifest or '')
    Inserts.add('HSET', Key.owners, job, Args.set)
  end
  Inserts.write_buffers()
end

local function write_manifests(manifests)
  Commands.call_in_chunks('HSET', manifests_key, manifests)
  if call('EXISTS', Key.pruned_index) == 0 then return end
  for index = 1, #manifests, 2 do
    if call('ZREM', Key.pruned_index, manifests[index]) == 1 then call('DEL', Key.pruned .. manifests[index]) end
  end
end

-- A one-off trigger that has not fired becomes a dead run now. One that has does so when its run is fetched.
local function keep_one_off(job, trigger)
  local header = TriggerRecord.parse_header(call('HGET', Key.triggers, trigger))
  if not header or header.job ~= job then return end
  if header.status == TriggerStatus.COMPLETE then
    local data = call('HGET', Key.trigger_data_maps, trigger) or ''
    call('SET', Key.pruned_trigger .. header.generation_id, data, 'PX', Args.tombstone_ms)
  else
    Finalize.finalize_run({job = job, trigger = trigger, scheduled = header.due, origin = Origin.TRIGGER},
      {outcome = Outcome.SKIPPED, reason = 'deleted', is_dead = true})
  end
end

-- How much one script may prune. A job or a trigger counts as 1, and a one-off trigger that is kept as 4.
local remaining_work = 300

-- Deletes the job's triggers while work remains, and appends the paused ones to `paused_triggers`. Returns
-- whether none is left.
local function delete_triggers(job, one_off_triggers, paused_triggers)
  local is_one_off = {}
  for _, trigger in ipairs(one_off_triggers or {}) do is_one_off[trigger] = true end
  for _, trigger in ipairs(Triggers.list_keys_of_job(job, '', remaining_work + 1)) do
    if remaining_work <= 0 then return false end
    if is_one_off[trigger] then keep_one_off(job, trigger) end
    local header = TriggerRecord.parse_header(call('HGET', Key.triggers, trigger))
    if header and header.is_paused then paused_triggers[#paused_triggers + 1] = trigger end
    Deletion.delete_trigger(trigger, job)
    remaining_work = remaining_work - (is_one_off[trigger] and 4 or 1)
  end
  return true
end

-- Returns the manifest and the paused triggers in the tombstone of a partly pruned job, or nil.
local function read_partial_prune(job, job_record)
  local tombstone = call('HGET', manifests_key, job) == '' and call('GET', Key.pruned .. job)
  local is_readable, values = pcall(cmsgpack.unpack, tombstone or '')
  if is_readable and values and values[2] == job_record then return values[1], values[4] end
end

-- Returns whether the job is done. One that is not stays claimed by the set, with an empty manifest, so that
-- its missing triggers do not count as removed by a user.
-- A job that was deleted and then stored by someone else is not the set's, and stays.
local function prune_job(job, generation_id, manifest, one_off_triggers)
  local job_record, stored_map, paused_triggers, is_done = call('HGET', Key.jobs, job), '', {}, true
  if job_record and (generation_id == '' or generation_id == JobRecord.get_generation_id(job_record)) then
    local first_manifest, deleted_paused_triggers = read_partial_prune(job, job_record)
    manifest, paused_triggers = first_manifest or manifest, deleted_paused_triggers or {}
    stored_map = call('HGET', Key.data_maps, job) or ''
    is_done = delete_triggers(job, one_off_triggers, paused_triggers)
    if is_done then Deletion.delete_job(job, job_record) end
  else
    job_record = ''
  end
  local tombstone = cmsgpack.pack({manifest, job_record, stored_map, paused_triggers})
  call('SET', Key.pruned .. job, tombstone, 'PX', Args.tombstone_ms)
  call('ZADD', Key.pruned_index, now + Args.tombstone_ms, job)
  if not is_done then
    call('HSET', manifests_key, job, '')
    return false
  end
  call('HDEL', manifests_key, job)
  call('HDEL', Key.owners, job)
  -- After the tombstone, from which the skipped calls are kept as dead.
  if job_record ~= '' then Timers.skip_deleted_calls(job) end
  return true
end

if Args.record then call('HSET', Key.sets, Args.set, Args.record) end
if Args.claims then claim_jobs(Args.claims) end
if Args.manifests then write_manifests(Args.manifests) end
local done_count = 0
for _, prune in ipairs(Args.prunes or {}) do
  if remaining_work <= 0 then break end
  if call('HEXISTS', manifests_key, prune[1]) == 1 and not prune_job(unpack(prune)) then break end
  done_count, remaining_work = done_count + 1, remaining_work - 1
end
local expired_jobs = call('ZRANGEBYSCORE', Key.pruned_index, '-inf', now, 'LIMIT', '0', '1000')
Commands.call_in_chunks('ZREM', Key.pruned_index, expired_jobs)
return 1 + done_count
