-- Reads the older lines of histories that are to be compacted.
-- Input: job_count, kept_line_count (the newest lines, which are not read), is_shrinking (choose jobs at
--   random, in place of those that are due for compaction).
-- Result: (job, lines, whether a later generation follows them) for each job.
--# allow-oom
local MAX_LINES = 4000
local jobs = Args.is_shrinking and call('HRANDFIELD', Key.last, Args.job_count)
  or call('SPOP', Key.compaction_due, Args.job_count)
local histories, line_count = {}, 0
for _, job in ipairs(jobs) do
  local key = Key.history .. job
  local last_index = math.min((tonumber(try_call('LLEN', key)) or 0) - Args.kept_line_count, MAX_LINES) - 1
  if line_count > MAX_LINES or last_index == MAX_LINES - 1 then call('SADD', Key.compaction_due, job) end
  if line_count <= MAX_LINES and last_index >= 0 then
    local separator_index = call('LPOS', key, Const.GENERATION_SEPARATOR, 'RANK', '-1')
    histories[#histories + 1] = {job, call('LRANGE', key, '0', last_index),
      separator_index and separator_index > last_index and 1 or 0}
    line_count = line_count + last_index + 1
  end
end
return histories
