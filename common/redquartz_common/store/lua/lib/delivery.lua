-- Builds the reply of a fetch: the flattened FetchedRuns that store/reports.py defines.

Delivery.values = {}
Delivery.length = 0
Delivery.run_count = 0
Delivery.size = 0
Delivery.streams = {}

-- Returns the approximate bytes of one run in the reply, without its data, from the first run.
function Delivery.estimate_run_bytes()
  local values, size = Delivery.values, 0
  for index = 1, Wire.FETCHED_RUN_WIDTH do size = size + #'$99\r\n\r\n' + #(values[index] or '') end
  return size
end

-- By job. Data maps do not change during a fetch.
Delivery.stored_maps = {}

function Delivery.append(stream, entry_id, job, trigger, scheduled, header, all_fields, data, job_record, stored_map,
    trigger_record, permits)
  local values, length = Delivery.values, Delivery.length
  values[length + 1], values[length + 2], values[length + 3], values[length + 4] = stream, entry_id, job, trigger
  values[length + 5], values[length + 6], values[length + 7], values[length + 8] = scheduled, header, all_fields, data
  values[length + 9], values[length + 10] = job_record, stored_map
  values[length + 11], values[length + 12] = trigger_record, permits
  Delivery.length, Delivery.run_count = length + Wire.FETCHED_RUN_WIDTH, Delivery.run_count + 1
  if data or stored_map then Delivery.size = Delivery.size + #(data or '') + #(stored_map or '') end
end

-- Records that `worker` may own entries of `stream`, so that they can be reclaimed.
function Delivery.register_stream(worker, stream)
  if not Delivery.streams[stream] then call('HSET', Key.worker .. worker, WorkerField.STREAM .. stream, '') end
  Delivery.streams[stream] = true
end

-- A snapshot replaces the job's map, except that a stateful job that still exists has one current map.
function Delivery.read_data_map(run, worker)
  local uses_snapshot = run.job_data and not (call('HEXISTS', Key.jobs, run.job) == 1
    and find(Eligibility.get_class_flags(worker, run.job_header.class), ClassFlag.STATEFUL))
  if uses_snapshot then return JobRecord.add_placeholder_version(run.job_data) end
  local stored_maps = Delivery.stored_maps
  if stored_maps[run.job] == nil then stored_maps[run.job] = call('HGET', Key.data_maps, run.job) end
  return stored_maps[run.job]
end

-- Starts a run that has passed Eligibility.check and whose entry, with `fields`, `worker` owns.
function Delivery.start_run(run, fields, worker, permits)
  for _, permit in ipairs(permits) do Permits.acquire(permit, Run.get_entry_ref(run)) end
  RunCounts.stop_waiting(run)
  UniqueRuns.release(run)
  -- A retried workflow has only waited for its permits. Its job's code does not run again.
  if run.workflow then return Workflows.open_delivered(run) end
  local trigger_record = run.trigger_record or false
  local has_trigger_data = trigger_record and TriggerRecord.has_data_map(trigger_record)
  local data = run.data or has_trigger_data and call('HGET', Key.trigger_data_maps, run.trigger)
  local needs_fields = Run.has_worker_fields(fields) or Run.is_unresolved(run, run.job_header)
  Delivery.append(run.stream, run.entry_id, run.job, run.trigger, run.scheduled, Run.format_header(run),
    needs_fields and fields, data, run.job_record, Delivery.read_data_map(run, worker), trigger_record,
    permits[1] and table.concat(permits, Const.LIST_SEPARATOR) or false)
end
