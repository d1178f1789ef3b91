-- Permits: job locks, unique keys and limits.
--
-- Invariant: a permit is held by a delivered stream entry, and is released when that entry is removed.
-- A run acquires all of its permits in the script that delivers it, or none.

-- By the name of a limit.
Permits.rules = {}

-- By permit: its rule, its key and, for a limit, its number of holders if this script knows it.
Permits.states = {}

-- By the name of a limit: how many of its permits this script has acquired and released.
Permits.pending = {acquired_counts = {}, released_counts = {}}

-- A start that is this little late does not move the schedule of a rate, which would lower the rate.
Permits.RATE_TOLERANCE_MS = 5

-- A woken list may be in a queue that no worker reads, so the next one is woken after this long.
Permits.WAKE_RETRY_MS = 100

-- By the text of a list of permits: its items. A script usually releases and acquires the same ones.
Permits.lists = {}

-- The caller must not change the result.
function Permits.split_list(text)
  local lists = Permits.lists
  if not lists[text] then lists[text] = Commands.split_list(text) end
  return lists[text]
end

function Permits.list_for_run(run, includes_job_lock)
  local permits = Commands.split_list(run.limits)
  if run.unique then table.insert(permits, 1, Blocker.get_unique_permit(run)) end
  if includes_job_lock then table.insert(permits, 1, Blocker.get_job_lock(run.job)) end
  return permits
end

-- A rule has: limit (its name, or nil for another permit), concurrency (0 for unlimited), interval_ms (0 for no
-- rate), burst and paused_until_ms.
-- Returns a copy of `rule` with the parts that `stored_rule` sets, and with a pause until `paused_until_ms`.
function Permits.override_rule(rule, stored_rule, paused_until_ms)
  local concurrency, interval_ms, burst = Blocker.parse_rule(stored_rule)
  return {
    limit = rule.limit,
    concurrency = concurrency or rule.concurrency,
    interval_ms = interval_ms or rule.interval_ms,
    burst = burst or rule.burst,
    paused_until_ms = math.max(rule.paused_until_ms, tonumber(paused_until_ms or '') or 0),
  }
end

function Permits.apply_overrides(rule, permit)
  local stored_rule = call('HGET', Key.limit_overrides, permit)
  local paused_until_ms = call('ZSCORE', Key.limit_pauses, permit)
  return (stored_rule or paused_until_ms) and Permits.override_rule(rule, stored_rule, paused_until_ms) or rule
end

-- Returns the rule of the limit `name` for a key value that has no override or pause of its own.
function Permits.get_limit_rule(name)
  local rule = Permits.rules[name]
  if not rule then
    rule = {limit = name, concurrency = 0, interval_ms = 0, burst = 1, paused_until_ms = 0}
    rule = Permits.override_rule(rule, call('HGET', Key.limits, name))
    rule = Permits.apply_overrides(rule, Blocker.format(BlockerType.LIMIT, name))
    rule.may_have_key_overrides = call('EXISTS', Key.limit_overrides, Key.limit_pauses) > 0
    Permits.rules[name] = rule
  end
  return rule
end

Permits.LOCK_RULE = {concurrency = 1, interval_ms = 0, burst = 1, paused_until_ms = 0}

function Permits.load_state(permit)
  local name = Blocker.get_limit_name(permit)
  local rule = name and Permits.get_limit_rule(name) or Permits.LOCK_RULE
  if rule.may_have_key_overrides then rule = Permits.apply_overrides(rule, permit) end
  local state = {rule = rule, key = Key.permit .. permit, holder_count = false}
  Permits.states[permit] = state
  return state
end

function Permits.discard_cached_rules()
  Permits.rules, Permits.states = {}, {}
end

-- Returns one holder, after releasing the permit of any whose entry was deleted manually.
function Permits.get_live_holder(permit)
  local holder = call('SRANDMEMBER', Key.permit .. permit)
  if holder then Streams.finish_deliveries() end
  if not holder or Streams.get_owner(holder) or call('HEXISTS', Key.deferred_runs, holder) == 1 then return holder end
  Permits.release(permit, holder)
  return Permits.get_live_holder(permit)
end

-- Returns the time from which the permit's rate and pauses allow a start.
function Permits.get_available_time(permit)
  local rule = (Permits.states[permit] or Permits.load_state(permit)).rule
  if rule.interval_ms == 0 then return rule.paused_until_ms end
  local arrival_ms = tonumber(call('ZSCORE', Key.rate_states, permit)) or 0
  -- Only a slower rate that has been replaced, or a clock step, leaves the arrival time further ahead.
  local max_arrival_ms = Context.now + rule.burst * rule.interval_ms
  if arrival_ms > max_arrival_ms + 1 then
    arrival_ms = max_arrival_ms
    if not IS_READ_ONLY then call('ZADD', Key.rate_states, arrival_ms, permit) end
  end
  return math.max(rule.paused_until_ms, arrival_ms - (rule.burst - 1) * rule.interval_ms)
end

-- Returns whether a run could acquire `permit` now. If only time is missing, sets the permit's timer.
function Permits.check_available(permit)
  local state = Permits.states[permit] or Permits.load_state(permit)
  local rule = state.rule
  if rule.concurrency > 0 then
    local holder_count = state.holder_count or call('SCARD', state.key)
    -- The fast path of the stream fetch takes job locks without updating a count.
    state.holder_count = rule.limit and holder_count
    if holder_count >= rule.concurrency then return false end
  end
  if rule.interval_ms == 0 and rule.paused_until_ms == 0 then return true end
  local available_ms = Permits.get_available_time(permit)
  if available_ms <= Context.now then return true end
  Timers.schedule_wake(permit, math.ceil(available_ms))
  return false
end

function Permits.find_unavailable(permits)
  for index = 1, #permits do
    if not Permits.check_available(permits[index]) then return permits[index] end
  end
end

-- Rates use the generic cell rate algorithm: each start moves the theoretical arrival time on.
-- Returns true if the permit certainly remains available and blocks no list, so that no list changes its state.
function Permits.acquire(permit, holder)
  local state = Permits.states[permit] or Permits.load_state(permit)
  local rule = state.rule
  call('SADD', state.key, holder)
  if rule.limit then
    local counts = Permits.pending.acquired_counts
    counts[rule.limit] = (counts[rule.limit] or 0) + 1
    state.holder_count = state.holder_count and state.holder_count + 1
  end
  if rule.interval_ms > 0 then
    local arrival_ms = tonumber(call('ZSCORE', Key.rate_states, permit)) or 0
    if arrival_ms < Context.now - Permits.RATE_TOLERANCE_MS then arrival_ms = Context.now end
    call('ZADD', Key.rate_states, arrival_ms + rule.interval_ms, permit)
    return false
  end
  return (state.holder_count or math.huge) < rule.concurrency and not WaitLists.has_blocked_lists(permit)
end

-- Wakes the first list that `permit` blocks, if the permit is available.
function Permits.wake_next(permit)
  if not (WaitLists.has_blocked_lists(permit) and Permits.check_available(permit)) then return end
  WaitLists.wake_next_blocked(permit)
  if WaitLists.has_blocked_lists(permit) then Timers.schedule_wake(permit, Context.now + Permits.WAKE_RETRY_MS) end
end

function Permits.release(permit, holder)
  local state = Permits.states[permit] or Permits.load_state(permit)
  if call('SREM', state.key, holder) == 0 then return end
  local limit = state.rule.limit
  if limit then
    local counts = Permits.pending.released_counts
    counts[limit] = (counts[limit] or 0) + 1
    state.holder_count = state.holder_count and state.holder_count - 1
  end
  Permits.wake_next(permit)
end

-- Applies a changed rule to the blocked permits that start with `prefix`, from `cursor` on. Timers.run
-- continues what does not fit into this script.
function Permits.wake_by_prefix(prefix, cursor)
  local batch_size = 50
  local range_end = '(' .. prefix .. '\255'
  local permits = call('ZRANGEBYLEX', Key.blockers, '[' .. cursor, range_end, 'LIMIT', '0', batch_size + 1)
  if permits[batch_size + 1] then
    call('HSET', Key.limit_wake_requests, prefix, table.remove(permits))
  else
    call('HDEL', Key.limit_wake_requests, prefix)
  end
  Permits.discard_cached_rules()
  for _, permit in ipairs(permits) do Permits.wake_next(permit) end
end

function Permits.release_all(permits, holder)
  for index = 1, #permits do Permits.release(permits[index], holder) end
end

-- Lets nothing start under the limit `name` until `until_ms`: for the run's key value if it has one.
function Permits.pause_limit(run, name, until_ms)
  local paused_permit = Blocker.format(BlockerType.LIMIT, name)
  for _, permit in ipairs(Commands.split_list(run.limits)) do
    if select(2, Blocker.parse(permit)) == name then paused_permit = permit end
  end
  call('ZADD', Key.limit_pauses, 'GT', until_ms, paused_permit)
  Permits.discard_cached_rules()
end

-- Stores limit definitions. `command` is HSET for a deployment, and HSETNX to fill in missing ones.
function Permits.write_rules(command, rules)
  for name, rule in pairs(rules or {}) do
    local stored_rule = call('HGET', Key.limits, name)
    if not stored_rule or (command == 'HSET' and stored_rule ~= rule) then
      local prefix = Blocker.format(BlockerType.LIMIT, name)
      call('HSET', Key.limits, name, rule)
      Permits.wake_by_prefix(prefix, prefix)
    end
  end
end

function Permits.flush()
  for limit, count in pairs(Permits.pending.acquired_counts) do
    Backlog.count(Key.limit_start_counts, limit, count)
    Backlog.count(Key.limit_running_counts, limit, count)
  end
  for limit, count in pairs(Permits.pending.released_counts) do
    Backlog.count(Key.limit_running_counts, limit, -count)
  end
end
