"""The messages between a supervisor and its children. Children communicate only through the supervisor.

Times are readings of `time.monotonic()`, which all processes of a machine share.
"""

from typing import Any, NamedTuple, TypeAlias

from redquartz_common.store.reports import FetchedRun
from redquartz_worker.attempt import AttemptResult

# From the supervisor to a child.


class Start(NamedTuple):
    """The first message to every child."""

    settings: dict[str, Any]
    supervisor_id: str
    consumer_id: str | None
    """For an executor process, the worker id of the consumer that owns its runs."""
    collects_metrics: bool
    defines_limits: bool
    """Whether the worker is starting. A later replacement of a child may run older code than the cluster."""


class Drain(NamedTuple):
    """Start no more runs, and exit once the started runs are finished."""


class InterruptRun(NamedTuple):
    entry_ref: str
    reason: str


class InterruptAllRuns(NamedTuple):
    """The shutdown timeout has expired."""


class LeaseExpired(NamedTuple):
    """Other workers may own the runs by now. A consumer sends it to inform its executor processes."""


# From a child to the supervisor.


class Registering(NamedTuple):
    """Redis may know `worker_id` from now on."""

    worker_id: str


class Ready(NamedTuple):
    """The child has loaded its jobs and accepts runs."""


class Failed(NamedTuple):
    """The child exits because of a SchedulerError."""

    error_type: str
    error_message: str


class Exiting(NamedTuple):
    """The child has drained, so its exit is not a crash."""


class Draining(NamedTuple):
    """The child starts no more runs. A consumer repeats the message whenever a count changes."""

    busy_thread_count: int = 0
    healthy_run_count: int = 0
    """The number of runs that would be lost if the consumer were killed, apart from interrupted ones."""


class RunStarted(NamedTuple):
    """A run whose timeout the supervisor enforces, or a delegated run, is about to execute job code."""

    entry_ref: str
    log_fields: dict[str, Any]
    timeout_s: float | None
    started_at: float
    fire_time_ms: float


class RunEnded(NamedTuple):
    """A run that the supervisor tracks in a consumer is no longer executing."""

    entry_ref: str


class ChildHealth(NamedTuple):
    running_count: int = 0
    has_redis_error: bool = False
    stall_duration_s: float = 0.0
    """How long the main loop has made no progress although other threads could run."""
    dead_thread_name: str | None = None


class Heartbeat(NamedTuple):
    """Sent periodically. Its counts cover the time since the previous heartbeat."""

    health: ChildHealth
    redis_error_count: int
    run_counts: list[tuple[tuple[str, str], dict[str, Any]]]
    """The fields of a RunCounts for each pair of queue and job class."""


# Between a consumer and its executor processes.


class ExecuteRun(NamedTuple):
    """The consumer delegates a run to an executor process."""

    fetched: FetchedRun
    fetched_at: float
    clock_offset_ms: float
    """Redis's time at a monotonic time of 0."""
    needs_exclusive_process: bool
    ends_process: bool
    """Whether the process exits after this run."""


class RunFinished(NamedTuple):
    """A delegated run has returned."""

    entry_ref: str
    result: AttemptResult


class RunLogs(NamedTuple):
    """The log records that delegated runs have written since the last such message."""

    lines_by_run_id: list[tuple[str, bytes]]


class RunStuck(NamedTuple):
    """A delegated run has ignored its interrupt. It no longer counts against the consumer's concurrency."""

    entry_ref: str


class RunAborted(NamedTuple):
    """A delegated run has no result, because its process ended or was never started."""

    entry_ref: str
    start: RunStarted | None = None
    stop_reason: str | None = None
    crash_reason: str | None = None


Message: TypeAlias = (
    Start
    | Drain
    | InterruptRun
    | InterruptAllRuns
    | LeaseExpired
    | Registering
    | Ready
    | Failed
    | Exiting
    | Draining
    | RunStarted
    | RunEnded
    | Heartbeat
    | ExecuteRun
    | RunFinished
    | RunLogs
    | RunStuck
    | RunAborted
)
