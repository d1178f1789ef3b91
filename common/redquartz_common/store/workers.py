"""The calls of workers and supervisors. Each makes one attempt, and is safe to repeat."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgpack

from redquartz_common.errors import SchedulerError
from redquartz_common.model.job_code import JobClassFlags
from redquartz_common.model.queue_selectors import WILDCARD
from redquartz_common.store import fast_paths
from redquartz_common.store.reports import DataMapUpdate, FetchedRun, OutcomeReport, Report, SuccessReport
from redquartz_common.store.schema.constants import ClassFlag
from redquartz_common.store.session import Session

_make_fetched_run = partial(tuple.__new__, FetchedRun)


class LeaseLostError(SchedulerError):
    """The worker's runs were reclaimed. Nothing was committed, and it must register again."""


class WritesLostError(SchedulerError):
    """Redis has lost requests that it acknowledged. Repeat the request with `in_flight_refs`."""


class QueueSelection:
    """The queues that a worker reads, by name or by pattern, in order."""

    def __init__(self, session: Session, selectors: Sequence[str]) -> None:
        self.exact_names = [selector for selector in selectors if WILDCARD not in selector]
        self.patterns = [_build_lua_pattern(selector) for selector in selectors]
        self.wildcard_patterns = [_build_lua_pattern(each) for each in selectors if WILDCARD in each]
        self.notification_keys = [
            session.keys.notifications + name for name in (*self.exact_names, *self.wildcard_patterns)
        ]


def _build_lua_pattern(name: str) -> str:
    return (
        "^" + ".*".join(re.sub(r"[\^$()%.\[\]+\-?]", r"%\g<0>", part) for part in name.split(WILDCARD)) + "$"
    )


@dataclass(slots=True, kw_only=True)
class FetchRequest:
    worker: str
    sequence_number: int
    """Higher for each request, so that one that arrives after its successor has no effect."""
    acknowledged_number: int
    """The sequence number of the last request that was answered."""
    selection: QueueSelection
    fetch_count: int
    skip_ownership_check: bool = False
    """True if the worker has held its lease since it fetched every reported run."""
    in_flight_refs: Sequence[str] | None = None
    """After a lost reply: the entry refs of all runs that the worker has. Any other is requeued."""
    is_async_only: bool = False
    has_strict_order: bool = False
    is_poll: bool = False
    """Also checks the named queues that are not marked as active. Set it about once a second."""


class MapConflict(NamedTuple):
    """A report that was not committed, because the job's data map had changed."""

    entry_ref: str
    stored_map: bytes


class FetchReply(NamedTuple):
    conflicts: list[MapConflict]
    runs: Iterator[FetchedRun]
    has_more: bool
    next_timer_ms: int | None
    """When a retry, a delayed call or a rate limit is due. The worker should fetch again then."""
    needs_maintenance: bool
    """The worker should call `Maintenance.run_requested` before its next commit."""


class StopRequest(NamedTuple):
    worker: str
    entry_ref: str
    reason: str


class RenewalReply(NamedTuple):
    stop_requests: list[StopRequest]
    expired_workers: list[str]
    """Pass these to `Maintenance.reclaim_expired_workers`."""


def _encode_reports(reports: Sequence[Report]) -> dict[str, list[Any]]:
    return {
        "successes": list(chain.from_iterable(each for each in reports if type(each) is SuccessReport)),
        "reports": [report.to_wire() for report in reports if type(report) is OutcomeReport],
    }


def register_worker(
    session: Session,
    worker: str,
    *,
    supervisor: str,
    lease_ms: int,
    selection: QueueSelection,
    classes: Mapping[str, JobClassFlags],
    info: Mapping[str, Any],
    limit_rules: Mapping[str, str] | None = None,
    task_records: Mapping[str, bytes] | None = None,
) -> None:
    """Grant `worker` a lease, and publish its metadata and the classes, tasks and limits of its code."""
    class_flags = {
        name: ClassFlag.STATEFUL * flags.stateful
        + ClassFlag.EXCLUSIVE * flags.exclusive
        + ClassFlag.ASYNC * flags.is_async
        for name, flags in classes.items()
    }
    session.run(
        "register_worker",
        {
            "worker": worker,
            "supervisor": supervisor,
            "lease_ms": lease_ms,
            "queues": selection.exact_names,
            "wildcard_patterns": selection.wildcard_patterns,
            "classes": class_flags,
            "info": msgpack.packb(info),
            "limit_rules": limit_rules or {},
            "task_records": task_records or {},
        },
    )


def commit_and_fetch(session: Session, reports: Sequence[Report], request: FetchRequest) -> FetchReply:
    """Commit `reports`, then fetch runs. Raises LeaseLostError or WritesLostError, with nothing done."""
    reply = session.run(
        "commit_and_fetch",
        {
            **_encode_reports(reports),
            "worker": request.worker,
            "sequence_number": request.sequence_number,
            "acknowledged_number": request.acknowledged_number,
            "skip_ownership_check": request.skip_ownership_check,
            "in_flight_refs": request.in_flight_refs,
            "patterns": request.selection.patterns,
            "polled_queues": request.selection.exact_names if request.is_poll else (),
            "fetch_count": request.fetch_count,
            "is_async_only": request.is_async_only,
            "has_strict_order": request.has_strict_order,
            "use_fast_paths": fast_paths.is_enabled,
        },
    )
    if reply == b"lease_lost":
        raise LeaseLostError(f"Worker {request.worker} has lost its lease.")
    if reply == b"writes_lost":
        raise WritesLostError(f"Redis has lost acknowledged requests of worker {request.worker}.")
    conflicts, values, has_more, next_timer_ms, needs_maintenance = reply
    rows = zip(*[iter(values)] * len(FetchedRun._fields), strict=True)
    return FetchReply(
        [MapConflict(entry_ref.decode(), stored_map) for entry_ref, stored_map in conflicts],
        map(_make_fetched_run, rows),
        bool(has_more),
        next_timer_ms,
        bool(needs_maintenance),
    )


def renew_leases(
    session: Session,
    workers: Iterable[str],
    *,
    lease_ms: int,
    interval_ms: int,
    selection: QueueSelection,
) -> RenewalReply:
    """Renew the leases of a supervisor's `workers`. The next call is expected within `interval_ms`."""
    stop_requests, expired_workers = session.run(
        "renew_leases",
        {
            "workers": list(workers),
            "lease_ms": lease_ms,
            "interval_ms": interval_ms,
            "wildcard_patterns": selection.wildcard_patterns,
        },
    )
    return RenewalReply(
        [StopRequest(*map(bytes.decode, request)) for request in stop_requests],
        list(map(bytes.decode, expired_workers)),
    )


class ReclaimReply(NamedTuple):
    is_complete: bool
    was_registered: bool


def reclaim_runs(
    session: Session,
    worker: str,
    *,
    crash_reason: str | None,
    reports: Sequence[Report] = (),
    only_if_expired: bool = False,
) -> ReclaimReply:
    """End the lease of `worker`, commit `reports`, and requeue some of its other runs.

    `crash_reason` says how the process died, if it was not asked to stop. Repeat until `is_complete`.
    """
    arguments = {"worker": worker, "crash_reason": crash_reason, "only_if_expired": only_if_expired}
    return ReclaimReply(*map(bool, session.run("reclaim_runs", arguments | _encode_reports(reports))))


def update_progress(
    session: Session, worker: str, entry_ref: str, fraction: float | None, message: str
) -> bool:
    """Store a run's progress, which is also its start marker. Returns whether `worker` still owns it."""
    progress = msgpack.packb([fraction, message])
    return bool(
        session.run("update_progress", {"worker": worker, "entry_ref": entry_ref, "progress": progress})
    )


def write_checkpoint(
    session: Session, worker: str, run: FetchedRun, update: DataMapUpdate
) -> MapConflict | None:
    """Write a running job's data map, unless it has changed. Raises LeaseLostError."""
    arguments = {"worker": worker, "entry_ref": run.entry_ref, "job": run.job, "map_update": update}
    reply = session.run("write_checkpoint", arguments)
    if reply == 0:
        raise LeaseLostError("The checkpoint was not stored: this worker lost its lease on the run.")
    return MapConflict(run.entry_ref, reply) if isinstance(reply, bytes) else None
