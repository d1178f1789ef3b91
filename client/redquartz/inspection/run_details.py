"""Finds one run by its id, with its attempts and its data."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from redquartz.inspection.jobs import JobReader
from redquartz.inspection.run_summary import RunSummary
from redquartz_common import serialization
from redquartz_common.errors import CorruptRecordError, InvalidValueError
from redquartz_common.model.runs import Origin, Outcome, RunFilter, RunRecord
from redquartz_common.store.facade import Store
from redquartz_common.store.open_runs import UnfinishedRun
from redquartz_common.store.schema.history_entry import DeadRun
from redquartz_common.store.schema.run_record import RunId, StoredRun
from redquartz_common.timing import from_ms
from redquartz_common.timing.instants import FIRST_MS, LAST_MS
from redquartz_common.validation import check_name

EXAMPLE_RUN_ID = "reports.daily#1@1893488400000"
_RECENT_RESULT_COUNT = 2000
_MAX_SCANNED_ENTRIES = 2100
"""Bounds a search that is not exhaustive. It covers every queued run that the dashboard lists."""
_RETRY_SEARCH_DEPTH = 200


@dataclass(frozen=True, slots=True)
class RunDetails:
    attempts: list[RunSummary]
    """At least one, newest first."""
    is_dead: bool
    data: dict[str, Any] | None
    """The unmasked merged data map. It is retained while the run, or its retry, is unfinished or dead."""
    retry_run_id: str | None = None
    """The unfinished or dead run that replaced this one when it was retried."""

    @property
    def latest_attempt(self) -> RunSummary:
        return self.attempts[0]


def parse_run_id(run_id: str) -> RunId:
    """Parse `run_id`. Raises InvalidValueError if it is malformed."""
    parsed_id = RunId.parse(run_id)
    if parsed_id is None or not FIRST_MS <= parsed_id.scheduled_ms <= LAST_MS:
        raise InvalidValueError(
            f"{run_id!r:.80} is not a run id such as {EXAMPLE_RUN_ID!r}. See `redquartz run list`."
        )
    check_name(parsed_id.trigger, "run's trigger")
    return parsed_id


def _select_attempts(records: Iterable[RunRecord], run_id: str) -> Iterator[RunRecord]:
    """Select the records of `run_id` from `records`, which are newest first, down to its first attempt."""
    for record in records:
        if record.run_id == run_id:
            yield record
            if record.attempt == 1:
                return


def _merge_attempts(attempts: Iterable[RunSummary]) -> list[RunSummary]:
    """Return the first of `attempts` with each attempt number, the latest attempt first."""
    by_number: dict[int, RunSummary] = {}
    for attempt in attempts:
        by_number.setdefault(attempt.attempt, attempt)
    return [by_number[number] for number in sorted(by_number, reverse=True)]


class RunFinder:
    def __init__(self, store: Store) -> None:
        self._store = store

    def is_unfinished(self, run_id: str) -> bool:
        # A run that moves between a stream and a wait list during one lookup can be missed.
        return any(self._store.open_runs.find_run(run_id) for _ in range(2))

    def find_details(
        self, run_id: str, job: str | None = None, *, is_exhaustive: bool = True
    ) -> RunDetails | None:
        """Return what is retained of a run, or None. Raises InvalidValueError if `run_id` is malformed.

        `job` is needed only for a manual run that has only a history entry. Unless
        `is_exhaustive`, only the latest results are searched for a run that no index or history has.
        """
        parsed_id = parse_run_id(run_id)
        # An unfinished run is read first, so that it is not missed if it finishes meanwhile.
        max_entries = sys.maxsize if is_exhaustive else _MAX_SCANNED_ENTRIES
        open_run = self._store.open_runs.find_run(run_id, max_entries=max_entries)
        dead_run = self._store.dead_letters.find(run_id)
        handle_result = self._store.handles.get_status(run_id).result
        records = [source.record for source in (dead_run, handle_result) if source]
        open_attempts = [RunSummary.from_unfinished(open_run)] if open_run else []
        known_attempts = [*map(RunSummary.from_record, records), *open_attempts]
        job = next((run.job for run in known_attempts), job) or self._infer_job_key(parsed_id)

        if not known_attempts:
            records += self._search_results(parsed_id, job, is_exhaustive)
            job = str(records[0].job_key) if records else job
        if 1 not in (run.attempt for run in (*map(RunSummary.from_record, records), *open_attempts)):
            records += self._search_earlier_attempts(run_id, job, max_entries)
        # The most detailed source comes first and wins.
        attempts = _merge_attempts([*map(RunSummary.from_record, records), *open_attempts])
        if not attempts:
            return None
        if snapshot := dead_run or open_run:
            return RunDetails(attempts, dead_run is not None, self._read_data(snapshot))
        return self._build_finished_details(
            parsed_id, attempts, handle_result.data if handle_result else None
        )

    def _search_earlier_attempts(self, run_id: str, job: str | None, max_entries: int) -> list[RunRecord]:
        """Return the records of `run_id` among the latest `max_entries` failures and in the job's history."""
        failures = islice(self._store.history.scan_failures(RunFilter(job=job)), max_entries)
        history_records = self._search_history(job, parse_run_id(run_id)) if job else []
        return [*_select_attempts(failures, run_id), *history_records]

    def _build_finished_details(
        self, parsed_id: RunId, sorted_attempts: list[RunSummary], retained_data: bytes | None
    ) -> RunDetails:
        """Build the details of a run that has no snapshot, with the data of its retry if there is one."""
        if retry := self._find_retry(parsed_id, sorted_attempts[0]):
            retry_run_id = retry.record.run_id if isinstance(retry, DeadRun) else retry.summary.run_id
            return RunDetails(sorted_attempts, False, self._read_data(retry), retry_run_id)
        return RunDetails(sorted_attempts, False, dict(serialization.decode_map(retained_data)) or None)

    def _find_retry(self, run_id: RunId, last_attempt: RunSummary) -> DeadRun | UnfinishedRun | None:
        """Search for the run that `retry_dead_run` made of `run_id`. Its id is `run_id` with a suffix."""
        if run_id.suffix is not None or last_attempt.state in (Outcome.SUCCEEDED, Outcome.SKIPPED):
            return None
        job, prefix, open_runs = last_attempt.job, f"{run_id}~", self._store.open_runs
        # A backfill of the same time also has a run id suffix, but its own data.
        for open_run in chain(
            open_runs.scan_streams(job, max_entries=_RETRY_SEARCH_DEPTH),
            islice(open_runs.scan_deferred(job, max_delayed=0), _RETRY_SEARCH_DEPTH),
            open_runs.scan_running(job),
        ):
            if open_run.summary.run_id.startswith(prefix) and open_run.stored.origin is not Origin.BACKFILL:
                return open_run
        for dead_run in islice(self._store.dead_letters.scan(RunFilter(job=job)), _RETRY_SEARCH_DEPTH):
            if dead_run.record.run_id.startswith(prefix) and dead_run.origin is not Origin.BACKFILL:
                return dead_run
        return None

    def _read_data(self, run: DeadRun | UnfinishedRun) -> dict[str, Any] | None:
        try:
            return run.merge_data() if isinstance(run, DeadRun) else self._merge_current_data(run.stored)
        except CorruptRecordError:
            return None

    def _infer_job_key(self, run_id: RunId) -> str | None:
        record = self._store.catalog.get_trigger_statuses([run_id.trigger])[0].record
        return record.job.decode() if record else run_id.trigger.rpartition("#")[0] or None

    def _search_results(self, run_id: RunId, job: str | None, is_exhaustive: bool) -> Iterator[RunRecord]:
        """Find the run's latest record in the results stream, which is the only one that has its result."""
        history = self._store.history
        records = islice(history.scan_results(), _RECENT_RESULT_COUNT)
        matches = list(islice(_select_attempts(records, str(run_id)), 1))
        if not matches and is_exhaustive:
            records_since = history.scan_results(RunFilter(job=job, since=from_ms(run_id.scheduled_ms)))
            return islice(_select_attempts(records_since, str(run_id)), 1)
        return iter(matches)

    def _search_history(self, job: str, run_id: RunId) -> Iterator[RunRecord]:
        for record in self._store.history.get_history(job):
            # A compacted success is part of a range whose id is that of its first run.
            is_compacted_success = (
                record.outcome is Outcome.SUCCEEDED
                and record.until is not None
                and run_id.origin is Origin.TRIGGER
                and record.trigger_key == run_id.trigger
                and record.covers(from_ms(run_id.scheduled_ms))
            )
            if record.run_id == str(run_id) or is_compacted_success:
                yield record

    def _merge_current_data(self, run: StoredRun) -> dict[str, Any]:
        """Return the data that an unfinished run would start with now."""
        current_maps = JobReader(self._store).get_data_maps(run.job, [run.trigger])
        job_data = current_maps.job if run.job_data is None else serialization.decode_map(run.job_data)
        own_data = (
            current_maps.triggers.get(run.trigger)
            if run.data is None
            else self._store.workflows.decode_run_data(run)
        )
        return {**(job_data or {}), **(own_data or {})}
