-- Writes a batch of one section of an export: results, failures, dead, workflows, agenda, or runs (those
-- that belong to no generation).
-- Input: section, export_id, first_index (the number of this section's earlier entries), entries.
-- Result: 1.
-- Invariant: the progress is stored with the entries, so importing the same export again adds nothing.
--# idempotent
local STREAMS = {results = Key.results, failures = Key.failures, dead = Key.dead}

local function is_stored(stream, entry_id, fields)
  local _, stored_fields = unpack(call('XRANGE', stream, entry_id, entry_id)[1] or {})
  return stored_fields and table.concat(stored_fields) == table.concat(fields)
end

-- An entry keeps its id, unless the stream already has a later one.
local function add_entry(entry_id, fields)
  if is_stored(STREAMS[Args.section], entry_id, fields) then return end
  if Args.section == 'failures' then
    Failures.add_failure(entry_id, fields)
  elseif Args.section == 'dead' then
    -- A workflow has one run. Retrying or deleting a second one would leave the first open forever.
    local workflow_id = Commands.convert_pairs_to_table(fields).workflow
    if workflow_id and Imports.is_foreign_workflow(WorkflowRecord.parse_id(workflow_id).root) then return end
    Failures.index_dead_run(Failures.add_entry(Key.dead, entry_id, fields), fields)
  else
    Retention.add_results(Failures.add_entry(Key.results, entry_id, fields), #table.concat(fields))
  end
end

local function import_entry(entry)
  if Args.section == 'runs' then
    Imports.restore_run(Imports.parse_run(entry), true)
  elseif Args.section == 'workflows' then
    Imports.restore_workflow(unpack(entry))
  elseif Args.section == 'agenda' then
    local root, item = unpack(entry)
    if Imports.owns_workflow(root) then call('RPUSH', Key.workflow_agenda, item) end
  else
    add_entry(unpack(entry))
  end
end

local progress_field = format('imported_%s:%s', Args.section, Args.export_id)
local imported_count = tonumber(call('HGET', Key.meta, progress_field)) or 0
for index = math.max(1, imported_count - Args.first_index + 1), #Args.entries do
  import_entry(Args.entries[index])
end
imported_count = math.max(imported_count, Args.first_index + #Args.entries)
call('HSET', Key.meta, progress_field, format('%d', imported_count))
return 1
