"""Reads a whole namespace for an export, and writes one for an import."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct, structs

from redquartz_common.iterables import batched, convert_pairs_to_dict, prefetch_batches
from redquartz_common.model.runs import Outcome
from redquartz_common.store.catalog import Catalog, StoredJob
from redquartz_common.store.paging import StreamEntry, scan_fields, scan_stream
from redquartz_common.store.schema.manifest import SetRecord
from redquartz_common.store.schema.permits import LimitRule
from redquartz_common.store.schema.run_record import StoredRun
from redquartz_common.store.schema.trigger_record import TriggerRecord, TriggerStatus
from redquartz_common.store.schema.workflow_record import WorkflowField
from redquartz_common.store.session import Session

# Bounds on one script. An item is a job, a trigger, a stream entry or 20 history lines.
_MAX_ITEMS_PER_CALL = 400
_MAX_BYTES_PER_CALL = 1 << 20
_LINES_PER_ITEM = 20
_ITEMS_PER_RUN = 4
_READ_BATCH_SIZE = 500
MAX_CHUNK_FIELDS = 100
_STEP_STATE_PREFIXES = (WorkflowField.STATE.encode(), WorkflowField.CHILD.encode())


class JobHistory(NamedTuple):
    lines: Sequence[bytes] = ()
    last_line: bytes = b""
    last_success: bytes = b""


_NO_HISTORY = JobHistory()


class JobSnapshot(Struct, frozen=True, gc=False):
    key: str
    stored: StoredJob
    history: JobHistory


class WorkflowChunk(NamedTuple):
    """Some of the fields of a root workflow."""

    root: str
    fields: dict[bytes, bytes]


class AgendaItem(NamedTuple):
    root: str
    packed_item: bytes


class RunImport(NamedTuple):
    run: StoredRun
    queue: str
    release_ms: int | None = None
    outcome: Outcome | None = None
    """If set, the run is finalized with this outcome and not enqueued."""
    reason: str = ""
    is_parent: bool = False
    """Whether the run waits for its workflow."""

    def to_wire(self) -> tuple[object, ...]:
        return (
            self.run.to_fields(),
            self.queue,
            self.release_ms or False,
            self.outcome or False,
            self.reason,
            self.is_parent,
        )

    @property
    def size(self) -> int:
        return len(self.run.data or b"") + len(self.run.job_data or b"") + len(self.run.parent or b"")


class TriggerImport(Struct, frozen=True, gc=False):
    key: str
    record: TriggerRecord
    packed_map: bytes
    error: bytes
    pause_intervals: str

    def to_wire(self) -> tuple[object, ...]:
        return self.key, self.record.pack(), self.packed_map, self.error, self.pause_intervals


class JobImport(Struct, gc=False):
    key: str
    record: bytes = b""
    """Empty for a deleted job, of which only the history, runs, manifest or tombstone is imported."""
    data_map: bytes = b""
    triggers: Sequence[TriggerImport] = ()
    history: JobHistory = _NO_HISTORY
    runs: Sequence[RunImport] = ()
    set_name: str | None = None
    manifest: bytes | None = None
    tombstone: bytes | None = None
    tombstone_expiry_ms: int | None = None
    may_be_unreferenced: bool = False
    """Whether to delete the job if it is not durable and is left with no trigger and no run."""


class _Chunk(Struct, frozen=True, gc=False):
    """One job, or a part of one, as import_jobs.lua takes it."""

    key: str
    values: tuple[object, ...]
    item_count: int
    size: int
    is_continuation: bool = False
    has_only_parents: bool = False
    """Whether it has only runs that wait for a workflow, which are imported even if the job is left out."""


def _build_final_extras(job: JobImport, triggers: Iterable[TriggerImport]) -> dict[str, object]:
    """Return the steps that must follow all of the job's runs."""
    completed = [
        (item.key, item.record.generation_id)
        for item in triggers
        if item.record.status == TriggerStatus.COMPLETE
    ]
    extras: dict[str, object] = {"completed_triggers": completed} if completed else {}
    if job.may_be_unreferenced:
        extras["may_be_unreferenced"] = True
    return extras


def _build_first_chunk(job: JobImport, is_whole: bool) -> _Chunk:
    triggers, runs = (job.triggers, job.runs) if is_whole else ((), ())
    extras = _build_final_extras(job, triggers) if is_whole else {}
    size = len(job.data_map) + sum([len(trigger.packed_map) for trigger in triggers])
    if not job.record:
        extras["is_deleted"] = True
    if job.set_name:
        extras |= {"set": job.set_name, "manifest": job.manifest}
    if job.tombstone:
        extras |= {"tombstone": job.tombstone, "tombstone_expiry_ms": job.tombstone_expiry_ms}
        size += len(job.tombstone)
    if runs:
        extras["runs"] = [run.to_wire() for run in runs]
        size += sum(run.size for run in runs)
    history = any(job.history) and job.history
    values = (
        job.key,
        job.record or False,
        job.data_map,
        [item.to_wire() for item in triggers],
        history,
        extras or False,
    )
    item_count = 1 + len(triggers) + _ITEMS_PER_RUN * len(runs) + len(job.history.lines) // _LINES_PER_ITEM
    return _Chunk(job.key, values, item_count, size)


def _build_continuation(job: JobImport, triggers: Sequence[TriggerImport] = (), **extras: object) -> _Chunk:
    values = (
        job.key,
        False,
        b"",
        [item.to_wire() for item in triggers],
        False,
        {"is_continuation": True, **extras},
    )
    return _Chunk(job.key, values, _MAX_ITEMS_PER_CALL, 0, is_continuation=True)


def _split_jobs(jobs: Iterable[JobImport]) -> Iterator[_Chunk]:
    """Yield each job as one chunk, or as several if one script would take too long for it."""
    for job in jobs:
        is_whole = len(job.triggers) + _ITEMS_PER_RUN * len(job.runs) <= _MAX_ITEMS_PER_CALL
        yield _build_first_chunk(job, is_whole)
        if is_whole:
            continue
        for triggers in batched(job.triggers, _MAX_ITEMS_PER_CALL):
            yield _build_continuation(job, triggers)
        for are_parents in (True, False):
            selected_runs = (run.to_wire() for run in job.runs if run.is_parent == are_parents)
            for runs in batched(selected_runs, _MAX_ITEMS_PER_CALL // _ITEMS_PER_RUN):
                yield structs.replace(_build_continuation(job, runs=runs), has_only_parents=are_parents)
        for triggers in list(batched(job.triggers, _MAX_ITEMS_PER_CALL)) or [[]]:
            yield _build_continuation(job, (), **_build_final_extras(job, triggers))


def _batch_chunks(chunks: Iterable[_Chunk]) -> Iterator[list[_Chunk]]:
    """Yield the chunks of each script call. A continuation starts a call, as its job may be rejected."""
    batch: list[_Chunk] = []
    item_count = size = 0
    for chunk in chunks:
        if chunk.is_continuation or item_count >= _MAX_ITEMS_PER_CALL or size >= _MAX_BYTES_PER_CALL:
            yield batch
            batch, item_count, size = [], 0, 0
        batch.append(chunk)
        item_count += chunk.item_count
        size += chunk.size
    yield batch


def _is_step_state(field_name: bytes) -> bool:
    return field_name.partition(b":")[2].startswith(_STEP_STATE_PREFIXES)


class BackupStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys = session.keys
        self._catalog = Catalog(session)

    def _scan(self, command: str, key: str) -> Iterator[dict[bytes, bytes]]:
        return scan_fields(self._session, command, key, _READ_BATCH_SIZE)

    def _read_all(self, command: str, key: str) -> dict[str, bytes]:
        return {name.decode(): value for page in self._scan(command, key) for name, value in page.items()}

    def read_epoch(self) -> str | None:
        (epoch,) = self._session.read(("HGET", self._keys.meta, "epoch"))
        return epoch and str(epoch.decode())

    def list_deleted_jobs(self) -> list[str]:
        """Return the deleted jobs that still have a history."""
        return list(self._read_all("ZSCAN", self._keys.deleted_jobs))

    def read_tombstone_expiries(self) -> dict[str, int]:
        return {
            job: int(float(score)) for job, score in self._read_all("ZSCAN", self._keys.pruned_index).items()
        }

    def read_trigger_errors(self) -> dict[str, bytes]:
        return self._read_all("HSCAN", self._keys.errors)

    def read_trigger_pauses(self) -> dict[str, bytes]:
        return self._read_all("HSCAN", self._keys.trigger_pauses)

    def read_limit_rules(self, *, are_overrides: bool) -> dict[str, LimitRule]:
        """Return the definitions by limit name, or the overrides by permit."""
        stored = self._read_all("HSCAN", self._keys.limit_overrides if are_overrides else self._keys.limits)
        return {name: LimitRule.parse(rule) for name, rule in sorted(stored.items())}

    def _read_histories(self, jobs: Sequence[str]) -> list[JobHistory]:
        keys = self._keys
        if not self._session.read_page("EXISTS", *[keys.history + job for job in jobs]):
            return [_NO_HISTORY] * len(jobs)
        histories = []
        for batch in batched(jobs, 100):
            for lines, last_line, last_success in self._session.call("export_histories", jobs=batch):
                histories.append(JobHistory(lines.split(b"\n") if lines else (), last_line, last_success))
        return histories

    def _read_snapshots(self, jobs: Sequence[str]) -> list[JobSnapshot]:
        return list(map(JobSnapshot, jobs, self._catalog.load_whole_jobs(jobs), self._read_histories(jobs)))

    def iterate_snapshots(self, jobs: Iterable[str]) -> Iterator[JobSnapshot]:
        batches = map(self._read_snapshots, batched(jobs, _READ_BATCH_SIZE))
        return chain.from_iterable(prefetch_batches(batches))

    def count_entries(self, stream_name: str) -> int:
        return int(self._session.read_page("XLEN", getattr(self._keys, stream_name)))

    def iterate_entries(self, stream_name: str) -> Iterator[StreamEntry]:
        """Yield the entries that the stream "results", "failures" or "dead" has now, oldest first."""
        stream = getattr(self._keys, stream_name)
        for last_id, _ in self._session.read_page("XREVRANGE", stream, "+", "-", "COUNT", 1):
            yield from scan_stream(self._session, stream, end=last_id)

    def read_workflow(self, root: str) -> dict[bytes, bytes]:
        """Return the fields of a root workflow, or none if it was deleted meanwhile.

        The steps' states are read first. Their results and nested workflows are older, so none is missed.
        """
        key, fields = self._keys.workflow + root, {}
        cursor, values = self._session.read_page("HSCAN", key, 0, "COUNT", _READ_BATCH_SIZE)
        if cursor == b"0":
            fields = convert_pairs_to_dict(values)
        else:
            for reads_states in (True, False):
                for page in self._scan("HSCAN", key):
                    fields.update(item for item in page.items() if _is_step_state(item[0]) == reads_states)
            if not self._session.read_page("EXISTS", key):
                return {}
        fields.pop(b"export_id", None)  # It marks an imported workflow. The next import sets its own.
        return fields

    def read_stop_requests(self) -> dict[str, bytes]:
        return self._read_all("HSCAN", self._keys.stop_requests)

    def import_jobs(self, export_id: str, jobs: Iterable[JobImport], replace: bool) -> set[str]:
        """Write `jobs`, and return the keys of those that were left out because they exist."""
        rejected_keys: set[str] = set()
        for chunks in prefetch_batches(_batch_chunks(_split_jobs(jobs))):
            values = [
                item.values for item in chunks if item.has_only_parents or item.key not in rejected_keys
            ]
            while values:
                keys, done_count = self._session.call(
                    "import_jobs", export_id=export_id, jobs=values, replace=replace
                )
                rejected_keys.update(map(bytes.decode, keys))
                del values[:done_count]
        return rejected_keys

    def import_settings(
        self, sets: Mapping[str, SetRecord], limits: Mapping[str, LimitRule], replace: bool
    ) -> None:
        if sets or limits:
            self._session.call(
                "import_settings",
                sets={name: record.pack() for name, record in sets.items()},
                limit_rules={name: rule.pack() for name, rule in limits.items()},
                replace=replace,
            )

    def import_entries(
        self, stream_name: str, export_id: str, entries: Iterable[StreamEntry]
    ) -> Iterator[int]:
        """Append `entries` to a stream of outcomes, and yield the size of each batch that is written."""
        sized_entries = (_flatten_fields(entry_id, fields) for entry_id, fields in entries)
        return self._import_section(stream_name, export_id, sized_entries, _MAX_ITEMS_PER_CALL // 2)

    def import_workflows(self, export_id: str, chunks: Iterable[WorkflowChunk]) -> Iterator[int]:
        """Store workflows, and yield the size of each batch that is written. Their runs must follow."""
        sized_chunks = (_flatten_fields(root, fields) for root, fields in chunks)
        return self._import_section("workflows", export_id, sized_chunks, 20)

    def import_agenda(self, export_id: str, items: Iterable[AgendaItem]) -> Iterator[int]:
        """Let the imported workflows continue, and yield the size of each batch that is written."""
        return self._import_section("agenda", export_id, ((item, 0) for item in items), _MAX_ITEMS_PER_CALL)

    def import_runs(self, export_id: str, runs: Iterable[RunImport]) -> Iterator[int]:
        """Restore runs that belong to no generation, and yield the size of each batch that is written."""
        sized_runs = ((run.to_wire(), run.size) for run in runs)
        return self._import_section("runs", export_id, sized_runs, _MAX_ITEMS_PER_CALL // _ITEMS_PER_RUN)

    def _import_section(
        self, section: str, export_id: str, sized_entries: Iterable[tuple[object, int]], max_count: int
    ) -> Iterator[int]:
        first_index = 0
        for batch in _batch_by_size(sized_entries, max_count):
            self._session.call(
                "import_entries", section=section, export_id=export_id, first_index=first_index, entries=batch
            )
            first_index += len(batch)
            yield len(batch)


def _flatten_fields(name: str | bytes, fields: Mapping[bytes, bytes]) -> tuple[object, int]:
    """Return an entry of import_entries.lua, and its size."""
    return (name, list(chain.from_iterable(fields.items()))), sum(map(len, fields.values()))


def _batch_by_size(sized_items: Iterable[tuple[object, int]], max_count: int) -> Iterator[list[object]]:
    batch: list[object] = []
    total_size = 0
    for item, size in sized_items:
        batch.append(item)
        total_size += size
        if len(batch) >= max_count or total_size >= _MAX_BYTES_PER_CALL:
            yield batch
            batch, total_size = [], 0
    if batch:
        yield batch
