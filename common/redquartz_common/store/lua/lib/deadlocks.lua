-- Finds steps that could never start. A run that waits for its workflow keeps its locks (its job lock and
-- unique key), so it and the steps that need those locks form a wait-for graph.
--
-- The nodes are the workflows whose runs hold a lock. Each lists the lock requests of its steps, and of the
-- steps of nested workflows that hold none. A request is an edge to the lock's holder until the step has ended.
-- Invariant: a workflow has no edge when it opens, so only the start of a step can close a cycle.

-- A search visits at least this many requests in a script, so that it always makes progress.
Deadlocks.MIN_VISIT_COUNT = 10

-- Returns the innermost workflow around `workflow`, or itself, whose run holds a lock. False if there is none.
function Deadlocks.find_lock_owner(workflow)
  local path = {}
  while workflow.lock_owner == nil do
    path[#path + 1], Agenda.remaining_work = workflow, Agenda.remaining_work - 0.2
    if Workflows.read_completion(workflow).permits[1] then
      workflow.lock_owner = workflow
    elseif workflow.is_root then
      workflow.lock_owner = false
    else
      local parent_trigger = match(Workflows.read_field(workflow, WorkflowField.PARENT), '^(.+)@')
      workflow = Workflows.load((WorkflowRecord.parse_step_trigger(parent_trigger)))
    end
  end
  for _, nested in ipairs(path) do nested.lock_owner = workflow.lock_owner end
  return workflow.lock_owner
end

-- Returns the id of the open workflow whose run holds `permit`, and that run's id. False if there is none.
function Deadlocks.find_holder(permit)
  local holder = call('SRANDMEMBER', Key.permit .. permit)
  local run = holder and Deferred.load_run(holder)
  return run and run.workflow, holder
end

-- Returns the permit of a lock request of `owner`, or a false value if its step no longer needs it.
function Deadlocks.read_request(owner, request_index)
  local request = Workflows.read_field(owner, WorkflowField.LOCK_REQUEST .. request_index)
  if not request then return false end -- An export can miss a request that is added while it reads.
  local trigger, permit = match(request, '^(%S+) (.+)$')
  local id, index, round = WorkflowRecord.parse_step_trigger(trigger)
  local workflow = Workflows.load(id)
  if workflow.round ~= round or workflow.cancel_reason then return false end
  local state = Workflows.read_field(workflow, WorkflowField.STATE .. index) or ''
  return not (find(state, '^' .. HandleState.FINISHED) and find(state, trigger, 1, true)) and permit
end

-- Adds the workflow `id` to the depth-first search, unless it has been visited.
function Deadlocks.push_workflow(search, id, reason)
  if search.visited_ids[id] then return end
  local request_count = tonumber(Workflows.read_field(Workflows.load(id), WorkflowField.LOCK_REQUEST_COUNT)) or 0
  search.visited_ids[id] = true
  table.insert(search.stack, {id = id, request_index = request_count, reason = reason})
end

-- Records the step's request for `permit`, and starts the search at the permit's holder.
function Deadlocks.add_request(search, trigger, permit, description)
  local owner, request = Workflows.load(search.owner_id), trigger .. ' ' .. permit
  local request_index = Workflows.adjust_counter(owner, WorkflowField.LOCK_REQUEST_COUNT, 1)
  Workflows.write_field(owner, WorkflowField.LOCK_REQUEST .. request_index, request)
  call('HINCRBY', owner.key, 'size', #request + Const.WORKFLOW_FIELD_OVERHEAD_BYTES)
  Agenda.remaining_work = Agenda.remaining_work - 0.5
  local holder_id, holder = Deadlocks.find_holder(permit)
  if holder_id then
    Deadlocks.push_workflow(search, holder_id,
      format('deadlock: it needs %s, which the run %s holds until this step has ended', description, holder))
  end
end

-- Returns the search for a cycle through a step of `workflow`, or nil if there can be none. `unique` may be nil.
function Deadlocks.start_search(workflow, trigger, task, unique)
  local owner = Deadlocks.find_lock_owner(workflow)
  if not owner then return nil end
  local search = {owner_id = owner.id, stack = {}, visited_ids = {}}
  if unique then
    Deadlocks.add_request(search, trigger, Blocker.get_unique_permit({job = task.job, unique = unique}),
      format("the unique key '%s'", unique))
  end
  if task.header.overlap ~= Overlap.ALLOW then
    Deadlocks.add_request(search, trigger, Blocker.get_job_lock(task.job), 'the job lock of its overlap policy')
  end
  return search
end

-- Returns the step's outcome if it would deadlock, or nil and `search` if a later script must continue it.
function Deadlocks.continue_search(search)
  local stack, visit_count = search.stack, 0
  while stack[1] and (Agenda.remaining_work > 0 or visit_count < Deadlocks.MIN_VISIT_COUNT) do
    local frame = stack[#stack]
    if frame.id == search.owner_id then return {outcome = Outcome.FAILED, reason = frame.reason} end
    if frame.request_index == 0 then
      stack[#stack] = nil
    else
      local permit = Deadlocks.read_request(Workflows.load(frame.id), frame.request_index)
      local holder_id = permit and Deadlocks.find_holder(permit)
      frame.request_index = frame.request_index - 1
      if holder_id then Deadlocks.push_workflow(search, holder_id, frame.reason) end
    end
    visit_count, Agenda.remaining_work = visit_count + 1, Agenda.remaining_work - 0.3
  end
  return nil, stack[1] and search
end

-- Starts the search for a step, unless `search` is given. Returns what Deadlocks.continue_search does.
function Deadlocks.check_step(workflow, trigger, task, request, search)
  local unique = request and request.unique
  if not unique and task.header.overlap == Overlap.ALLOW then return nil end
  search = search or Deadlocks.start_search(workflow, trigger, task, unique)
  if search then return Deadlocks.continue_search(search) end
end
