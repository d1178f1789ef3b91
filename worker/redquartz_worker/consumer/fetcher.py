"""The commit-and-fetch protocol of a consumer, which tolerates lost replies, lost leases and lost writes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from redquartz_common.process_info import describe_process
from redquartz_common.store import workers
from redquartz_common.store.session import Session
from redquartz_common.store.task_jobs import encode_task_records
from redquartz_worker.consumer.reports import build_report
from redquartz_worker.execution.run import Run
from redquartz_worker.job_handlers import JobHandlerRegistry
from redquartz_worker.settings import WorkerSettings

log = logging.getLogger("redquartz.worker")

_POLL_INTERVAL_S = 0.9


class FetchResult(NamedTuple):
    runs: list[Run]
    conflicting_runs: list[Run]
    """The runs that must be committed again, because their job's data map has changed."""
    has_more: bool
    next_timer_ms: int | None
    needs_maintenance: bool


def _mark_conflicting_runs(runs: Sequence[Run], stored_maps: Mapping[str, bytes]) -> list[Run]:
    """Give each run that has an entry in `stored_maps` that map, and return those runs."""
    conflicting_runs = [run for run in runs if run.entry_ref in stored_maps]
    for run in conflicting_runs:
        run.conflicting_map = stored_maps[run.entry_ref]
    return conflicting_runs


class Fetcher:
    def __init__(
        self,
        session: Session,
        worker_id: str,
        supervisor_id: str,
        settings: WorkerSettings,
        registry: JobHandlerRegistry,
    ) -> None:
        self.worker_id = worker_id
        self._session = session
        self._supervisor_id = supervisor_id
        self._settings = settings
        self._registry = registry
        self._sequence_number = self._acknowledged_number = 0
        self._ownership_certain_since = 0.0
        """Runs that were fetched before this time may have been reclaimed."""
        self._started_ms = 0
        self._next_poll_at = 0.0
        self.selection = workers.QueueSelection(session, settings.queues)
        self.needs_registration = True
        self.needs_reconciliation = False
        """Whether a reply was lost, so that Redis may have assigned runs that the consumer never received."""
        self.is_stopping = False
        self.limit_rules: dict[str, str] = {}
        """The limit definitions that the next successful registration stores."""

    def register_worker(self) -> None:
        """Acquire the lease, and publish the queues and job classes."""
        settings, session = self._settings, self._session
        self.needs_registration = False
        try:
            self._started_ms = self._started_ms or session.get_time_ms()
            self._registry.refresh()
            workers.register_worker(
                session,
                self.worker_id,
                supervisor=self._supervisor_id,
                lease_ms=settings.lease_ms,
                selection=self.selection,
                classes=self._registry.class_flags,
                limit_rules=self.limit_rules,
                task_records=encode_task_records(self._registry.list_tasks()),
                info={
                    **describe_process(session.to_redis_ms(monotonic())),
                    "started": self._started_ms,
                    "queues": settings.queues,
                    "concurrency": settings.concurrency,
                    **({"stopping": True} if self.is_stopping else {}),
                },
            )
        except BaseException:
            self.needs_registration = True
            raise
        self.limit_rules = {}

    def commit_and_fetch(
        self,
        finished_runs: Sequence[Run],
        in_flight_runs: Iterable[Run],
        fetch_count: int,
        *,
        async_only: bool = False,
    ) -> FetchResult | None:
        """Commit `finished_runs` and fetch up to `fetch_count` runs.

        Return None, with nothing committed, if the lease was lost. The next call registers again.
        """
        if self.needs_registration:
            self.register_worker()
        now, certain_since = monotonic(), self._ownership_certain_since
        self._sequence_number += 1
        request = workers.FetchRequest(
            worker=self.worker_id,
            sequence_number=self._sequence_number,
            acknowledged_number=self._acknowledged_number,
            selection=self.selection,
            fetch_count=fetch_count,
            skip_ownership_check=not certain_since
            or all(run.fetched_at > certain_since for run in finished_runs),
            in_flight_refs=[run.entry_ref for run in in_flight_runs] if self.needs_reconciliation else None,
            is_async_only=async_only,
            has_strict_order=self._settings.strict_order,
            is_poll=now >= self._next_poll_at,
        )
        self.needs_reconciliation = True
        try:
            reports = [run.report or build_report(run) for run in finished_runs]
            reply = workers.commit_and_fetch(self._session, reports, request)
        except workers.WritesLostError:
            return self.commit_and_fetch(finished_runs, in_flight_runs, fetch_count, async_only=async_only)
        except workers.LeaseLostError:
            self.needs_registration = True
            log.warning(
                "Worker %s lost its lease, and registers again.",
                self.worker_id,
                extra={"event": "lease_lost"},
            )
            return None
        self.needs_reconciliation, self._acknowledged_number = False, self._sequence_number
        if request.in_flight_refs is not None:
            self._ownership_certain_since = monotonic()
        if request.is_poll and fetch_count:
            self._next_poll_at = now + _POLL_INTERVAL_S
        conflicting_runs = (
            _mark_conflicting_runs(finished_runs, dict(reply.conflicts)) if reply.conflicts else []
        )
        runs = [Run(fetched, now) for fetched in reply.runs]
        return FetchResult(
            runs, conflicting_runs, reply.has_more, reply.next_timer_ms, reply.needs_maintenance
        )
