-- The streams of runs.
--
-- Invariant: an entry is delivered to one worker, ever. A run that must go elsewhere is removed and
-- added again. So a worker that has kept its lease owns every run that it fetched.

function Streams.get_queue(stream)
  return match(stream, ':(.*)$', #Key.queue)
end

function Streams.create_group(stream)
  try_call('XGROUP', 'CREATE', stream, Const.GROUP, '0', 'MKSTREAM')
end

-- The entries that Streams.add_delivered_entry has added to `stream`, and that `worker` does not own yet.
Streams.buffered_delivery = {count = 0}

-- Must be called before anything else adds to the stream or depends on the owner of such an entry.
function Streams.finish_deliveries()
  local delivery = Streams.buffered_delivery
  if delivery.count == 0 then return end
  Streams.read(delivery.stream, delivery.worker, delivery.count)
  delivery.stream, delivery.count = nil, 0
end

-- Adds an entry to `stream`, which has no undelivered one, for `worker`. One XREADGROUP serves many calls.
function Streams.add_delivered_entry(stream, fields, worker)
  local delivery = Streams.buffered_delivery
  delivery.stream, delivery.worker, delivery.count = stream, worker, delivery.count + 1
  return call('XADD', stream, '*', unpack(fields))
end

function Streams.record_entry(run, stream, entry_id)
  run.stream, run.entry_id = stream, entry_id
  if Run.has_handle(run) or run.origin == Origin.STEP then Handles.track(Run.get_id(run), Run.get_entry_ref(run)) end
end

function Streams.add_run(stream, run)
  RunJournals.record_run(run)
  Streams.finish_deliveries()
  Streams.record_entry(run, stream, call('XADD', stream, '*', unpack(Run.to_fields(run))))
end

function Streams.load_run(stream, entry_id)
  local entry = call('XRANGE', stream, entry_id, entry_id)[1]
  return entry and Run.parse_entry(stream, entry)
end

function Streams.remove_entry(stream, entry_id)
  Streams.finish_deliveries()
  try_call('XACK', stream, Const.GROUP, entry_id)
  call('XDEL', stream, entry_id)
end

-- Removes delivered entries. Trimming the start of the stream is much cheaper than XDEL, and is safe
-- below the oldest pending entry.
function Streams.remove_entries(stream, entry_ids)
  if (tonumber(try_call('XACK', stream, Const.GROUP, unpack(entry_ids))) or 0) == 0 then return end
  if #entry_ids > 8 then
    local _, oldest_pending_id = unpack(call('XPENDING', stream, Const.GROUP))
    local last_id = entry_ids[#entry_ids]
    local trimmed_count = call('XTRIM', stream, 'MINID', oldest_pending_id or Streams.increment_id(last_id))
    if trimmed_count >= #entry_ids then return end
  end
  call('XDEL', stream, unpack(entry_ids))
end

function Streams.increment_id(entry_id)
  local time_ms, sequence = match(entry_id, '^(%d+)%-(%d+)$')
  return time_ms .. '-' .. (sequence + 1)
end

-- Returns the worker that owns the entry, or nil.
function Streams.get_owner(entry_ref)
  local entry_id, stream = Run.parse_entry_ref(entry_ref)
  local pending = entry_id and try_call('XPENDING', stream, Const.GROUP, entry_id, entry_id, '1')[1]
  local _, owner = unpack(pending or {})
  return owner
end

function Streams.count_pending(stream)
  return try_call('XPENDING', stream, Const.GROUP)[1] or 0
end

function Streams.count_undelivered(stream)
  local length = tonumber(try_call('XLEN', stream)) or 0
  return length > 0 and length - Streams.count_pending(stream) or 0
end

-- Returns the next `count` undelivered entries without delivering them.
function Streams.peek(stream, count)
  Streams.finish_deliveries()
  local last_delivered_id = '0-0'
  for _, group in ipairs(try_call('XINFO', 'GROUPS', stream)) do
    local fields = Commands.convert_pairs_to_table(group)
    if fields.name == Const.GROUP then last_delivered_id = fields['last-delivered-id'] end
  end
  return call('XRANGE', stream, '(' .. last_delivered_id, '+', 'COUNT', count)
end

-- Delivers up to `count` entries to `worker`.
function Streams.read(stream, worker, count)
  local reply = try_call('XREADGROUP', 'GROUP', Const.GROUP, worker, 'COUNT', count, 'STREAMS', stream, '>')
  if reply and reply.err then
    if not find(reply.err, 'NOGROUP') then error(reply) end
    call('XGROUP', 'CREATE', stream, Const.GROUP, '0', 'MKSTREAM')
    return Streams.read(stream, worker, count)
  end
  return reply and reply[1] and reply[1][2] or {}
end

function Streams.get_time_ms(entry_id)
  return tonumber(match(entry_id, '^%d+'))
end

function Streams.get_age_ms(entry_id)
  return Context.real_now - Streams.get_time_ms(entry_id)
end
