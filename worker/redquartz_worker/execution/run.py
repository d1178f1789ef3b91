"""One delivery of a run to a worker, and its state during execution."""

import asyncio
from contextlib import suppress
from typing import Any

from redquartz_common import serialization, tracing
from redquartz_common.errors import CorruptRecordError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.runs import Origin, ParentRun
from redquartz_common.model.workflow import Workflow
from redquartz_common.store.reports import FetchedRun, Report
from redquartz_common.store.schema.constants import LIST_SEPARATOR
from redquartz_common.store.schema.data_map import strip_version_prefix
from redquartz_common.store.schema.job_record import build_job_detail, get_job_options, get_job_template
from redquartz_common.store.schema.permits import Blocker, BlockerType, Routing
from redquartz_common.store.schema.run_record import STEP_HEADER, TASK_HEADER, StoredRun, encode_headers
from redquartz_common.store.schema.trigger_record import TriggerRecord
from redquartz_common.store.workflows import WorkflowStore
from redquartz_common.timing import SimpleTrigger, Trigger, from_ms
from redquartz_worker.attempt import REQUEUE, AttemptResult
from redquartz_worker.job_handlers import JobHandler

# The stop reasons that originate in the worker. Those from the store are members of StopReason.
TIMEOUT = "timeout"
SHUTDOWN = "shutdown"
LEASE_EXPIRED = "cut off from Redis"
WORKER_STOP_REASONS = (SHUTDOWN, LEASE_EXPIRED)

# After this many crashes a run gets its own process, so that the next crash identifies the cause.
_CRASHES_BEFORE_ISOLATION = 2


class Run:
    """Decodes the fetched fields only on access, because most jobs read none of them."""

    # The defaults are class attributes, so that a typical run assigns only a few.
    handler: JobHandler
    attempt = 1
    is_recovering = False
    is_crash_isolated = False
    outcome = REQUEUE
    job_detail: JobDetail | None = None
    job_instance: Any = None
    result: Any = None
    error: BaseException | None = None
    refire_count = 0
    started_at = 0.0
    fire_time_ms = 0.0
    duration_s: float | None = None
    stop_reason: str | None = None
    interrupt_observed = False
    """Whether the job saw the interrupt, so that a normal return may be an early one."""
    async_task: "asyncio.Task[Any] | None" = None
    uses_async_slot = False
    is_delegated = False
    is_tracked = False
    """Whether the supervisor expects a RunEnded message."""
    has_start_marker = False
    """Whether Redis has a progress record of the run, which the commit must delete."""
    is_finished = False
    pending_checkpoint: Any = None
    checkpoint_map: bytes | None = None
    """The packed data map of the last checkpoint."""
    final_map: bytes | None = None
    """The packed data map that a stateful run left."""
    conflicting_map: bytes | None = None
    """The stored data map, if a commit found that it had changed since the fetch."""
    report: Report | None = None
    """The report of a plain success, which its thread builds while the main thread waits for Redis."""
    routing: Routing | None = None
    workflows: WorkflowStore | None = None
    """None in `run_job`, which has no Redis."""
    _workflow_id: str | None = None
    _stored: StoredRun | None = None

    def __init__(self, fetched: FetchedRun, fetched_at: float) -> None:
        self.fetched = fetched
        self.fetched_at = fetched_at
        if fetched.all_fields is not None:
            with suppress(CorruptRecordError):  # `assign_handler` fails such a run.
                stored = self.stored
                self.attempt, self.is_recovering = stored.attempt, stored.is_recovering
                self.is_crash_isolated = stored.crashes >= _CRASHES_BEFORE_ISOLATION

    @property
    def stored(self) -> StoredRun:
        """The parsed entry. A run without optional fields is parsed only if the job needs it."""
        if self._stored is None:
            self._stored = self.fetched.parse()
        return self._stored

    @property
    def entry_ref(self) -> str:
        return self.fetched.entry_ref

    @property
    def queue(self) -> str:
        return self.fetched.queue

    @property
    def job_key(self) -> str:
        return self.fetched.job.decode(errors="replace")

    @property
    def trigger_key(self) -> str:
        return self.fetched.trigger.decode(errors="replace")

    @property
    def run_id(self) -> str:
        return self.stored.run_id

    @property
    def fire_instance_id(self) -> str:
        return self.stored.fire_instance_id

    @property
    def scheduled_ms(self) -> int:
        return int(self.fetched.scheduled)

    @property
    def previous_fire_ms(self) -> int | None:
        return self.stored.previous_ms

    @property
    def next_fire_ms(self) -> int | None:
        return self.stored.next_ms

    @property
    def holds_lock(self) -> bool:
        """Whether the run holds a job lock or a unique key."""
        permits = (self.fetched.permits or b"").decode().split(LIST_SEPARATOR)
        return any(permit and Blocker.parse(permit).type != BlockerType.LIMIT for permit in permits)

    @property
    def is_task(self) -> bool:
        if self.fetched.all_fields is None:
            return self.fetched.header in (TASK_HEADER, STEP_HEADER)
        return self.stored.origin in (Origin.TASK, Origin.STEP)

    @property
    def is_step(self) -> bool:
        return self.fetched.header == STEP_HEADER

    @property
    def start_delay_s(self) -> float | None:
        """The time from the due time to the start. Retries, recoveries and backfills have none."""
        if self.fetched.all_fields is not None and (
            self.attempt > 1 or self.is_recovering or self.stored.run_id_suffix
        ):
            return None
        return max(self.fire_time_ms - self.fetched.due_ms, 0) / 1000

    @property
    def packed_options(self) -> bytes:
        return get_job_options(self.fetched.job_record)

    @property
    def options(self) -> JobDetail:
        """The job's options, which are readable without its code."""
        return get_job_template(self.packed_options)

    @property
    def base_map(self) -> bytes:
        """The packed data map as the run last read or wrote it."""
        if self.checkpoint_map is None:
            return strip_version_prefix(self.fetched.stored_map)
        return self.checkpoint_map

    def get_trace_headers(self) -> dict[str, str]:
        """Return the headers of the call that enqueued the run or stored its trigger."""
        if self.stored.headers is None and self.fetched.trigger_record:
            return {"traceparent": TriggerRecord.parse(self.fetched.trigger_record).traceparent.decode()}
        return self.stored.decode_headers()

    def get_parent(self) -> ParentRun | None:
        if self.is_step and self.workflows is not None:
            return self.workflows.get_parent(self.trigger_key)
        parent = self.stored.decode_parent()
        return self.workflows.resolve_parent_data(parent) if parent and self.workflows else parent

    def stage_workflow(self) -> str | None:
        """Store the returned workflow once, and return its id, or None if there is nothing to store."""
        if self._workflow_id is None and self.workflows is not None and isinstance(self.result, Workflow):
            headers = encode_headers(tracing.get_trace_headers())
            self._workflow_id = self.workflows.stage(
                self.result, self.trigger_key if self.is_step else None, headers
            )
        return self._workflow_id

    def get_log_fields(self) -> dict[str, Any]:
        return {
            "job": self.job_key,
            "trigger": self.trigger_key,
            "run_id": self.run_id,
            "attempt": self.attempt,
        }

    def get_job_detail(self) -> JobDetail:
        if self.job_detail is None:
            self.job_detail = build_job_detail(self.job_key, self.fetched.job_record, self.fetched.stored_map)
        return self.job_detail

    def build_merged_data(self) -> dict[str, Any]:
        """Return a new copy of the job's fetched data, overridden by the run's own data."""
        job_data, run_data = strip_version_prefix(self.fetched.stored_map), self.fetched.data
        # A job may have the same key as a task, whose calls take only their own arguments.
        data: dict[str, Any] = serialization.decode(job_data) if job_data and not self.is_task else {}
        if run_data and self.is_step and self.workflows is not None:
            data.update(self.workflows.decode_arguments(self.trigger_key, run_data))
        elif run_data:
            data.update(serialization.decode(run_data))
        return data

    def build_trigger(self) -> Trigger:
        fetched = self.fetched
        if fetched.trigger_record is not None:
            record = TriggerRecord.parse(fetched.trigger_record)
            return record.to_trigger(self.trigger_key, fetched.data)
        trigger = SimpleTrigger(
            start=from_ms(self.scheduled_ms),
            job_data_map=serialization.decode_map(self.fetched.data),
        )
        trigger.key, trigger.job_key = TriggerKey.stored(self.trigger_key), JobKey.stored(self.job_key)
        return trigger

    def interrupt(self, reason: str) -> None:
        """Ask the job to return, and cancel it if it is async. The first reason is kept."""
        if self.stop_reason is None and not self.is_finished:
            self.stop_reason = reason
            if (task := self.async_task) is not None:
                with suppress(RuntimeError):  # The task's loop may have closed since.
                    task.get_loop().call_soon_threadsafe(task.cancel)

    def handle_lease_expiry(self) -> None:
        """Interrupt the run if another worker may restart it although it must not overlap."""
        # A run that has no handler yet has not started.
        if self.holds_lock and hasattr(self, "handler") and self.handler.requests_recovery:
            self.interrupt(LEASE_EXPIRED)

    def export_result(self) -> AttemptResult:
        return AttemptResult._make(getattr(self, name) for name in AttemptResult._fields)

    def import_result(self, result: AttemptResult) -> None:
        vars(self).update(result._asdict())
