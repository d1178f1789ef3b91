-- Evicts records that are too old or over the retention limit, for about 4 ms at most.
-- Input: max_bytes (optional: a new limit), can_shrink_history (whether the caller will compact histories
--   harder when asked).
-- Result: an EvictionStatus of store/retention.py, and the job of each dead run that was dropped.
-- Invariant: a dead run is dropped only if the total would be too large with every other category at its floor.
--# allow-oom
local HANDLE_MAX_AGE_MS, DELETED_HISTORY_MAX_AGE_MS = 3600000, 7 * 86400000
local RUN_LOG_MAX_AGE_MS = 7 * 86400000
-- Eviction goes below the limit, so that it is not needed again after the next commit.
local TARGET_SHARE = 0.95
local remaining_cost = 4000

if Args.max_bytes then call('HSET', Key.retention, 'max_bytes', Args.max_bytes) end
local max_bytes, total_bytes, usage = Retention.read_usage()
local is_over_limit = total_bytes > max_bytes * TARGET_SHARE

-- Calls `evict` while `is_needed()`. Returns false if nothing is left for it to evict.
local function evict_while(is_needed, evict)
  while remaining_cost > 0 and is_needed() do
    local cost = evict()
    if not cost then return false end
    remaining_cost = remaining_cost - cost
  end
  return true
end

local function get_change(category) return Retention.pending[category] or 0 end

-- The bytes that the caller is asked to free by shrinking histories. That is slow, and new outcomes can offset
-- it indefinitely, so the later categories do not wait for it.
local requested_history_bytes = 0

local function get_total_bytes()
  local size = total_bytes
  for _, delta in pairs(Retention.pending) do size = size + delta end
  return size
end

local function is_total_too_large()
  return is_over_limit and get_total_bytes() - requested_history_bytes > max_bytes * TARGET_SHARE
end

local function always() return true end
evict_while(always, function() return Eviction.evict_handle_batch(Context.real_now - HANDLE_MAX_AGE_MS) end)
evict_while(always, function() return Eviction.evict_deleted_histories(Context.now - DELETED_HISTORY_MAX_AGE_MS) end)
evict_while(always, function() return RunLogs.evict_oldest(Context.now - RUN_LOG_MAX_AGE_MS) end)
evict_while(function() return Retention.count_excess_deleted_jobs(max_bytes) > 0 end, Eviction.evict_deleted_histories)
for _, key in ipairs({Key.rate_states, Key.limit_pauses}) do
  Commands.call_in_chunks('ZREM', key, call('ZRANGEBYSCORE', key, '-inf', Context.now - 1000, 'LIMIT', '0', '1000'))
end
call('ZREMRANGEBYSCORE', Key.queue_patterns, '-inf', Context.real_now)

for _, share in ipairs(Retention.SHARES) do
  local category = share.category
  local function is_too_large()
    local size = usage[category] + get_change(category)
    return size > max_bytes * share.cap * TARGET_SHARE or (size > max_bytes * share.floor and is_total_too_large())
  end
  local has_evicted_enough = evict_while(is_too_large, Eviction.EVICTORS[category])
  if not has_evicted_enough and category == RetentionCategory.HISTORY and Args.can_shrink_history then
    requested_history_bytes = usage[category] + get_change(category) - max_bytes * share.floor
  end
end
-- Shrinking costs about as much for one line of a job as for forty, so lines accumulate until the limit is reached.
local must_shrink = requested_history_bytes > 0 and get_total_bytes() > max_bytes
local status = remaining_cost <= 0 and 'incomplete' or must_shrink and 'shrink_history' or 'done'
return {status, Eviction.dropped_dead_runs}
