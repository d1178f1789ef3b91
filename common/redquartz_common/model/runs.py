"""Outcomes of runs, and the states of runs and triggers."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.job_detail import JobDetail


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    VETOED = "vetoed"
    SKIPPED = "skipped"


class TriggerState(StrEnum):
    NONE = "none"
    NORMAL = "normal"
    PAUSED = "paused"
    BLOCKED = "blocked"
    COMPLETE = "complete"
    ERROR = "error"


class Origin(StrEnum):
    """What created a run."""

    TRIGGER = "trigger"
    MANUAL = "manual"
    BACKFILL = "backfill"
    FOLLOW_UP = "follow_up"
    TASK = "task"
    STEP = "step"


class RunState(StrEnum):
    """Why a run has no outcome yet."""

    QUEUED = "queued"
    RUNNING = "running"
    BLOCKED = "blocked"
    """It waits for another run of its job or unique key."""
    LIMITED = "limited"
    PAUSED = "paused"
    RETRY = "retry"
    DELAYED = "delayed"
    UNKNOWN_CLASS = "unknown"
    WORKFLOW = "workflow"
    """It has returned a workflow, and waits for the steps."""


class StopReason(StrEnum):
    """Why a user or the overlap policy stopped a run. A run that is stopped for these is not dead."""

    CANCELLED = "cancelled"
    FORCE_CANCELLED = "force cancelled"
    REPLACED = "replaced"


FAILURE_OUTCOMES = frozenset({Outcome.FAILED, Outcome.TIMED_OUT, Outcome.LOST})


@dataclass(frozen=True, slots=True)
class RunRecord:
    """The outcome of one attempt, or of a range of one trigger's times from `scheduled_time` to `until`."""

    job_key: JobKey
    trigger_key: TriggerKey
    run_id: str
    outcome: Outcome
    scheduled_time: datetime
    until: datetime | None = None
    count: int | None = None
    """The number of successes in a range."""
    interval: timedelta | None = None
    """The time between the successes in a range, if they are evenly spaced."""
    fire_time: datetime | None = None
    duration: timedelta | None = None
    attempt: int = 1
    worker: str = ""
    reason: str = ""
    """The error, or why the time was skipped: misfire, overlap, pause, queue_pause, calendar, deleted,
    replaced, cycle or dependency_failed."""
    retrying: bool = False
    """Another attempt follows, so this is not the final outcome."""
    traceback: str = ""
    result: Any = None
    """Only in records that are read from the results stream or a result handle."""
    position: str = ""
    """The record's entry id in the stream that it was read from."""
    origin: Origin = Origin.TRIGGER

    def covers(self, instant: datetime) -> bool:
        """Return whether this record gives the outcome of the scheduled time `instant`."""
        if not self.scheduled_time <= instant <= (self.until or self.scheduled_time):
            return False
        if self.outcome is not Outcome.SUCCEEDED:
            return True
        if self.interval is None:
            return instant in (self.scheduled_time, self.until)
        return not (instant - self.scheduled_time) % self.interval


@dataclass(frozen=True, slots=True)
class RunFilter:
    """Selects records. `since` and `until` are inclusive, and refer to when the outcome was recorded."""

    job: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    error: str | None = None
    """Text that the record's reason must contain, in any case."""
    outcome: Outcome | None = None

    def matches(self, record: RunRecord) -> bool:
        """Test every condition but the time range, which readers apply to entry ids."""
        return (
            self.job in (None, str(record.job_key))
            and self.outcome in (None, record.outcome)
            and (self.error is None or self.error.casefold() in record.reason.casefold())
        )


@dataclass(frozen=True, slots=True)
class ParentRun:
    """The run that started a follow-up run or a workflow step."""

    job_key: JobKey
    run_id: str
    scheduled_fire_time: datetime
    data: dict[str, Any]
    outcome: Outcome | None = None
    """None for a workflow step, whose parent has not finished."""
    result: Any = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class OpenRun:
    """A run that is enqueued and has no outcome yet."""

    job_key: JobKey
    trigger_key: TriggerKey
    run_id: str
    fire_instance_id: str
    scheduled_time: datetime
    queue: str
    state: RunState
    attempt: int
    recovering: bool
    address: str
    """Where the run is stored in Redis."""
    worker: str = ""
    since: datetime | None = None
    """When it was enqueued or fetched, or when its retry or delay is due."""
    progress: float | None = None
    progress_message: str = ""
    job_detail: JobDetail | None = None
    """Only from `get_currently_executing_jobs`."""
    origin: Origin = Origin.TRIGGER
    priority: int = 5
    fairness_key: str = ""
    """The value of the job's fairness key for this run."""
    limit: str = ""
    """In the state LIMITED: the name of the limit that the run waits for."""
    limit_key: str = ""
    workflow_id: str | None = None
