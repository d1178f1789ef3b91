"""Constants of the stored format. `lua_constants` passes them to the scripts."""

from enum import StrEnum

FORMAT_VERSION = 2
GROUP = "workers"

GENERATION_ID_LENGTH = 12
DIGEST_LENGTH = 12
DATA_MAP_VERSION_LENGTH = 9
DEFAULT_PRIORITY = 5
ISOLATION_CRASH_COUNT = 2
"""A run that has been in this many crashed processes gets a process of its own."""
MAX_CRASH_COUNT = 3

# Names contain no control characters, so these separators need no escaping.
LIST_SEPARATOR = "\x1f"
NAME_SEPARATOR = "\x1e"

# A value of `run_counts` packs three fields: unfinished runs, how many of those are waiting, and
# whether the trigger has ended. One HINCRBY then updates all of them.
ONE_UNFINISHED = 1
ONE_WAITING = 1 << 24
TRIGGER_ENDED = 1 << 48


class ClassFlag:
    """What a worker publishes about each job class that it has."""

    STATEFUL = "s"
    EXCLUSIVE = "x"
    ASYNC = "a"


class WorkerField:
    """Prefixes of fields in a worker's hash."""

    CLASS = "class:"
    STREAM = "stream:"
    TASK = "task:"


class HandleState:
    """The first character of a value of `handles`."""

    UNFINISHED = "u"
    FINISHED = "f"


class PausedGroup:
    """Members of `paused`, or their prefixes."""

    ALL = "all"
    JOBS = "jobs:"
    TRIGGERS = "triggers:"


class RetentionCategory(StrEnum):
    """In the order of eviction."""

    RESULTS = "results"
    HISTORY = "history"
    HANDLES = "handles"
    LOGS = "logs"
    FAILURES = "failures"
    DEAD = "dead"


DEFAULT_RETENTION_BYTES = 256 << 20
WORKFLOW_FIELD_OVERHEAD_BYTES = 90
HANDLE_OVERHEAD_BYTES = 150
HISTORY_LINE_OVERHEAD_BYTES = 6
HISTORY_KEY_OVERHEAD_BYTES = 400
"""The list's own size, and the job's entries in `last` and `deleted_jobs`."""
