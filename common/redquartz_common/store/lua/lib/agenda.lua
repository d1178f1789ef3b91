-- Works off the workflows' agenda: first the items of this script, then stored ones.

-- How much one script may do. Starting or cancelling a step counts as 1, and counting its end as 0.3,
-- so a worker's commit can start as many steps as it ends.
Agenda.remaining_work = 270

-- Returns the task as Tasks.register does. Its header is nil if its job has been deleted since.
function Agenda.load_task(workflow, task_index)
  local task = workflow.tasks[task_index]
  if not task then
    task = cmsgpack.unpack(Workflows.read_field(workflow, WorkflowField.TASK .. task_index))
    task.queue = Tasks.get_header(task) and task.header.queue
    workflow.tasks[task_index] = task
  end
  return task
end

-- Returns the outcome of a step that must not run although its dependencies have ended, or nil.
function Agenda.find_step_veto(workflow, task, has_failed_dependency)
  if workflow.cancel_reason then return {outcome = Outcome.INTERRUPTED, reason = workflow.cancel_reason} end
  if has_failed_dependency then return {outcome = Outcome.SKIPPED, reason = 'dependency_failed'} end
  return not task.header and {outcome = Outcome.SKIPPED, reason = 'deleted'} or nil
end

-- `search` is the step's unfinished deadlock search, if an earlier script has started one.
function Agenda.start_step(workflow, index, has_failed_dependency, search)
  local is_retry = workflow.round ~= '1'
  if is_retry and WorkflowRecord.has_succeeded(Workflows.read_field(workflow, WorkflowField.STATE .. index)) then
    return Workflows.count_step(workflow, index, true)
  end
  local task_index, data, request = unpack(cmsgpack.unpack(Workflows.read_field(workflow, WorkflowField.CALL .. index)))
  Agenda.remaining_work = Agenda.remaining_work - #data / 5000
  local task, trigger = Agenda.load_task(workflow, task_index), WorkflowRecord.format_step_trigger(workflow, index)
  local veto = Agenda.find_step_veto(workflow, task, has_failed_dependency)
  if not veto then veto, search = Deadlocks.check_step(workflow, trigger, task, request, search) end
  if search and not veto then return Workflows.add_to_agenda(workflow, 'continue_search', {index, search}) end
  if veto then
    return Finalize.finalize_run({job = task.job, trigger = trigger, scheduled = Tasks.now, origin = Origin.STEP}, veto)
  end
  Agenda.enqueue_step(workflow, index, task, trigger, data, request)
end

function Agenda.enqueue_step(workflow, index, task, trigger, data, request)
  local child_id, run_id = workflow.round ~= '1' and Workflows.read_field(workflow, WorkflowField.CHILD .. index)
  if child_id or request or task.options or task.header.is_routed then
    Agenda.remaining_work = Agenda.remaining_work - 2
    local run, release_ms = Tasks.build_run(task, trigger, Origin.STEP, data, request or {})
    run_id, run.workflow = Run.get_id(run), child_id or nil
    if child_id then Workflows.resume(run, task.header) else Tasks.enqueue_or_defer(run, task, release_ms) end
  else
    run_id = Tasks.enqueue_plain(task, trigger, Const.STEP_HEADER, data)
  end
  Workflows.write_field(workflow, WorkflowField.STATE .. index, HandleState.UNFINISHED .. run_id)
end

-- Counts the end of one dependency of a step. Returns whether it was the last, and whether any failed.
function Agenda.count_arrival(workflow, index, dependency_count, has_failed)
  if dependency_count == '1' then return true, has_failed end
  if has_failed then Workflows.write_field(workflow, WorkflowField.HAS_FAILED_DEPENDENCY .. index, '1') end
  local arrivals_field = WorkflowField.ARRIVALS .. index
  if Workflows.adjust_counter(workflow, arrivals_field, 1) < tonumber(dependency_count) then return false end
  local failure_field = WorkflowField.HAS_FAILED_DEPENDENCY .. index
  has_failed = Workflows.read_field(workflow, failure_field) ~= false
  Workflows.write_field(workflow, arrivals_field, false)
  Workflows.write_field(workflow, failure_field, false)
  return true, has_failed
end

function Agenda.notify_dependents(workflow, action, index, chunk_index)
  local chunk = Workflows.read_field(workflow, WorkflowField.DEPENDENTS .. index .. ':' .. chunk_index) or ''
  for dependent, dependency_count, always in WorkflowRecord.iterate_dependents(chunk) do
    local is_ready, has_failed =
      Agenda.count_arrival(workflow, dependent, dependency_count, action == 'fail_dependents')
    Agenda.remaining_work = Agenda.remaining_work - (is_ready and 1 or 0.2)
    if is_ready then Agenda.start_step(workflow, dependent, has_failed and always == '0') end
  end
  if WorkflowRecord.has_more_chunks(chunk) then Workflows.add_to_agenda(workflow, action, index, chunk_index + 1) end
end

function Agenda.cancel_steps(workflow, action, first_index)
  local step_count = tonumber(Workflows.read_field(workflow, WorkflowField.STEP_COUNT))
  local last_index = math.min(first_index + 20, step_count) - 1
  for index = first_index, last_index do
    local state = Workflows.read_field(workflow, WorkflowField.STATE .. index) or ''
    local run_id = match(state, '^' .. HandleState.UNFINISHED .. '(.+)$')
    Agenda.remaining_work = Agenda.remaining_work - (run_id and 3 or 0.1)
    if run_id and not Cancellation.cancel_run(run_id, workflow.cancel_reason) then
      Cancellation.cancel_run(Handles.find_entry_ref(run_id) or '', workflow.cancel_reason)
    end
  end
  if last_index + 1 < step_count then Workflows.add_to_agenda(workflow, action, last_index + 1) end
end

-- Finalizes the parent run with the outcome of the whole workflow.
function Agenda.finish_workflow(workflow)
  local member, completion = Workflows.read_field(workflow, WorkflowField.PARENT), Workflows.read_completion(workflow)
  local run = Deferred.remove_run(member)
  if not run then return end
  Permits.release_all(Permits.list_for_run({job = run.job, unique = run.unique}, true), member)
  local details = {worker = completion.worker, snapshot = {completion.options, completion.job_data, completion.data},
    timing = HistoryLine.extend_timing(completion.timing, run.scheduled, Context.now)}
  local failure, header = Workflows.read_field(workflow, WorkflowField.FAILURE), Runs.get_job_header(run)
  if workflow.cancel_reason then
    details.outcome, details.reason = Outcome.INTERRUPTED, workflow.cancel_reason
  elseif failure then
    details.outcome, details.reason = Outcome.FAILED, failure
    details.follow_up_jobs = Commands.split_list(header and header.on_failure)
  else
    local last_index = Workflows.read_field(workflow, WorkflowField.STEP_COUNT) - 1
    details.outcome, details.follow_up_jobs = Outcome.SUCCEEDED, completion.on_success
    details.result = Workflows.read_field(workflow, WorkflowField.RESULT .. last_index) or nil
  end
  Agenda.remaining_work = Agenda.remaining_work - 8
  Finalize.finalize_run(run, details)
end

function Agenda.process_item(item)
  local id, round, action, index, chunk_index = unpack(item)
  local workflow = Workflows.load(id)
  Agenda.remaining_work = Agenda.remaining_work - 0.1
  if workflow.round ~= round then return end
  if action == 'finish' then
    Agenda.finish_workflow(workflow)
  elseif action == 'cancel_steps' then
    Agenda.cancel_steps(workflow, action, index)
  elseif action == 'continue_search' then
    Agenda.remaining_work = Agenda.remaining_work - 1
    Agenda.start_step(workflow, index[1], false, index[2])
  elseif action == 'start_step' or action == 'skip_step' then -- Only an import adds these.
    Agenda.remaining_work = Agenda.remaining_work - 1
    Agenda.start_step(workflow, index, action == 'skip_step')
  else
    Agenda.notify_dependents(workflow, action, index, chunk_index)
  end
end

-- What exceeds `remaining_work` goes to the end of the stored agenda, so large workflows take turns.
function Agenda.run()
  local pending = Workflows.pending
  while Agenda.remaining_work > 0 do
    local item = pending.items[pending.next_index]
    if item then
      pending.next_index = pending.next_index + 1
    else
      item = cmsgpack.unpack(call('LPOP', Key.workflow_agenda) or '')
    end
    if not item then return end
    Agenda.process_item(item)
  end
end

function Agenda.has_items()
  local pending = Workflows.pending
  return pending.items[pending.next_index] ~= nil or call('EXISTS', Key.workflow_agenda) == 1
end
