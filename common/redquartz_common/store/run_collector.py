"""Collects every unfinished run for an export, although runs move while they are read.

The deferred runs are read first, and then the streams. That finds each run that stays in place or is
delivered. Every other move is copied to a journal by the script that makes it (lua/lib/run_journals.lua).
"""

import os
import time
from collections.abc import Iterator
from itertools import chain

from redquartz_common.errors import RedisRefusedError
from redquartz_common.iterables import batched
from redquartz_common.model.runs import Origin
from redquartz_common.store.connection.client import ReplyError
from redquartz_common.store.open_runs import OpenRunReader, UnfinishedRun
from redquartz_common.store.paging import scan_stream
from redquartz_common.store.queues import QueueStore
from redquartz_common.store.session import Session

JOURNAL_TTL_S = 120
_RENEWAL_INTERVAL_S = 5
_PASS_COUNT_WITHOUT_JOURNAL = 3


class RunCollector:
    """`runs` has the first state in which each run was seen, by run id."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._reader = OpenRunReader(session)
        self._journal_key = session.keys.run_journal + os.urandom(8).hex()
        self._last_ids: dict[str, bytes] = {}
        self.runs: dict[str, UnfinishedRun] = {}
        self.has_journal_expired = False
        try:
            self._has_journal = self._update_journal("open")
        except (RedisRefusedError, ReplyError):  # A read-only user cannot have a journal.
            self._has_journal = False

    def _update_journal(self, action: str) -> bool:
        self._renewed_at = time.monotonic()
        min_id = self._last_ids.get(self._journal_key, b"0")
        return bool(
            self._session.call(
                "update_run_journal", key=self._journal_key, action=action, ttl_s=JOURNAL_TTL_S, min_id=min_id
            )
        )

    def renew_journal(self) -> None:
        """Must be called more often than JOURNAL_TTL_S. It makes a request only every few seconds."""
        if self._has_journal and time.monotonic() - self._renewed_at >= _RENEWAL_INTERVAL_S:
            self.has_journal_expired |= not self._update_journal("renew")

    def close(self) -> None:
        self.renew_journal()  # Detects an expiry since the last renewal.
        if self._has_journal:
            self._has_journal = False
            self._update_journal("close")

    def _scan_new_entries(self, stream_key: str) -> Iterator[tuple[bytes, dict[bytes, bytes]]]:
        for last_id, _ in self._session.read_page("XREVRANGE", stream_key, "+", "-", "COUNT", 1):
            if last_id != (previous_id := self._last_ids.get(stream_key, b"0")):
                yield from scan_stream(self._session, stream_key, b"(" + previous_id, last_id)
                self._last_ids[stream_key] = last_id

    def _scan_additions(self) -> Iterator[UnfinishedRun]:
        """Yield the runs in the entries that the streams and the journal have got since the last call."""
        for names in batched(QueueStore(self._session).list_names(), 100):
            stream_keys = [key for name in names for key in self._session.keys.list_streams(name)]
            lengths = self._session.read(*(("XLEN", key) for key in stream_keys))
            for stream_key in (key for key, length in zip(stream_keys, lengths, strict=True) if length):
                yield from self._reader.describe_entries(stream_key, self._scan_new_entries(stream_key))
        if self._has_journal:
            for entries in batched(self._scan_new_entries(self._journal_key), 100):
                yield from self._reader.describe_journal_entries([fields for _, fields in entries])

    def _add_run(self, run: UnfinishedRun) -> bool:
        self.renew_journal()
        return self.runs.setdefault(run.summary.run_id, run) is run

    def collect_all(self) -> None:
        """Add each run that is unfinished from before this call until after it."""
        for _ in range(1 if self._has_journal else _PASS_COUNT_WITHOUT_JOURNAL):
            previous_count = len(self.runs)
            # The second scan of the additions finds what was enqueued by runs that finished unseen.
            for run in chain(
                self._reader.scan_deferred_hash(), self._scan_additions(), self._scan_additions()
            ):
                self._add_run(run)
            if len(self.runs) == previous_count:
                break
        self.runs.update((run.summary.run_id, run) for run in self._reader.scan_running())

    def collect_successors(self) -> list[UnfinishedRun]:
        """Add and return the runs that have since been fired, started as follow-ups, or retried."""
        return [
            run
            for run in self._scan_additions()
            if (run.stored.origin in (Origin.TRIGGER, Origin.FOLLOW_UP) or run.stored.run_id_suffix)
            and self._add_run(run)
        ]
