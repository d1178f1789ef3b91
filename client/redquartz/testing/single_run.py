"""`run_job`, which executes one attempt without Redis."""

import asyncio
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from logging import LogRecord
from time import monotonic
from typing import Any

from redquartz.testing.job_run import JobRun, execute_attempt, should_raise
from redquartz_common import serialization
from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import InvalidValueError, SchedulerError, suggest
from redquartz_common.iterables import convert_pairs_to_dict
from redquartz_common.model.job_code import JobCode
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.job_registry import register_job_code
from redquartz_common.model.listeners import JobFactory, ListenerManager
from redquartz_common.model.middleware import Middleware
from redquartz_common.model.runs import Origin
from redquartz_common.model.task_call import TaskCall
from redquartz_common.store.reports import FetchedRun
from redquartz_common.store.schema.data_map import add_version_prefix, compute_map_digest
from redquartz_common.store.schema.job_record import JobRecord, create_generation_id, encode_job_options
from redquartz_common.store.schema.run_record import StoredRun
from redquartz_common.timing import Calendar, to_ms
from redquartz_common.validation import check_count
from redquartz_worker.execution.environment import encode_checkpoint, is_on_event_loop
from redquartz_worker.execution.run import Run
from redquartz_worker.job_handlers import JobHandler, JobHandlerRegistry


@dataclass
class _FakeExecutionEnvironment:
    """Replaces both the worker and its Scheduler."""

    scheduler: Any
    job_factory: JobFactory | None
    last_success_time: datetime | None
    listener_manager: ListenerManager = field(default_factory=ListenerManager)
    checkpoints: list[JobDataMap] = field(default_factory=list)
    progress: list[tuple[float | None, str]] = field(default_factory=list)

    def can_start_immediately(self, run: Run) -> bool:
        return True

    def confirm_start(self, run: Run) -> bool:
        return True

    def record_start(self, run: Run) -> None:
        run.started_at, run.fire_time_ms = monotonic(), run.scheduled_ms

    def get_scheduler(self) -> Any:
        if self.scheduler is None:
            raise SchedulerError(
                "The job uses context.scheduler, and run_job has no Redis. "
                "Pass a mock as scheduler=, or use the manual_scheduler fixture."
            )
        return self.scheduler

    def get_calendar(self, name: str) -> Calendar | None:
        return None

    def get_last_success_time(self, job_key: str) -> datetime | None:
        return self.last_success_time

    def write_checkpoint(self, run: Run) -> Any:
        run.checkpoint_map = encode_checkpoint(run)
        self.checkpoints.append(serialization.decode_map(run.checkpoint_map))
        return asyncio.ensure_future(asyncio.sleep(0)) if is_on_event_loop() else None

    def capture_log(self, run: Run, record: LogRecord) -> None:
        """Do nothing, because the test runner captures logs."""

    def report_progress(self, run: Run, fraction: float | None, message: str) -> None:
        self.progress.append((fraction, message))


def _to_optional_ms(timestamp: datetime | None, parameter_name: str) -> int | None:
    return None if timestamp is None else to_ms(timestamp, parameter_name)


def _build_run(job: JobDetail, job_data: Mapping[str, Any], stored: StoredRun) -> Run:
    """Build the run that a worker would fetch for `stored`."""
    fields = stored.to_fields()
    values = convert_pairs_to_dict(fields)
    fetched = FetchedRun(
        stream_key=b"",
        entry_id=b"0-0",
        job=values[b"job"],
        trigger=values[b"trigger"],
        scheduled=values[b"scheduled"],
        header=values[b"run"],
        all_fields=fields,
        data=stored.data,
        job_record=JobRecord(
            create_generation_id(), compute_map_digest({}), False, encode_job_options(job)
        ).pack(),
        stored_map=add_version_prefix(serialization.encode_map(job_data), written_by_run=False),
        trigger_record=None,
        permits=None,
    )
    run = Run(fetched, monotonic())
    run.handler = JobHandler(run.options, _find_job_code(job))
    return run


def _find_job_code(job: JobDetail) -> JobCode:
    """Return the code of `job`. A name is resolved as in a worker, among the modules already imported."""
    if job.job_class is not None:
        return job.job_class
    module = sys.modules.get(job.class_name.partition(":")[0])
    if module is None:
        raise InvalidValueError(f"{job.class_name} is not defined in this process. Import it first.")
    code_by_name = JobHandlerRegistry([module]).code_by_name
    if job.class_name not in code_by_name:
        raise InvalidValueError(
            f"{module.__name__} defines no Job class or public function known as {job.class_name}."
            + suggest(job.class_name, code_by_name)
        )
    register_job_code(code_by_name[job.class_name])
    return code_by_name[job.class_name]


def run_job(
    job: JobDetail | JobCode | TaskCall[Any] | str,
    job_data_map: Mapping[str, Any] | None = None,
    *,
    trigger_data: Mapping[str, Any] | None = None,
    scheduled_fire_time: datetime | None = None,
    previous_fire_time: datetime | None = None,
    next_fire_time: datetime | None = None,
    last_success_time: datetime | None = None,
    attempt: int = 1,
    recovering: bool = False,
    scheduler: Any = None,
    job_factory: JobFactory | None = None,
    middleware: Iterable[Middleware] = (),
    raise_errors: bool = True,
) -> JobRun:
    """Execute one attempt of a Job class, a function, the name of either, a JobDetail or a TaskCall.

    `job_data_map` overrides the entries of a JobDetail's own map, and the other arguments set the values of
    the context. Data maps and the result are serialized as for Redis. The job's exception is raised here,
    unless `raise_errors` is False.
    """
    if isinstance(job, TaskCall):
        detail, origin, run_data = job.template.run_job, Origin.TASK, job.packed_arguments
    else:
        detail = job if isinstance(job, JobDetail) else JobDetail(job, "job")
        origin, run_data = Origin.MANUAL, serialization.encode_map(trigger_data, "trigger_data")
    stored = StoredRun(
        job=str(detail.key),
        trigger=f"{detail.key}#1",
        scheduled_ms=to_ms(scheduled_fire_time or datetime.now(UTC), "scheduled_fire_time"),
        origin=origin,
        previous_ms=_to_optional_ms(previous_fire_time, "previous_fire_time"),
        next_ms=_to_optional_ms(next_fire_time, "next_fire_time"),
        data=run_data,
        attempt=check_count(attempt, "attempt"),
        is_recovering=recovering,
    )
    run = _build_run(detail, {**detail.job_data_map, **(job_data_map or {})}, stored)
    environment = _FakeExecutionEnvironment(scheduler, job_factory, last_success_time)
    for instance in middleware:
        environment.listener_manager.add_middleware(instance)
    job_run = execute_attempt(environment, environment, run)
    if job_run.error is not None and should_raise(job_run.error, raise_errors):
        raise job_run.error
    return replace(job_run, checkpoints=environment.checkpoints, progress=environment.progress)
