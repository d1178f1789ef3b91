"""JobExecutionContext, and the protocols through which a worker supplies its values."""

import time
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import cached_property
from logging import LogRecord
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from redquartz_common.data_map import MergedJobDataMap
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.runs import ParentRun
from redquartz_common.timing import Calendar, Trigger, from_ms

if TYPE_CHECKING:
    from redquartz_common.model.job_detail import JobDetail

_MAX_PROGRESS_MESSAGE_LENGTH = 200


class RunView(Protocol):
    """The state of one attempt, as far as job code can observe it."""

    job_instance: Any
    result: Any
    refire_count: int
    started_at: float
    fire_time_ms: float
    duration_s: float | None
    stop_reason: str | None
    interrupt_observed: bool

    @property
    def job_key(self) -> str: ...
    @property
    def trigger_key(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def fire_instance_id(self) -> str: ...
    @property
    def scheduled_ms(self) -> int: ...
    @property
    def previous_fire_ms(self) -> int | None: ...
    @property
    def next_fire_ms(self) -> int | None: ...
    @property
    def attempt(self) -> int: ...
    @property
    def is_recovering(self) -> bool: ...

    def get_parent(self) -> ParentRun | None: ...
    def get_job_detail(self) -> "JobDetail": ...
    def build_trigger(self) -> Trigger: ...
    def build_merged_data(self) -> dict[str, Any]: ...


_Run = TypeVar("_Run", bound=RunView)
_Run_contra = TypeVar("_Run_contra", bound=RunView, contravariant=True)


class RunServices(Protocol[_Run_contra]):
    """The operations of a context that need the worker or Redis."""

    def get_scheduler(self) -> Any: ...
    def get_calendar(self, name: str) -> Calendar | None: ...
    def get_last_success_time(self, job_key: str) -> datetime | None: ...
    def capture_log(self, run: _Run_contra, record: LogRecord) -> None: ...
    def write_checkpoint(self, run: _Run_contra) -> Any: ...
    def report_progress(self, run: _Run_contra, fraction: float | None, message: str) -> None: ...


def _to_datetime(timestamp_ms: int | None) -> datetime | None:
    return None if timestamp_ms is None else from_ms(timestamp_ms)


class JobExecutionContext:
    """The argument of `Job.execute`. Times are timezone-aware, in UTC, and follow Redis's clock."""

    def __init__(self, run: _Run, services: RunServices[_Run]) -> None:
        self._run: RunView = run
        self._services: RunServices[Any] = services

    @property
    def scheduler(self) -> Any:
        """A Scheduler or, inside an async job, an AsyncScheduler."""
        return self._services.get_scheduler()

    @property
    def job_key(self) -> JobKey:
        return JobKey.stored(self._run.job_key)

    @property
    def trigger_key(self) -> TriggerKey:
        return TriggerKey.stored(self._run.trigger_key)

    @property
    def job_detail(self) -> "JobDetail":
        """The job. For a stateful job, `job_detail.job_data_map` is stored after the run."""
        return self._run.get_job_detail()

    @cached_property
    def trigger(self) -> Trigger:
        """The trigger that fired or, for a run without one, an equivalent one-off trigger."""
        trigger = self._run.build_trigger()
        trigger.previous_fire_time, trigger.next_fire_time = self.scheduled_fire_time, self.next_fire_time
        return trigger

    @property
    def calendar(self) -> Calendar | None:
        calendar = self.trigger.calendar
        return self._services.get_calendar(calendar) if isinstance(calendar, str) else calendar

    @cached_property
    def parent(self) -> ParentRun | None:
        """The run that started this follow-up run or workflow step, or None for any other run."""
        return self._run.get_parent()

    @property
    def job_instance(self) -> Any:
        return self._run.job_instance

    @cached_property
    def merged_job_data_map(self) -> MergedJobDataMap:
        """The job's data at the start of the run, overridden by the trigger's. It is read-only."""
        return MergedJobDataMap(self._run.build_merged_data())

    @property
    def fire_instance_id(self) -> str:
        """An idempotency key made of the trigger and the scheduled time. All attempts share it."""
        return self._run.fire_instance_id

    @property
    def run_id(self) -> str:
        """The id for `interrupt` and the history. A backfill of the same time has a different one."""
        return self._run.run_id

    @property
    def fire_time(self) -> datetime:
        """The start time of this attempt."""
        return from_ms(int(self._run.fire_time_ms))

    @property
    def scheduled_fire_time(self) -> datetime:
        return from_ms(self._run.scheduled_ms)

    @property
    def previous_fire_time(self) -> datetime | None:
        return _to_datetime(self._run.previous_fire_ms)

    @property
    def next_fire_time(self) -> datetime | None:
        return _to_datetime(self._run.next_fire_ms)

    @property
    def last_success_time(self) -> datetime | None:
        """The scheduled time of the job's last successful run, apart from manual runs and backfills."""
        # In Python 3.11, cached_property would hold one lock for all threads during the request.
        if "_last_success_time" not in vars(self):
            self._last_success_time = self._services.get_last_success_time(self._run.job_key)
        return self._last_success_time

    @property
    def recovering(self) -> bool:
        """Whether this attempt may already have started in a worker that was lost."""
        return self._run.is_recovering

    @property
    def refire_count(self) -> int:
        return self._run.refire_count

    @property
    def attempt(self) -> int:
        """The attempt number, from 1. Only a retry increments it."""
        return self._run.attempt

    @property
    def job_run_time(self) -> timedelta:
        """The time since the start of the attempt or, once it has ended, its duration."""
        run = self._run
        elapsed_s = time.monotonic() - run.started_at if run.duration_s is None else run.duration_s
        return timedelta(seconds=elapsed_s)

    @property
    def interrupted(self) -> bool:
        """Whether the run should return because of a timeout, a cancellation or a shutdown."""
        if self._run.stop_reason is None:
            return False
        self._run.interrupt_observed = True
        return True

    @property
    def result(self) -> Any:
        """The return value of `execute`, or the value assigned to this property."""
        return self._run.result

    @result.setter
    def result(self, value: Any) -> None:
        self._run.result = value

    @cached_property
    def _values(self) -> dict[object, Any]:
        return {}

    def put(self, key: object, value: Any) -> None:
        """Attach a value for this run's listeners and middleware. It is not stored."""
        self._values[key] = value

    def get(self, key: object, default: Any = None) -> Any:
        """Return the value that `put` attached under `key`, or `default`."""
        return self._values.get(key, default)

    def checkpoint(self) -> Any:
        """Store a stateful job's data map now, so that a recovery after a crash starts from it.

        An async job awaits the result. Raises SchedulerError if this worker no longer owns the run.
        """
        return self._services.write_checkpoint(self._run)

    def progress(self, done: float | None = None, total: float | None = None, message: str = "") -> None:
        """Report progress as `done` of `total`, or as the fraction `done`. It does not wait for Redis."""
        if not all(value is None or isinstance(value, int | float) for value in (done, total)):
            raise InvalidValueError("progress takes numbers, and text as message=: progress(3, 10, 'pages').")
        fraction = None if done is None else min(1.0, max(0.0, done / (total or 1)))
        message = str(message)[:_MAX_PROGRESS_MESSAGE_LENGTH].encode(errors="replace").decode()
        self._services.report_progress(self._run, fraction, message)


CURRENT_CONTEXT: ContextVar[JobExecutionContext | None] = ContextVar("redquartz_context", default=None)


def current_context() -> JobExecutionContext | None:
    """Return the context of the run that is executing the calling code, or None outside a run."""
    return CURRENT_CONTEXT.get()


def capture_log_record(record: LogRecord) -> None:
    """Add `record` to the log of the run that is executing the calling code, if there is one."""
    if (context := CURRENT_CONTEXT.get()) is not None:
        context._services.capture_log(context._run, record)
