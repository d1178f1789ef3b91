"""Names of permits and wait lists, and the rules of limits.

A permit is a named semaphore with an optional start rate. A job lock and a unique key are permits
with a concurrency of 1. A limit has one permit for each value of its key.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.runs import RunState
from redquartz_common.store.schema.constants import LIST_SEPARATOR, NAME_SEPARATOR

_MAX_VALUE_LENGTH = 100
INHERITED = "-"


class BlockerType:
    """The first part of the name of a permit, or of anything else that blocks a wait list."""

    JOB = "job"
    UNIQUE = "unique"
    LIMIT = "limit"
    CLASS = "class"


class WaitState:
    READY = "ready"
    BLOCKED = "blocked"
    PAUSED = "paused"
    RETRY = "retry"
    WORKFLOW = "workflow"
    """A list in one of these two states only indexes a job's runs that wait for a timer or a workflow."""


class Blocker(NamedTuple):
    type: str
    name: str
    value: str = ""
    """A limit's key value, a unique key, or the queue of an unregistered class."""

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split(NAME_SEPARATOR))

    def __str__(self) -> str:
        return NAME_SEPARATOR.join(self)


class WaitListStatus(NamedTuple):
    """A value of `wait_list_states`."""

    state: str
    queue: str
    blocker: str

    @classmethod
    def parse(cls, stored: bytes) -> Self:
        return cls(*stored.decode().split("\t"))

    @property
    def run_state(self) -> RunState:
        if self.state == WaitState.BLOCKED:
            return _BLOCKED_STATES.get(Blocker.parse(self.blocker).type, RunState.BLOCKED)
        return RunState.QUEUED if self.state == WaitState.READY else RunState(self.state)


_BLOCKED_STATES = {BlockerType.LIMIT: RunState.LIMITED, BlockerType.CLASS: RunState.UNKNOWN_CLASS}


class LimitRule(NamedTuple):
    """A limit's definition or override. 0 is unlimited, and None keeps the value that is overridden."""

    concurrency: int | None = None
    interval_ms: float | None = None
    burst: int | None = None

    @classmethod
    def parse(cls, stored: bytes) -> Self:
        concurrency, interval, burst = (
            None if part == INHERITED else part for part in stored.decode().split()
        )
        return cls(
            None if concurrency is None else int(concurrency),
            None if interval is None else float(interval),
            None if burst is None else int(burst),
        )

    def pack(self) -> str:
        return " ".join(INHERITED if value is None else repr(value) for value in self)


class Routing(NamedTuple):
    """The fields of a run that depend on its data."""

    limits: str
    fairness: str | None


def encode_key_value(value: object) -> str:
    """Return `value` as short text without separators. Distinct texts stay distinct."""
    text = "" if value is None else str(value)
    if len(text) <= _MAX_VALUE_LENGTH and text.isprintable():
        return text
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
    return f"{text[:40]!a}#{digest}"


def get_fairness_key(wait_list_name: str) -> str:
    """Return the fairness key in the name of a wait list, or "" if its runs have none."""
    _job, _trigger, _priority, fairness_key, *_ = (*wait_list_name.split("\t"), "", "", "")
    return fairness_key


def get_job_lock(job: str) -> str:
    return str(Blocker(BlockerType.JOB, job))


def get_job_of_wait_list(name: bytes) -> str:
    return name.partition(b"\t")[0].decode()


def get_limit_permit(name: str, key_value: object = None) -> str:
    return str(Blocker(BlockerType.LIMIT, name, encode_key_value(key_value)))


def resolve_routing(job: JobDetail, data: Mapping[str, object]) -> Routing:
    """Return the permits and fairness key of a run of `job` with the merged data map `data`.

    Runs whose data lacks a key share the empty value.
    """
    permits = {
        get_limit_permit(limit.name, data.get(limit.key) if limit.key else None) for limit in job.limits
    }
    fairness = encode_key_value(data.get(job.fairness_key)) if job.fairness_key else None
    return Routing(LIST_SEPARATOR.join(sorted(permits)), fairness or None)


def encode_limit_rules(jobs: Iterable[JobDetail]) -> dict[str, str]:
    """Return the fields of `limits` that define the limits of `jobs`."""
    return {
        limit.name: LimitRule(limit.concurrency or 0, limit.interval_ms, limit.burst).pack()
        for job in jobs
        for limit in job.limits
    }
