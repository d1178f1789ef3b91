-- What the import scripts share. Both have `export_id` among their arguments.

-- Returns whether this export has stored the root workflow `root`. Parts of any other must be left out,
-- because its steps would be counted twice.
function Imports.owns_workflow(root)
  return call('HGET', Key.workflow .. root, 'export_id') == Args.export_id
end

function Imports.is_foreign_workflow(root)
  return call('EXISTS', Key.workflow .. root) == 1 and not Imports.owns_workflow(root)
end

-- Stores a chunk of a root workflow's fields, unless the workflow has come from elsewhere.
function Imports.restore_workflow(root, fields)
  if Imports.is_foreign_workflow(root) then return end
  call('HSET', Key.workflow .. root, 'export_id', Args.export_id, unpack(fields))
  call('SADD', Key.workflows, root)
end

-- Restores a run that waits for its workflow, with its job lock and unique key. It does so once for each
-- export, because a workflow finishes only one run.
function Imports.restore_parent(run)
  local workflow = Workflows.load(run.workflow)
  if Workflows.read_field(workflow, WorkflowField.PARENT_EXPORT_ID) == Args.export_id then return end
  Workflows.write_field(workflow, WorkflowField.PARENT_EXPORT_ID, Args.export_id)
  RunCounts.count_run(run)
  local member = Workflows.defer_parent(run, Workflows.read_completion(workflow).permits)
  Workflows.write_field(workflow, WorkflowField.PARENT, member)
end

function Imports.parse_run(values)
  local fields, queue, release_ms, outcome, reason, is_parent = unpack(values)
  return {run = Run.parse_fields(fields), queue = queue, release_ms = release_ms or nil, outcome = outcome,
    reason = reason, is_parent = is_parent}
end

-- Restores a parsed RunImport of store/backup.py. With `skips_known`, a run whose id is in use is left out.
function Imports.restore_run(item, skips_known)
  local run = item.run
  local run_id, workflow_id = Run.get_id(run), run.workflow or WorkflowRecord.parse_step_trigger(run.trigger)
  if workflow_id and not Imports.owns_workflow(WorkflowRecord.parse_id(workflow_id).root) then return end
  if skips_known and call('HEXISTS', Key.handles, run_id) + call('HEXISTS', Key.deferred_runs, run_id) > 0 then
    return
  end
  if item.is_parent then
    Imports.restore_parent(run)
  elseif item.outcome then
    Finalize.finalize_run(run, {outcome = item.outcome, reason = item.reason})
  else
    Runs.restore(run, item.queue, item.release_ms)
  end
end
