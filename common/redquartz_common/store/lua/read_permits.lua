-- Reads the state of some permits of limits.
-- Input: permits.
-- Result: for each permit: its stored rules, the numbers of holders and of blocked runs, the run ids of
--   some holders, and the time from which its rate and pauses allow a start.
--# read-only
local MAX_HOLDERS = 20

-- Returns a limit's definition, the override of the whole limit, and that of the permit's key value.
local function read_stored_rules(permit)
  local blocker_type, name = Blocker.parse(permit)
  local limit_override, key_override =
    unpack(call('HMGET', Key.limit_overrides, Blocker.format(blocker_type, name), permit))
  return {call('HGET', Key.limits, name), limit_override, key_override}
end

local function list_holder_ids(permit)
  local run_ids = {}
  for _, holder in ipairs(call('SRANDMEMBER', Key.permit .. permit, MAX_HOLDERS)) do
    local entry_id, stream = Run.parse_entry_ref(holder)
    local run = stream and find(entry_id, '^%d+%-%d+$') and Streams.load_run(stream, entry_id)
    run_ids[#run_ids + 1] = run and Run.get_id(run) or holder
  end
  return run_ids
end

local replies = {}
for index, permit in ipairs(Args.permits) do
  replies[index] = {read_stored_rules(permit), call('SCARD', Key.permit .. permit),
    tonumber(call('HGET', Key.limit_blocked_counts, permit) or 0), list_holder_ids(permit),
    format('%.3f', Permits.get_available_time(permit))}
end
return replies
