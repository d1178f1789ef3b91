-- Counts the unfinished runs of each generation of a trigger or job.
--
-- The counts keep a finished trigger and a non-durable job stored until their last run is finalized,
-- and throttle a trigger while its runs wait. A run that passes straight through its queue is not
-- counted, unless its trigger may end within a year.

RunCounts.pending = {generation_ids = {}, triggers = {}, jobs = {}}

RunCounts.LAST_RUN = format('%d', Const.TRIGGER_ENDED + Const.ONE_UNFINISHED)

function RunCounts.get_waiting_count(counts)
  return math.floor(counts % Const.TRIGGER_ENDED / Const.ONE_WAITING)
end

-- Counts a run, unless it is counted already or belongs to no generation.
function RunCounts.count_run(run, is_waiting)
  if run.count_state or (run.generation_id or Const.NO_VALUE) == Const.NO_VALUE then return end
  is_waiting = is_waiting and run.origin == Origin.TRIGGER
  call('HINCRBY', Key.run_counts, run.generation_id, Const.ONE_UNFINISHED + (is_waiting and Const.ONE_WAITING or 0))
  run.count_state = is_waiting and CountState.WAITING or CountState.UNFINISHED
end

-- Counts one more waiting run and returns true, unless `max_waiting_count` runs wait already.
function RunCounts.try_count_waiting(generation_id, max_waiting_count)
  local increment = Const.ONE_UNFINISHED + Const.ONE_WAITING
  if RunCounts.get_waiting_count(call('HINCRBY', Key.run_counts, generation_id, increment)) <= max_waiting_count then
    return true
  end
  call('HINCRBY', Key.run_counts, generation_id, -increment)
  return false
end

-- Stops counting `run` as waiting. If it was the last one, resumes its throttled trigger.
function RunCounts.stop_waiting(run)
  if run.count_state ~= CountState.WAITING then return end
  run.count_state = CountState.UNFINISHED
  RunCounts.decrement_waiting(run.generation_id, run.trigger, true)
end

function RunCounts.decrement_waiting(generation_id, trigger, may_be_throttled)
  local counts = call('HINCRBY', Key.run_counts, generation_id, -Const.ONE_WAITING)
  if not may_be_throttled or RunCounts.get_waiting_count(counts) > 0 then return end
  local record = call('HGET', Key.triggers, trigger)
  if record and TriggerRecord.get_status(record) == TriggerStatus.THROTTLED
    and TriggerRecord.get_generation_id(record) == generation_id then
    Triggers.write_record(trigger, TriggerRecord.set_status(record, TriggerStatus.NORMAL))
  end
end

-- Buffers the decrement for a finalized run. `trigger` is false if the generation is the job's.
function RunCounts.decrement(generation_id, trigger, job)
  local pending = RunCounts.pending
  local index = #pending.generation_ids + 1
  pending.generation_ids[index], pending.triggers[index], pending.jobs[index] = generation_id, trigger, job
end

-- Notes that a trigger has no further time. It is deleted when it has no unfinished run.
function RunCounts.end_trigger(generation_id, trigger, job)
  local counts = tonumber(call('HGET', Key.run_counts, generation_id))
  if not counts then
    Deletion.add_finished_trigger(generation_id, trigger, job)
  elseif counts < Const.TRIGGER_ENDED then
    call('HINCRBY', Key.run_counts, generation_id, Const.TRIGGER_ENDED)
  end
end

function RunCounts.restart_trigger(generation_id)
  call('HINCRBY', Key.run_counts, generation_id, -Const.TRIGGER_ENDED)
end

function RunCounts.flush()
  local pending = RunCounts.pending
  local generation_ids, triggers, jobs = pending.generation_ids, pending.triggers, pending.jobs
  if not generation_ids[1] then return end
  local previous_counts, finished_ids = call('HMGET', Key.run_counts, unpack(generation_ids)), {}
  for index = 1, #generation_ids do
    local generation_id = generation_ids[index]
    local counts = previous_counts[index] == RunCounts.LAST_RUN and Const.TRIGGER_ENDED
      or call('HINCRBY', Key.run_counts, generation_id, '-1')
    if counts <= 0 or counts == Const.TRIGGER_ENDED then
      finished_ids[#finished_ids + 1] = generation_id
      if not triggers[index] then
        Deletion.delete_job_if_unreferenced(jobs[index])
      elseif counts == Const.TRIGGER_ENDED then
        Deletion.add_finished_trigger(generation_id, triggers[index], jobs[index])
      end
    end
  end
  Commands.call_in_chunks('HDEL', Key.run_counts, finished_ids)
end
