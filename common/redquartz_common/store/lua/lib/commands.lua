-- Helpers for Redis commands.

-- Runs `command key values...` in chunks, because `unpack` is limited to 8,000 values.
function Commands.call_in_chunks(command, key, values)
  for first = 1, #values, 1000 do
    call(command, key, unpack(values, first, math.min(first + 999, #values)))
  end
end

-- For hashes that are usually absent: passing many fields to HDEL costs more than one EXISTS.
function Commands.delete_fields(key, fields)
  if #fields < 8 or call('EXISTS', key) == 1 then Commands.call_in_chunks('HDEL', key, fields) end
end

-- Lists the members of a lexical set that start with `prefix`. UTF-8 text never contains the byte 255.
function Commands.list_by_prefix(key, prefix, limit)
  return call('ZRANGEBYLEX', key, '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', '0', limit)
end

-- Returns the member with the lowest score and that score, or nil.
function Commands.get_lowest(key)
  local member, score = unpack(call('ZRANGE', key, '0', '0', 'WITHSCORES'))
  return member, tonumber(score)
end

-- Call this after adding a member to a sorted set whose scores change often. Redis scans a set of up to 128 short
-- members at each change. One long member converts it to a skip list, which it then remains.
function Commands.convert_to_skip_list_if_large(key)
  if call('ZCARD', key) ~= 16 then return end
  local long_member = string.rep('\0', 65)
  call('ZADD', key, '0', long_member)
  call('ZREM', key, long_member)
end

-- Adds `delta` to a counter in a hash, and deletes the field at 0. Returns whether this created the field.
function Commands.adjust_counter(key, field, delta)
  if delta == 0 then return false end
  local value = call('HINCRBY', key, field, delta)
  if value <= 0 then call('HDEL', key, field) end
  return delta > 0 and value == delta
end

function Commands.convert_pairs_to_table(values)
  local fields = {}
  for index = 1, #values, 2 do fields[values[index]] = values[index + 1] end
  return fields
end

function Commands.convert_list_to_set(values)
  local set = {}
  for _, value in ipairs(values) do set[value] = true end
  return set
end

function Commands.split_list(text)
  if not text or text == '' then return {} end
  if not find(text, Const.LIST_SEPARATOR, 1, true) then return {text} end
  local items = {}
  for item in string.gmatch(text, '[^' .. Const.LIST_SEPARATOR .. ']+') do items[#items + 1] = item end
  return items
end

function Commands.replace_character(text, index, character)
  return sub(text, 1, index - 1) .. character .. sub(text, index + 1)
end

-- Returns the replies to read commands, with false where a stream or its group does not exist.
function Commands.read_all(commands)
  local replies = {}
  for index, command in ipairs(commands) do
    local reply = try_call(unpack(command))
    if type(reply) == 'table' and reply.err then
      if not (find(reply.err, 'NOGROUP') or find(reply.err, 'no such key')) then error(reply) end
      reply = false
    end
    replies[index] = reply
  end
  return replies
end
