-- Enqueues task calls.
-- Input: tasks (TaskDefinitions of store/runs.py), calls (flattened: the task's index from 0, a generated
--   trigger key, data or false, and false or the optional fields of CallExtras).
-- Result: the scheduled time of the calls that have no time of their own, and (index, run id) of each call
--   whose run id does not follow from that.
-- Invariant: at most one run of a task and unique key waits, and it is always in the deferred set.
--# idempotent
local calls, tasks, special_ids = Args.calls, {}, {}
for index, values in ipairs(Args.tasks) do tasks[index - 1] = Tasks.register(values) end

-- Returns the id of the waiting run of `run`'s unique key, after debouncing it, or nil if there is none.
local function merge_duplicate(run, task, request)
  local first_call_ms, run_id = UniqueRuns.find(run)
  if not run_id then return nil end
  local waiting_run = request.debounce_ms and Deferred.remove_run(run_id)
  if waiting_run then
    run.trigger, run.scheduled, run.position = waiting_run.trigger, waiting_run.scheduled, waiting_run.position
    run.run_id_suffix, run.has_handle = waiting_run.run_id_suffix, waiting_run.has_handle
    Tasks.enqueue_or_defer(run, task, math.min(Context.now + request.debounce_ms, first_call_ms + request.max_delay_ms))
  end
  return run_id
end

local function enqueue_general(task, trigger, data, request)
  local run, release_ms = Tasks.build_run(task, trigger, Origin.TASK, data, request)
  local existing_id = run.unique and merge_duplicate(run, task, request)
  if existing_id then return existing_id end
  UniqueRuns.claim(run)
  Tasks.enqueue_or_defer(run, task, release_ms)
  return Run.get_id(run)
end

for first = 1, #calls, 4 do
  local task_index, trigger, data, request = unpack(calls, first, first + 3)
  local task = tasks[task_index]
  if request or task.options then
    special_ids[#special_ids + 1] = {(first - 1) / 4, enqueue_general(task, trigger, data, request or {})}
  else
    Tasks.enqueue_plain(task, trigger, Const.TASK_HEADER, data)
  end
end
return {Tasks.now, special_ids}
