"""Starts, stops and retries single runs."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, Unpack

from redquartz.api.run_conditions import RunConditions, build_run_filter
from redquartz.client import Service, TriggerRef, to_trigger_key
from redquartz.reconcile.trigger_position import compute_backdated_anchor
from redquartz.run_handle import RunHandle
from redquartz_common import serialization, tracing
from redquartz_common.errors import InvalidValueError
from redquartz_common.iterables import batched
from redquartz_common.model.job_detail import JobRef, to_job_key
from redquartz_common.model.runs import OpenRun, Origin, StopReason
from redquartz_common.store.catalog import make_not_found_error
from redquartz_common.store.rules import RuleCache, StoredRule
from redquartz_common.store.schema.job_record import get_job_options, get_job_template
from redquartz_common.store.schema.run_record import (
    build_trigger_prefix,
    create_run_id_suffix,
    create_trigger_key,
    encode_headers,
)
from redquartz_common.store.schema.trigger_record import PauseState, TriggerRecord, TriggerStatus
from redquartz_common.timing import from_ms, to_ms

MAX_BACKFILL = 100_000


def _list_past_times(rule: StoredRule, record: TriggerRecord, first_ms: int, last_ms: int) -> Iterator[int]:
    anchor_ms = compute_backdated_anchor(record, first_ms)
    time_ms = rule.timeline.find_first_time(first_ms - 1, anchor_ms)
    while time_ms is not None and time_ms <= last_ms:
        yield time_ms
        time_ms = rule.timeline.find_first_time(time_ms, anchor_ms)


def _limit_backfill_end(key: str, record: TriggerRecord, last_ms: int, now_ms: int) -> int:
    """Return the end of a backfill, which must leave the trigger's own unfired times alone."""
    last_ms = min(last_ms, now_ms)
    if record.status == TriggerStatus.COMPLETE or record.next_ms > last_ms:
        return last_ms
    if record.pause_state != PauseState.ACTIVE or now_ms - record.due_ms > record.misfire_threshold_ms:
        condition = "it is resumed and " * (record.pause_state == PauseState.PAUSED)
        raise InvalidValueError(
            f"The trigger {key!r} has no outcome yet for its times from {from_ms(record.next_ms)} on. "
            f"Backfill them once {condition}a node has applied its misfire policy."
        )
    return record.next_ms - 1


def _check_run_id(run_id: object) -> None:
    if not isinstance(run_id, str):
        raise InvalidValueError(f"Expected a run's id, such as handle.run_id, not {run_id!r:.80}.")


class Running(Service):
    def trigger_job(self, key: JobRef, data: Mapping[str, Any] | None = None) -> RunHandle[Any]:
        """Run a job now, with `data` on top of its data map. It needs a worker, but no node."""
        job = str(to_job_key(key))
        with tracing.trace_send(job, lambda: self._get_queue(job)):
            run_id = self._store.runs.enqueue_manual_run(
                job,
                create_trigger_key(build_trigger_prefix(Origin.MANUAL, job)),
                data=serialization.encode_map(data, "the run's data"),
                headers=encode_headers(tracing.get_trace_headers()),
            )
            if run_id is None:
                raise make_not_found_error("job", job)
        return RunHandle(self._store.handles, run_id)

    def _get_queue(self, job: str) -> str:
        return get_job_template(get_job_options(self._store.catalog.load_job(job).record)).queue

    def get_run_handle(self, run_id: str) -> RunHandle[Any]:
        """Return the handle of a manual run or a task call that any process has started."""
        _check_run_id(run_id)
        return RunHandle(self._store.handles, run_id)

    def backfill(self, key: TriggerRef, start: datetime, end: datetime) -> int:
        """Run a trigger's past times from `start` to `end`, both included. Return how many there are.

        The schedule is unchanged. Runs of a job that allows no overlap start in order.
        """
        trigger, first_ms, last_ms = str(to_trigger_key(key)), to_ms(start, "start"), to_ms(end, "end")
        if last_ms < first_ms:
            raise InvalidValueError(f"end ({end}) is before start ({start}).")
        stored = self._store.catalog.load_triggers([trigger]).get(trigger)
        if stored is None:
            raise make_not_found_error("trigger", trigger)
        record = TriggerRecord.parse(stored.record)
        rule = RuleCache(self._store.catalog.get_calendar).get_rule(record, trigger.encode())
        last_ms = _limit_backfill_end(trigger, record, last_ms, self._store.session.get_time_ms())
        times_ms = list(islice(_list_past_times(rule, record, first_ms, last_ms), MAX_BACKFILL + 1))
        if len(times_ms) > MAX_BACKFILL:
            raise InvalidValueError(f"That range has more than {MAX_BACKFILL:,} times. Backfill it in parts.")
        if not self._store.runs.enqueue_backfill(
            trigger, record.generation_id, times_ms, create_run_id_suffix()
        ):
            raise make_not_found_error("trigger", trigger)
        return len(times_ms)

    def _stop_runs(self, runs: Iterable[OpenRun], force: bool = False) -> bool:
        runs_by_location = {run.address: run for run in runs}
        reason = StopReason.FORCE_CANCELLED if force else StopReason.CANCELLED
        locations = self._store.runs.cancel_runs(runs_by_location, reason)
        for job in {runs_by_location[location].job_key for location in locations}:
            self.listener_manager.emit_event("job_interrupted", job)
        return bool(locations)

    def interrupt(self, key: JobRef) -> bool:
        """Stop a job's running runs, or the run with this id, in any worker. Return whether there was one.

        A run that does not return within the grace period is terminated.
        """
        open_runs = self._store.open_runs
        if isinstance(key, str) and "@" in key:
            runs = (run.summary for run in open_runs.scan_running())
            if self._stop_runs(run for run in runs if key in (run.run_id, run.fire_instance_id, run.job_key)):
                return True
        return self._stop_runs(run.summary for run in open_runs.scan_running(str(to_job_key(key))))

    def cancel_run(self, run_id: str, *, force: bool = False) -> bool:
        """Cancel a run in any state. Return whether it was unfinished. `force` terminates it at once."""
        _check_run_id(run_id)
        # The run can move between the lookup and the cancellation.
        for _ in range(3):
            run = self._store.open_runs.find_run(run_id)
            if run is not None and self._stop_runs([run.summary], force):
                return True
        return False

    def retry_dead_run(self, run_id: str) -> RunHandle[Any]:
        """Run a dead run again, with its original options, data and `fire_instance_id`."""
        _check_run_id(run_id)
        dead_run = self._store.dead_letters.find(run_id)
        (new_run_id,) = [None] if dead_run is None else self._store.dead_letters.retry([dead_run])
        if new_run_id is None:
            raise make_not_found_error("dead run", run_id)
        return RunHandle(self._store.handles, new_run_id)

    def retry_dead_runs(self, **conditions: Unpack[RunConditions]) -> list[str]:
        """Retry every dead run that matches `conditions`, oldest first. Return the new run ids."""
        dead_letters = self._store.dead_letters
        # Only positions are collected, because the snapshots can be large.
        positions = [
            run.record.position for run in dead_letters.scan(build_run_filter(conditions)) if run.options
        ]
        batches = batched(filter(None, map(dead_letters.find, reversed(positions))), 20)
        return [run_id for batch in batches for run_id in dead_letters.retry(batch) if run_id is not None]

    def delete_dead_run(self, run_id: str) -> bool:
        """Discard a dead run. Return whether it existed."""
        _check_run_id(run_id)
        dead_run = self._store.dead_letters.find(run_id)
        return dead_run is not None and self._store.dead_letters.delete([dead_run.record.position]) == 1

    def delete_dead_runs(self, **conditions: Unpack[RunConditions]) -> int:
        """Discard every dead run that matches `conditions`. Return how many there were."""
        dead_letters = self._store.dead_letters
        return dead_letters.delete(
            run.record.position for run in dead_letters.scan(build_run_filter(conditions))
        )
