"""Reads definitions, unfinished runs and outcomes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import TypeVar, Unpack

from redquartz.api.run_conditions import RunConditions, build_run_filter
from redquartz.client import Service, TriggerRef, parse_matcher, to_trigger_key
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, Key, TriggerKey
from redquartz_common.model.job_code import TaskBase
from redquartz_common.model.job_detail import JobDetail, JobRef, to_job_key
from redquartz_common.model.matchers import Matcher
from redquartz_common.model.run_logs import RunLogRecord
from redquartz_common.model.runs import OpenRun, RunFilter, RunRecord, TriggerState
from redquartz_common.model.status import QueueInfo, RetentionStatus, SchedulerStatus
from redquartz_common.store.catalog import KeyType
from redquartz_common.store.retention import get_retention_status
from redquartz_common.store.run_logs import read_run_logs
from redquartz_common.store.schema.job_record import build_job_detail
from redquartz_common.store.schema.trigger_record import TriggerRecord
from redquartz_common.timing import Calendar, Trigger, from_ms, to_ms
from redquartz_common.validation import check_count, check_name

T = TypeVar("T")
_MAX_FAILURES_SEARCHED = 1000


def _apply_limit(items: Iterable[T], limit: int | None) -> Iterator[T]:
    return islice(items, None if limit is None else check_count(limit, "limit", 0))


def _merge_ranges(attempts: list[RunRecord], ranges: list[RunRecord]) -> list[RunRecord]:
    """Combine the `attempts` of a scheduled time with those of the covering `ranges` that describe it."""
    # A range of successes is exact. A skipped range also spans times that ran on their own.
    explained_triggers = {record.trigger_key for record in attempts}
    successes = [record for record in ranges if record.count]
    skips = [record for record in ranges if not record.count and record.trigger_key not in explained_triggers]
    return successes + attempts + skips


class Queries(Service):
    """Listings are in key order. For the next page, pass the last key of this one as `after`."""

    def _list_keys(
        self, key_type: KeyType, matcher: Matcher | str | None, limit: int | None, after: Key | str | None
    ) -> Iterator[str]:
        keys = self._store.catalog.list_keys(
            key_type,
            None if matcher is None else parse_matcher(matcher),
            None if after is None else str(after),
        )
        return _apply_limit(keys, limit)

    def _load_job_details(self, keys: Iterable[str]) -> list[JobDetail]:
        items = [(key, False, list[str]()) for key in keys]
        loaded = zip(items, self._store.catalog.load_jobs(items), strict=True)
        return [
            build_job_detail(item[0], stored.record, stored.map) for item, stored in loaded if stored.record
        ]

    def _load_triggers(self, keys: Iterable[str]) -> list[Trigger]:
        loaded = self._store.catalog.load_triggers(keys)
        return [
            TriggerRecord.parse(stored.record).to_trigger(key, stored.map) for key, stored in loaded.items()
        ]

    def get_job_detail(self, key: JobRef) -> JobDetail | None:
        """Return the job, with its data map as it is now."""
        return next(iter(self._load_job_details([str(to_job_key(key))])), None)

    def get_job_details(
        self,
        matcher: Matcher | str | None = None,
        *,
        limit: int | None = None,
        after: JobKey | str | None = None,
    ) -> list[JobDetail]:
        return self._load_job_details(self._list_keys("job", matcher, limit, after))

    def get_job_keys(
        self,
        matcher: Matcher | str | None = None,
        *,
        limit: int | None = None,
        after: JobKey | str | None = None,
    ) -> list[JobKey]:
        return list(map(JobKey.stored, self._list_keys("job", matcher, limit, after)))

    def get_trigger_keys(
        self,
        matcher: Matcher | str | None = None,
        *,
        limit: int | None = None,
        after: TriggerKey | str | None = None,
    ) -> list[TriggerKey]:
        return list(map(TriggerKey.stored, self._list_keys("trigger", matcher, limit, after)))

    def get_job_group_names(self) -> list[str]:
        return self._store.catalog.list_groups("job")

    def get_trigger_group_names(self) -> list[str]:
        return self._store.catalog.list_groups("trigger")

    def get_trigger(self, key: TriggerRef) -> Trigger | None:
        """Return the trigger, with its `next_fire_time` and `previous_fire_time`."""
        return next(iter(self._load_triggers([str(to_trigger_key(key))])), None)

    def get_triggers_of_job(self, key: JobRef) -> list[Trigger]:
        return self._load_triggers(
            trigger for _, trigger in self._store.catalog.list_triggers_of_jobs([str(to_job_key(key))])
        )

    def get_trigger_state(self, key: TriggerRef) -> TriggerState:
        return self._store.catalog.get_trigger_statuses([str(to_trigger_key(key))])[0].state

    def check_exists(self, key: JobRef | TriggerRef) -> bool:
        """Return whether `key` is stored. A string may be the key of a job or of a trigger."""
        catalog = self._store.catalog
        if isinstance(key, str):
            return catalog.check_exists("job", str(Key(key))) or catalog.check_exists(
                "trigger", str(Key(key))
            )
        if isinstance(key, JobDetail | JobKey | TaskBase):
            return catalog.check_exists("job", str(to_job_key(key)))
        return catalog.check_exists("trigger", str(to_trigger_key(key)))

    def get_calendar(self, name: str) -> Calendar | None:
        return self._store.catalog.get_calendar(check_name(name, "calendar's name"))

    def get_calendar_names(self) -> list[str]:
        return self._store.catalog.list_calendar_names()

    def get_metadata(self) -> SchedulerStatus:
        """Return the leader, nodes, workers, queues and counts of the namespace."""
        return self._store.cluster.get_status()

    def get_queues(self) -> list[QueueInfo]:
        return self._store.queues.list_queues()

    def get_retention_status(self) -> RetentionStatus:
        return get_retention_status(self._store.session)

    def get_currently_executing_jobs(self) -> list[OpenRun]:
        """Return the runs that workers own, across the cluster."""
        runs = [run.summary for run in self._store.open_runs.scan_running()]
        details = {job.key: job for job in self._load_job_details({str(run.job_key) for run in runs})}
        return [replace(run, job_detail=details.get(run.job_key)) for run in runs]

    def get_open_runs(self, job: JobRef | None = None, *, limit: int | None = None) -> list[OpenRun]:
        """Return the runs that have no outcome yet: running ones first, then deferred, then queued."""
        runs = self._store.open_runs.scan_all(None if job is None else str(to_job_key(job)))
        return [run.summary for run in _apply_limit(runs, limit)]

    def get_history(self, job: JobRef, *, limit: int | None = None) -> list[RunRecord]:
        """Return the outcomes of the job's runs, newest first. They outlive the job by up to a week."""
        return list(_apply_limit(self._store.history.get_history(str(to_job_key(job))), limit))

    def get_fates(self, job: JobRef, scheduled_time: datetime) -> list[RunRecord]:
        """Return the records of one scheduled time, newest first: each attempt, or a range that covers it."""
        instant = from_ms(to_ms(scheduled_time, "scheduled_time"))
        records = [record for record in self.get_history(job) if record.covers(instant)]
        attempts = [record for record in records if record.until is None]
        # A failure is kept in the failure index after it has left the history.
        known_attempts = {(record.run_id, record.attempt) for record in attempts}
        failures = self._store.history.scan_failures(RunFilter(job=str(to_job_key(job))))
        attempts += [
            failure
            for failure in islice(failures, _MAX_FAILURES_SEARCHED)
            if failure.covers(instant) and (failure.run_id, failure.attempt) not in known_attempts
        ]
        return _merge_ranges(attempts, [record for record in records if record.until is not None])

    def get_results(self, *, limit: int = 100) -> list[RunRecord]:
        """Return the latest outcomes in the whole cluster, newest first."""
        return list(_apply_limit(self._store.history.scan_results(), limit))

    def get_run_logs(self, run_id: str, *, after: int = 0) -> list[RunLogRecord]:
        """Return the retained log records of all attempts of a run, oldest first, also while it executes.

        With `after`, the `position` of a record, only later records are returned.
        """
        if not isinstance(run_id, str):
            raise InvalidValueError(f"Expected a run's id, such as handle.run_id, not {run_id!r:.80}.")
        return read_run_logs(self._store.session, run_id, after)

    def get_failures(
        self, *, limit: int | None = 100, **conditions: Unpack[RunConditions]
    ) -> list[RunRecord]:
        """Return the retained failed attempts that match `conditions`, newest first."""
        return list(_apply_limit(self._store.history.scan_failures(build_run_filter(conditions)), limit))

    def get_dead_runs(
        self, *, limit: int | None = 100, **conditions: Unpack[RunConditions]
    ) -> list[RunRecord]:
        """Return the runs whose last attempt failed and that match `conditions`, newest first."""
        return [
            run.record
            for run in _apply_limit(self._store.dead_letters.scan(build_run_filter(conditions)), limit)
        ]

    def follow_results(self, after: str | None = None) -> Iterator[RunRecord]:
        """Yield every outcome in the cluster from now on, or after a record's `position`, without end.

        Raises ResultsTrimmedError if outcomes were evicted before they were read.
        """
        history = self._store.history

        def yield_results(position: str) -> Iterator[RunRecord]:
            while True:
                for record in history.read_results_after(position, 1.0):
                    position = record.position
                    yield record

        return yield_results(after or history.get_end_position())
