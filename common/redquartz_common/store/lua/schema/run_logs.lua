-- Builds and reads the values of `run_logs`. schema/run_logs.py describes them.

-- Returns the number of trimmed bytes and the retained lines. `value` is empty for a run that has no log.
function StoredLog.parse(value)
  local header_length = find(value, '\n', 1, true) or 0
  return tonumber(sub(value, 1, header_length)) or 0, sub(value, header_length + 1)
end

-- Returns `value` with `new_lines` appended, and its oldest lines trimmed until at most `max_bytes` remain.
function StoredLog.append_lines(value, new_lines, max_bytes)
  local trimmed_bytes, lines = StoredLog.parse(value)
  lines = lines .. new_lines
  if #lines > max_bytes then
    local last_trimmed_index = find(lines, '\n', #lines - max_bytes, true)
    lines, trimmed_bytes = sub(lines, last_trimmed_index + 1), trimmed_bytes + last_trimmed_index
  end
  return format('%d\n', trimmed_bytes) .. lines
end
