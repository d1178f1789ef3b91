"""Background work that any node or worker does: retention, compaction and recovery of lost workers."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable

from redquartz_common.safe_logging import get_logger
from redquartz_common.store import compaction, retention
from redquartz_common.store.retention import EvictionStatus
from redquartz_common.store.sampler import MetricsSampler
from redquartz_common.store.server_config import read_info_fields
from redquartz_common.store.session import Session
from redquartz_common.store.workers import reclaim_runs

log = get_logger("redquartz.maintenance")

_TIME_SLICE_S = 0.02
# This many calls can evict what one commit adds, so they are made even if the process is short of CPU time.
_MIN_EVICTION_CALLS = 4
_LIMITED_SERVER_INTERVAL_S = 1.0
_UNLIMITED_SERVER_INTERVAL_S = 10.0


def _log_dropped_dead_runs(jobs: list[str]) -> None:
    for job, count in Counter(jobs).items():
        log.error(
            "Dropped the oldest %d dead run(s) of %s to stay within the retention limit. Retry or delete "
            "dead runs, or give Redis more memory.",
            count,
            job,
            extra={"event": "dead_runs_dropped", "job": job, "count": count},
        )


class Maintenance:
    """Each method works for about 20 ms at most. Any number of processes may call them at once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._next_periodic_time = 0.0
        self._sampler = MetricsSampler(session)

    def _shrink_histories(self) -> bool:
        """Compact samples of histories harder, until one is halved. Returns whether that freed anything."""
        has_freed_bytes = False
        for level in compaction.SHRINK_LEVELS:
            sizes = compaction.compact_histories(self._session, level)
            if sizes and sizes.new_bytes < sizes.old_bytes:
                has_freed_bytes = True
                if 2 * sizes.new_bytes <= sizes.old_bytes:
                    break
        return has_freed_bytes

    def run_requested(self, max_bytes: int | None = None) -> bool:
        """Evict records that are over the limit, and compact long histories. Returns whether that is done."""
        deadline, can_shrink_history = time.monotonic() + _TIME_SLICE_S, True
        for call_count in itertools.count(1):
            reply = retention.evict_records(
                self._session, max_bytes=max_bytes, can_shrink_history=can_shrink_history
            )
            _log_dropped_dead_runs(reply.dropped_dead_run_jobs)
            if reply.status is EvictionStatus.DONE:
                break
            if reply.status is EvictionStatus.SHRINK_HISTORY:
                can_shrink_history = self._shrink_histories()
            elif call_count < _MIN_EVICTION_CALLS:
                continue
            if can_shrink_history and time.monotonic() > deadline:
                return False
        while compaction.compact_histories(self._session, compaction.NORMAL) is not None:
            if time.monotonic() > deadline:
                return False
        return True

    def run_periodic(self, *, is_urgent: bool = False) -> None:
        """Fit the retention limit to Redis's memory and enforce it, if that is due or `is_urgent`."""
        self._sampler.record_sample_if_due()
        now = time.monotonic()
        if now < self._next_periodic_time and not is_urgent:
            return
        self._next_periodic_time = now + _LIMITED_SERVER_INTERVAL_S
        self._session.call("repair_permits")
        info = read_info_fields(self._session)
        has_memory_limit = int(info.get("maxmemory", 0)) > 0
        retained_bytes = (
            sum(retention.get_retention_status(self._session).used_bytes.values()) if has_memory_limit else 0
        )
        max_bytes = retention.compute_retention_limit(info, retained_bytes) if "maxmemory" in info else None
        if not self.run_requested(max_bytes):
            self._next_periodic_time = now
        elif not has_memory_limit:
            self._next_periodic_time = now + _UNLIMITED_SERVER_INTERVAL_S

    def reclaim_expired_workers(self, workers: Iterable[str]) -> bool:
        """Recover the runs of workers whose leases have expired. Returns whether that is done."""
        deadline = time.monotonic() + _TIME_SLICE_S
        for worker in workers:
            while not (
                reply := reclaim_runs(
                    self._session, worker, crash_reason="its worker was lost", only_if_expired=True
                )
            ).is_complete:
                if time.monotonic() > deadline:
                    return False
            if reply.was_registered:
                log.warning(
                    "Worker %s was lost; its runs are recovered.", worker, extra={"event": "worker_lost"}
                )
        return True
