"""Reads the runs that have no outcome yet."""

import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import msgpack

from redquartz_common.errors import CorruptRecordError
from redquartz_common.iterables import batched, convert_pairs_to_dict
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.runs import OpenRun, Origin, RunState
from redquartz_common.store.paging import scan_fields, scan_prefix, scan_sorted_set, scan_stream
from redquartz_common.store.queues import QueueStore
from redquartz_common.store.schema.constants import GROUP, ONE_WAITING, HandleState
from redquartz_common.store.schema.history_entry import get_entry_time
from redquartz_common.store.schema.job_record import get_job_options, get_job_template
from redquartz_common.store.schema.keys import get_queue_name
from redquartz_common.store.schema.permits import Blocker, WaitListStatus, WaitState
from redquartz_common.store.schema.run_record import RunId, StoredRun
from redquartz_common.store.session import Session
from redquartz_common.timing import from_ms

_PAGE_SIZE = 100


class UnfinishedRun(NamedTuple):
    """A run's public description, with its stored fields."""

    summary: OpenRun
    stored: StoredRun
    has_start_marker: bool = False


def _describe_run(
    run: StoredRun, queue: str, state: RunState, location: str, **details: Any
) -> UnfinishedRun:
    summary = OpenRun(
        job_key=JobKey.stored(run.job),
        trigger_key=TriggerKey.stored(run.trigger),
        run_id=run.run_id,
        fire_instance_id=run.fire_instance_id,
        scheduled_time=from_ms(run.scheduled_ms),
        queue=queue,
        state=state,
        attempt=run.attempt,
        recovering=run.is_recovering,
        address=location,
        origin=run.origin,
        priority=run.priority,
        fairness_key=run.fairness or "",
        workflow_id=run.workflow,
        **details,
    )
    return UnfinishedRun(summary, run)


def _parse_run(fields: Mapping[bytes, bytes], job: str | None) -> StoredRun | None:
    """Return the run in an entry, or None if it is unreadable or belongs to a job other than `job`."""
    if job is None or fields.get(b"job") == job.encode():
        with suppress(CorruptRecordError):
            return StoredRun.from_fields(fields)
    return None


def _get_queue(run: StoredRun, job_record: bytes | None) -> str:
    with suppress(CorruptRecordError):
        return get_job_template(run.options or get_job_options(job_record or b"")).queue
    return ""


def _describe_listed_run(
    run: StoredRun, member: str, status: WaitListStatus, release_ms: float
) -> UnfinishedRun:
    state = status.run_state
    since_ms = int(release_ms) if state is RunState.RETRY else (run.position or 0) // 1000
    details: dict[str, Any] = {"since": from_ms(since_ms) if since_ms else None}
    if state is RunState.RETRY and run.origin in (Origin.STEP, Origin.TASK) and not run.is_catch_up:
        # A delayed step, or a delayed call with its own options, shares the index of its task's retries.
        state = RunState.DELAYED
    if state is RunState.LIMITED:
        blocker = Blocker.parse(status.blocker)
        details |= {"limit": blocker.name, "limit_key": blocker.value}
    return _describe_run(run, status.queue, state, member, **details)


class OpenRunReader:
    """A run can move between a stream, a worker and the deferred set, so a scan can miss or repeat it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys = session.keys
        self._queues = QueueStore(session)

    def _list_queue_names(self, queue: str | None) -> list[str]:
        return self._queues.list_names() if queue is None else [queue]

    def _scan_pending(
        self, stream_key: str, job: str | None, start: bytes = b"-", end: bytes = b"+"
    ) -> Iterator[UnfinishedRun]:
        while pending := self._session.read(("XPENDING", stream_key, GROUP, start, end, _PAGE_SIZE))[0]:
            now_ms = self._session.get_time_ms()
            entry_ids = [entry_id for entry_id, *_ in pending]
            entry_refs = [f"{entry_id.decode()} {stream_key}" for entry_id in entry_ids]
            markers, *replies = self._session.read(
                ("HMGET", self._keys.progress, *entry_refs),
                *(("XRANGE", stream_key, entry_id, entry_id) for entry_id in entry_ids),
            )
            for (_, worker, idle_ms, _), entry_ref, marker, entries in zip(
                pending, entry_refs, markers, replies, strict=True
            ):
                for _, fields in entries:
                    if run := _parse_run(convert_pairs_to_dict(fields), job):
                        fraction, message = msgpack.unpackb(marker) if marker else (None, "")
                        yield _describe_run(
                            run,
                            get_queue_name(stream_key.encode()),
                            RunState.RUNNING,
                            entry_ref,
                            worker=worker.decode(),
                            since=from_ms(now_ms - idle_ms),
                            progress=fraction,
                            progress_message=message,
                        )._replace(has_start_marker=marker is not None)
            if len(pending) < _PAGE_SIZE:
                return
            start = b"(" + entry_ids[-1]

    def scan_running(self, job: str | None = None, *, queue: str | None = None) -> Iterator[UnfinishedRun]:
        """Yield the runs that workers own: those that are executing or about to start."""
        for names in batched(self._list_queue_names(queue), _PAGE_SIZE):
            stream_keys = [key for name in names for key in self._keys.list_streams(name)]
            for stream_key, length in zip(
                stream_keys, self._session.read(*(("XLEN", key) for key in stream_keys)), strict=True
            ):
                if length:
                    yield from self._scan_pending(stream_key, job)

    def _scan_undelivered(
        self,
        stream_key: str,
        job: str | None,
        start: bytes,
        end: bytes = b"+",
        max_entries: int = sys.maxsize,
    ) -> Iterator[UnfinishedRun]:
        entries = islice(scan_stream(self._session, stream_key, start, end), max_entries)
        return self.describe_entries(stream_key, entries, job)

    def describe_entries(
        self, stream_key: str, entries: Iterable[tuple[bytes, Mapping[bytes, bytes]]], job: str | None = None
    ) -> Iterator[UnfinishedRun]:
        """Yield the runs in `entries` as queued, whether or not they have been delivered."""
        queue = get_queue_name(stream_key.encode())
        for entry_id, fields in entries:
            if run := _parse_run(fields, job):
                entry_ref = f"{entry_id.decode()} {stream_key}"
                yield _describe_run(run, queue, RunState.QUEUED, entry_ref, since=get_entry_time(entry_id))

    def describe_journal_entries(self, entries: Sequence[Mapping[bytes, bytes]]) -> Iterator[UnfinishedRun]:
        """Yield the runs in entries that lua/lib/run_journals.lua has written."""
        job_records = self._session.read_page(
            "HMGET", self._keys.jobs, *(fields[b"job"] for fields in entries)
        )
        for fields, job_record in zip(entries, job_records, strict=True):
            if run := _parse_run(fields, None):
                since = from_ms(int(float(fields[b"release_ms"]))) if fields[b"release_ms"] else None
                state = RunState.DELAYED if since else RunState.QUEUED
                if fields[b"wait_list"].decode() == f"{run.job}\t{WaitState.WORKFLOW}":
                    state = RunState.WORKFLOW
                yield _describe_run(run, _get_queue(run, job_record), state, run.run_id, since=since)

    def scan_streams(
        self, job: str | None = None, *, queue: str | None = None, max_entries: int = sys.maxsize
    ) -> Iterator[UnfinishedRun]:
        """Yield the undelivered runs in the streams, reading at most `max_entries` entries of each."""
        for name in self._list_queue_names(queue):
            state = self._queues.get_stream_state(self._keys.queue + name)
            if state.length > state.pending_count:
                start = b"(" + state.last_delivered_id
                yield from self._scan_undelivered(
                    self._keys.queue + name, job, start, max_entries=max_entries
                )

    def _load_deferred(self, members: Sequence[bytes]) -> Iterator[UnfinishedRun]:
        keys = self._keys
        bodies = self._session.read_page("HMGET", keys.deferred_runs, *members)
        runs = {
            member.decode(): StoredRun.from_deferred(member.decode(), body)
            for member, body in zip(members, bodies, strict=True)
            if body is not None
        }
        if not runs:
            return
        scores, statuses, job_records = self._read_deferred_state(runs)
        for (member, run), score, status, job_record in zip(
            runs.items(), scores, statuses, job_records, strict=True
        ):
            if score is not None and status is not None:
                list_status = WaitListStatus.parse(status)
                # A retry without a release time has moved to another list since its body was read.
                if list_status.run_state is not RunState.RETRY or score != b"inf":
                    yield _describe_listed_run(run, member, list_status, float(score))
            elif score not in (None, b"inf"):
                since = from_ms(int(float(score)))
                yield _describe_run(run, _get_queue(run, job_record), RunState.DELAYED, member, since=since)

    def _read_deferred_state(self, runs: Mapping[str, StoredRun]) -> tuple[list[Any], list[Any], list[Any]]:
        """Return the score, the wait list's status and the job record of each of `runs`, by member."""
        keys = self._keys
        statuses, job_records, *scores = self._session.read(
            ("HMGET", keys.wait_list_states, *(run.wait_list or "" for run in runs.values())),
            ("HMGET", keys.jobs, *(run.job for run in runs.values())),
            *(
                ("ZSCORE", keys.deferred if run.wait_list else keys.delayed_calls + run.job, member)
                for member, run in runs.items()
            ),
        )
        return scores, statuses, job_records

    def scan_deferred(
        self, job: str | None = None, *, max_delayed: int = sys.maxsize, excluded: Container[str] = ()
    ) -> Iterator[UnfinishedRun]:
        """Yield the runs that wait outside the streams, in any state, including QUEUED.

        Of a job's delayed calls, at most `max_delayed` are read. The members in `excluded` are not read.
        """
        keys, session = self._keys, self._session

        def scan_members(key: str, max_score: str = "+inf", min_score: str = "-inf") -> Iterator[bytes]:
            return chain.from_iterable(
                scan_sorted_set(session, key, max_score, _PAGE_SIZE, min_score=min_score)
            )

        if job is None:
            # Runs that wait for a time come first.
            tasks = map(bytes.decode, scan_members(keys.delayed_tasks))
            members = chain(
                scan_members(keys.deferred, max_score="(+inf"),
                chain.from_iterable(scan_members(keys.delayed_calls + task) for task in tasks),
                scan_members(keys.deferred, min_score="+inf"),
            )
        else:
            names = scan_prefix(session, keys.wait_list_index, f"{job}\t")
            members = chain(
                chain.from_iterable(scan_members(keys.wait_list + name) for name in names),
                islice(scan_members(keys.delayed_calls + job), max_delayed),
            )
        for batch in batched((member for member in members if member.decode() not in excluded), _PAGE_SIZE):
            yield from self._load_deferred(batch)

    def scan_deferred_hash(self) -> Iterator[UnfinishedRun]:
        """Like `scan_deferred`, but unordered. A run that does not move is never missed."""
        for bodies in scan_fields(self._session, "HSCAN", self._keys.deferred_runs, _PAGE_SIZE):
            for members in batched(bodies, _PAGE_SIZE):
                yield from self._load_deferred(members)

    def scan_all(self, job: str | None = None) -> Iterator[UnfinishedRun]:
        """Yield each run once: running runs, then deferred ones, then those in the streams.

        Last come the runs that have moved meanwhile to a state that was already read.
        """
        identities: set[tuple[str, bytes]] = set()
        addresses: set[str] = set()
        for run in chain(
            self.scan_running(job),
            self.scan_deferred(job),
            self.scan_streams(job),
            self.scan_running(job),
            self.scan_deferred(job, excluded=addresses),
        ):
            if (identity := (run.summary.run_id, run.stored.generation_id)) not in identities:
                identities.add(identity)
                addresses.add(run.summary.address)
                yield run

    def _scan_entry(self, entry_ref: bytes) -> Iterable[UnfinishedRun]:
        entry_id, _, stream_key = entry_ref.partition(b" ")
        return chain(
            self._scan_pending(stream_key.decode(), None, entry_id, entry_id),
            self._scan_undelivered(stream_key.decode(), None, entry_id, entry_id),
        )

    def find_deferred_run(self, run_id: str) -> UnfinishedRun | None:
        return next(self._load_deferred([run_id.encode()]), None)

    def find_run(self, run_id: str, *, max_entries: int = sys.maxsize) -> UnfinishedRun | None:
        """Look up a run, in constant time unless it is a trigger's run in a stream.

        For such a run, at most `max_entries` entries of each stream are read.
        """
        parsed_id = RunId.parse(run_id)
        if parsed_id is None or not run_id.isprintable():
            return None
        candidates: Iterable[UnfinishedRun] = ()
        (handle,) = self._session.read(("HGET", self._keys.handles, run_id))
        if handle is not None and handle.startswith(HandleState.UNFINISHED.encode()):
            candidates = self._scan_entry(handle.removeprefix(HandleState.UNFINISHED.encode()))
        elif handle is None and parsed_id.origin not in (Origin.TASK, Origin.MANUAL, Origin.STEP):
            candidates = chain(self.scan_running(), self.scan_streams(max_entries=max_entries))
        runs = chain(self._load_deferred([run_id.encode()]), candidates)
        return next((run for run in runs if run.summary.run_id == run_id), None)

    def count_unfinished(self, generation_ids: Iterable[bytes]) -> list[int]:
        """Count the unfinished runs of each generation: a trigger's, or a job's manual and follow-ups."""
        return [
            int(counts or 0) % ONE_WAITING
            for batch in batched(generation_ids, 1000)
            for counts in self._session.read_page("HMGET", self._keys.run_counts, *batch)
        ]
