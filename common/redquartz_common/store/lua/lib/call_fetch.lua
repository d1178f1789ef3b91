-- The fast path for first attempts of task calls and workflow steps. It starts a run only if Eligibility.check
-- would certainly let it start; tests compare the two.

-- By job: what its calls with the same options are delivered with.
CallFetch.definitions = {}

CallFetch.NO_PERMITS = {}

-- `options` are the calls' own, or nil. `can_start` is false in the definition if they need the general path.
function CallFetch.load_definition(job, options, worker)
  local job_record = Runs.apply_own_options({options = options}, call('HGET', Key.jobs, job))
  local header = JobRecord.parse_header(job_record)
  CallFetch.definitions[job] = {
    options = options,
    can_start = header and not header.is_paused and Eligibility.check_lock_need(header, worker) == false,
    is_routed = header and header.is_routed,
    job_record = job_record,
    stored_map = call('HGET', Key.data_maps, job),
  }
  return CallFetch.definitions[job]
end

-- Returns the definition of a call with these fields if that lets it start, and otherwise nil.
function CallFetch.find_definition(job, options, limits, worker)
  local definition = CallFetch.definitions[job]
  if not definition or definition.options ~= options then
    definition = CallFetch.load_definition(job, options, worker)
  end
  return definition.can_start and (limits or not definition.is_routed) and definition or nil
end

-- Starts the deferred run `member`, which the caller must then remove from its list. Returns its permits, or none
-- if they cannot block or wake a list. Returns nil if the run needs the general path.
function CallFetch.try_start_run(member, body, queue, worker)
  local fields, job, trigger, scheduled, header, data, options, limits =
    Run.convert_plain_call(member, cmsgpack.unpack(body))
  local definition = fields and CallFetch.find_definition(job, options, limits, worker)
  local permits = definition and (limits and Permits.split_list(limits) or CallFetch.NO_PERMITS)
  if not permits or permits[1] and Permits.find_unavailable(permits) then return nil end

  local stream = ListFetch.select_stream(queue, worker)
  local entry_id = Streams.add_delivered_entry(stream, fields, worker)
  local entry_ref = entry_id .. ' ' .. stream
  Handles.track(member, entry_ref)
  local are_settled = true
  for index = 1, #permits do are_settled = Permits.acquire(permits[index], entry_ref) and are_settled end
  Delivery.append(stream, entry_id, job, trigger, scheduled, header, false, data, definition.job_record,
    definition.stored_map, false, permits[1] and limits or false)
  return are_settled and CallFetch.NO_PERMITS or permits
end
