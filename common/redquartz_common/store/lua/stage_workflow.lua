-- Writes part of a workflow that is not open yet.
-- Input: workflow (its id), fields (names and values), size (theirs, for retention),
--   tasks (each: index, TaskDefinition).
-- Result: 1.
-- Invariant: a workflow that is never opened expires, or is deleted with the root that it is nested in.
--# idempotent
local STAGING_TTL_S = 86400
local workflow = WorkflowRecord.parse_id(Args.workflow)

for _, item in ipairs(Args.tasks) do
  local index, definition = unpack(item)
  local task = Tasks.register(definition)
  Workflows.write_field(workflow, WorkflowField.TASK .. index, cmsgpack.pack({job = task.job, options = task.options}))
end
Commands.call_in_chunks('HSET', workflow.key, Args.fields)
call('HINCRBY', workflow.key, 'size', Args.size)
if call('SISMEMBER', Key.workflows, workflow.root) == 0 then call('EXPIRE', workflow.key, STAGING_TTL_S) end
return 1
