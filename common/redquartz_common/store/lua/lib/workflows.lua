-- Opens workflows, counts their steps, and cancels them.
--
-- Invariant: every terminal outcome of a step is counted by the script that finalizes the step. What
-- follows from it (starting dependents, finalizing the parent) is an item on the agenda, which that
-- script either works off or stores. So no crash can leave a workflow stuck, and no script is long.

-- The items that this script adds to the agenda, and by workflow id the fields that it has changed.
Workflows.pending = {items = {}, next_index = 1, changes = {}}

Workflows.loaded = {}

-- Returns the one table for the workflow `id`. Its round is nil unless it has been opened.
function Workflows.load(id)
  local workflow = Workflows.loaded[id]
  if not workflow then
    workflow = WorkflowRecord.parse_id(id)
    local round, cancel_reason = unpack(call('HMGET', workflow.key, workflow.prefix .. WorkflowField.ROUND,
      workflow.prefix .. WorkflowField.CANCEL_REASON))
    workflow.round, workflow.cancel_reason = round or nil, cancel_reason or nil
    workflow.tasks = {}
    Workflows.loaded[id] = workflow
  end
  return workflow
end

function Workflows.read_field(workflow, name)
  local changes = Workflows.pending.changes[workflow.id]
  if changes and changes[name] ~= nil then return changes[name] end
  return call('HGET', workflow.key, workflow.prefix .. name)
end

-- Buffers the write. The value false deletes the field.
function Workflows.write_field(workflow, name, value)
  local changes, id = Workflows.pending.changes, workflow.id
  if changes[id] then changes[id][name] = value else changes[id] = {[name] = value} end
end

function Workflows.adjust_counter(workflow, name, delta)
  local value = (Workflows.read_field(workflow, name) or 0) + delta
  Workflows.write_field(workflow, name, value)
  return value
end

function Workflows.write_changes()
  for id, changes in pairs(Workflows.pending.changes) do
    local workflow, fields, length, deleted_names = WorkflowRecord.parse_id(id), {}, 0, {}
    for name, value in pairs(changes) do
      if value then
        fields[length + 1], fields[length + 2], length = workflow.prefix .. name, value, length + 2
      else
        deleted_names[#deleted_names + 1] = workflow.prefix .. name
      end
    end
    Commands.call_in_chunks('HSET', workflow.key, fields)
    Commands.call_in_chunks('HDEL', workflow.key, deleted_names)
  end
  Workflows.pending.changes = {}
end

-- `action` is one that Agenda.process_item knows.
function Workflows.add_to_agenda(workflow, action, index, chunk_index)
  local items = Workflows.pending.items
  items[#items + 1] = {workflow.id, workflow.round, action, index or false, chunk_index or '0'}
end

-- Stores what finalizing the parent needs. Its first fields are those of `Finalize.describe_parent`.
function Workflows.write_completion(workflow, run, report, permits)
  local completion = Finalize.describe_parent(run, report)
  completion.options = Finalize.get_snapshot(run, report).options
  completion.timing, completion.worker, completion.on_success = report.timing, report.worker, report.follow_up_jobs
  completion.permits = permits
  Workflows.write_field(workflow, WorkflowField.COMPLETION, cmsgpack.pack(completion))
end

function Workflows.read_completion(workflow)
  return cmsgpack.unpack(Workflows.read_field(workflow, WorkflowField.COMPLETION))
end

-- Stores `run` as waiting for its workflow and holding `permits`. Returns its member of `deferred`.
function Workflows.defer_parent(run, permits)
  local header = Runs.get_job_header(run)
  local member = WaitLists.index_run(run, WaitState.WORKFLOW, header and header.queue or '')
  for _, permit in ipairs(permits) do call('SADD', Key.permit .. permit, member) end
  return member
end

function Workflows.is_open_parent(run)
  return run.wait_list == Blocker.get_index_list_name(run.job, WaitState.WORKFLOW)
end

-- Starts a round of the workflow `run.workflow`. `run`, which is in no stream, stays open and holds
-- `permits` until the round ends.
function Workflows.open(run, permits)
  local workflow = Workflows.load(run.workflow)
  local step_count = Workflows.read_field(workflow, WorkflowField.STEP_COUNT)
  if not step_count then
    run.workflow = nil
    return Finalize.finalize_run(run, {outcome = Outcome.FAILED, reason = 'its workflow is no longer stored'})
  end
  RunCounts.count_run(run)
  UniqueRuns.release(run)
  run.position, run.has_handle = nil, run.origin ~= Origin.STEP and '1' or nil
  local member = Workflows.defer_parent(run, permits)

  workflow.round, workflow.cancel_reason = tostring((workflow.round or 0) + 1), nil
  Workflows.write_field(workflow, WorkflowField.FAILURE, false)
  Workflows.write_field(workflow, WorkflowField.CANCEL_REASON, false)
  Workflows.write_field(workflow, WorkflowField.ROUND, workflow.round)
  Workflows.write_field(workflow, WorkflowField.PARENT, member)
  Workflows.write_field(workflow, WorkflowField.UNFINISHED_COUNT, step_count)
  if workflow.is_root then
    call('PERSIST', workflow.key)
    call('SADD', Key.workflows, workflow.root)
  else
    local outer_id, index = WorkflowRecord.parse_step_trigger(run.trigger)
    Workflows.write_field(Workflows.load(outer_id), WorkflowField.CHILD .. index, workflow.id)
  end
  Workflows.add_to_agenda(workflow, step_count == '0' and 'finish' or 'release_dependents', Const.START_INDEX)
end

-- Opens the workflow of a delivered run. It keeps its job lock and unique key, and releases its limits,
-- which its own steps may need. `report` is nil for a retry, which keeps the first round's completion.
function Workflows.open_delivered(run, report)
  local entry_ref, permits = Run.get_entry_ref(run), {}
  for _, permit in ipairs(Permits.list_for_run({job = run.job, unique = run.unique}, true)) do
    if call('SISMEMBER', Key.permit .. permit, entry_ref) == 1 then permits[#permits + 1] = permit end
  end
  local stop_reason = Runs.detach(run)
  if stop_reason then return Finalize.finalize_stopped_run(run, stop_reason, report and report.worker) end
  if report then
    run.workflow = report.workflow
    Workflows.write_completion(Workflows.load(run.workflow), run, report, permits)
  end
  Workflows.open(run, permits)
end

-- Starts the next round of a failed workflow. If its run needs permits, it waits for them in its queue.
function Workflows.resume(run, job_header)
  local completion = Workflows.read_field(Workflows.load(run.workflow), WorkflowField.COMPLETION)
  if completion and cmsgpack.unpack(completion).permits[1] then return Runs.enqueue(run, job_header) end
  Workflows.open(run, {})
end

function Workflows.count_step(workflow, index, has_succeeded)
  if Workflows.adjust_counter(workflow, WorkflowField.UNFINISHED_COUNT, -1) == 0 then
    Workflows.add_to_agenda(workflow, 'finish')
  else
    Workflows.add_to_agenda(workflow, has_succeeded and 'release_dependents' or 'fail_dependents', index)
  end
end

-- Counts the terminal outcome of the step with the trigger key `trigger`. `line` is its history line.
function Workflows.finish_step(trigger, job, line, details)
  local id, index, round = WorkflowRecord.parse_step_trigger(trigger)
  local workflow = Workflows.load(id)
  if workflow.round ~= round then return end
  Workflows.write_field(workflow, WorkflowField.STATE .. index, HandleState.FINISHED .. line)
  local has_succeeded = details.outcome == Outcome.SUCCEEDED
  if has_succeeded and details.result then
    Workflows.write_field(workflow, WorkflowField.RESULT .. index, details.result)
    call('HINCRBY', workflow.key, 'size', #details.result + Const.WORKFLOW_FIELD_OVERHEAD_BYTES)
  elseif not (has_succeeded or Workflows.read_field(workflow, WorkflowField.FAILURE)) then
    local failure = format('step %s (%s) %s', index, job, (string.gsub(details.outcome, '_', ' ')))
    Workflows.write_field(workflow, WorkflowField.FAILURE,
      details.reason and failure .. ': ' .. details.reason or failure)
  end
  Workflows.count_step(workflow, index, has_succeeded)
end

-- Cancels the steps of an open workflow. Its run is finalized when they have all ended.
function Workflows.cancel(id, reason)
  local workflow = Workflows.load(id)
  if workflow.cancel_reason and reason ~= StopReason.FORCE_CANCELLED then return end
  workflow.cancel_reason = reason
  Workflows.write_field(workflow, WorkflowField.CANCEL_REASON, reason)
  Workflows.add_to_agenda(workflow, 'cancel_steps', 0)
end

-- Returns the retained size of a root workflow, or 0 for a nested one.
function Workflows.measure(id)
  local workflow = WorkflowRecord.parse_id(id)
  return workflow.is_root and tonumber(call('HGET', workflow.key, 'size')) or 0
end

function Workflows.delete(id)
  local workflow = WorkflowRecord.parse_id(id)
  Workflows.write_changes()
  call('UNLINK', workflow.key)
  call('SREM', Key.workflows, workflow.root)
  call('SREM', Key.dead_workflows, id)
end

function Workflows.flush()
  local pending, items = Workflows.pending, {}
  Workflows.write_changes()
  for index = pending.next_index, #pending.items do items[#items + 1] = cmsgpack.pack(pending.items[index]) end
  Commands.call_in_chunks('RPUSH', Key.workflow_agenda, items)
end
