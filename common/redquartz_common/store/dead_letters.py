"""Reads, retries and deletes dead runs."""

import re
from collections.abc import Iterable, Iterator, Sequence

from redquartz_common.errors import InvalidValueError
from redquartz_common.iterables import batched
from redquartz_common.model.runs import RunFilter
from redquartz_common.store.history import scan_outcomes
from redquartz_common.store.paging import scan_stream
from redquartz_common.store.schema.history_entry import DeadRun
from redquartz_common.store.schema.job_record import get_job_template
from redquartz_common.store.schema.run_record import StoredRun, create_run_id_suffix
from redquartz_common.store.session import Session
from redquartz_common.timing import to_ms

_ENTRY_ID = re.compile(r"[0-9]{1,19}-[0-9]{1,19}")


def _build_retry(dead_run: DeadRun, is_job_stored: bool) -> StoredRun:
    record = dead_run.record
    if not dead_run.options:
        raise InvalidValueError(
            f"The dead run {record.run_id} cannot be retried, because it has no job definition. Delete it."
        )
    uses_current_map = is_job_stored and get_job_template(dead_run.options).stateful
    return StoredRun(
        job=str(record.job_key),
        trigger=str(record.trigger_key),
        scheduled_ms=to_ms(record.scheduled_time),
        origin=dead_run.origin,
        run_id_suffix=create_run_id_suffix(),
        data=dead_run.data or None,
        options=dead_run.options,
        job_data=None if uses_current_map else dead_run.job_data,
        parent=dead_run.parent,
        priority=dead_run.priority,
        unique=dead_run.unique,
        workflow=dead_run.workflow,
        is_catch_up=True,
        has_handle=True,
    )


class DeadLetterStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys = session.keys

    def scan(self, run_filter: RunFilter | None = None, before: str | None = None) -> Iterator[DeadRun]:
        """Yield the matching dead runs, newest first. To resume, pass a record's `position` as `before`."""
        run_filter = run_filter or RunFilter()
        entries = scan_outcomes(self._session, self._keys.dead, self._keys.dead_index, run_filter, before)
        dead_runs = (DeadRun.parse(*entry) for entry in entries)
        return (dead_run for dead_run in dead_runs if run_filter.matches(dead_run.record))

    def find(self, identifier: str) -> DeadRun | None:
        """Look up a dead run by its run id or its `position`."""
        if not identifier.isprintable():
            return None
        (entry_id,) = self._session.read(("HGET", self._keys.dead_ids, identifier))
        if entry_id is None and not _ENTRY_ID.fullmatch(identifier):
            return None
        entries = scan_stream(self._session, self._keys.dead, entry_id or identifier, entry_id or identifier)
        return next((DeadRun.parse(*entry) for entry in entries), None)

    def count_by_job(self, limit: int) -> dict[str, int]:
        """Return the number of dead runs of the `limit` jobs that have the most."""
        (values,) = self._session.read(("ZREVRANGE", self._keys.dead_counts, 0, limit - 1, "WITHSCORES"))
        return {job.decode(): int(count) for job, count in zip(values[::2], values[1::2], strict=True)}

    def retry(self, dead_runs: Sequence[DeadRun]) -> list[str | None]:
        """Replace each dead run with a new run. Returns its id, or None if the dead run no longer existed."""
        run_ids: list[str | None] = []
        for batch in batched(dead_runs, 20):
            (job_records,) = self._session.read(
                ("HMGET", self._keys.jobs, *(str(run.record.job_key) for run in batch))
            )
            runs = [
                _build_retry(dead_run, record is not None)
                for dead_run, record in zip(batch, job_records, strict=True)
            ]
            retries = [
                (dead_run.record.position, run.to_fields()) for dead_run, run in zip(batch, runs, strict=True)
            ]
            results = self._session.call("retry_dead_runs", retries=retries)
            run_ids += [
                run.run_id if was_retried else None for run, was_retried in zip(runs, results, strict=True)
            ]
        return run_ids

    def delete(self, positions: Iterable[str]) -> int:
        """Returns how many of the dead runs existed."""
        return sum(
            self._session.call("delete_dead_runs", entry_ids=batch) for batch in batched(positions, 50)
        )
