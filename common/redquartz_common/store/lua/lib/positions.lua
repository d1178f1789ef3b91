-- Allocates positions in line: increasing numbers close to the time in microseconds, so that they
-- compare with those derived from stream entry ids.

Positions.pending = {}

function Positions.allocate()
  local pending = Positions.pending
  pending.last = pending.last and pending.last + 1
    or math.max((tonumber(call('HGET', Key.meta, 'position')) or 0) + 1, Context.real_time_us)
  return pending.last
end

function Positions.flush()
  if Positions.pending.last then call('HSET', Key.meta, 'position', Positions.pending.last) end
end
