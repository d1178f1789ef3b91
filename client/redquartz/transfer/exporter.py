"""Writes a namespace as JSON Lines: a header, the settings, one line per job, the streams and an end line."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from itertools import chain
from typing import Any, BinaryIO

import msgpack
import msgspec

from redquartz.client import Client
from redquartz.transfer import export_format as lines
from redquartz.transfer.values import (
    bytes_to_json,
    fields_to_json,
    format_optional_time,
    format_time,
    map_to_json,
)
from redquartz_common import VERSION
from redquartz_common.errors import CorruptRecordError
from redquartz_common.iterables import batched, convert_pairs_to_dict
from redquartz_common.model.runs import Origin, RunState
from redquartz_common.store.backup import MAX_CHUNK_FIELDS, BackupStore, JobHistory, JobSnapshot
from redquartz_common.store.catalog import ABSENT_JOB, StoredJob, StoredTrigger
from redquartz_common.store.declared_sets import DeclaredSetStore
from redquartz_common.store.open_runs import UnfinishedRun
from redquartz_common.store.run_collector import JOURNAL_TTL_S, RunCollector
from redquartz_common.store.schema.data_map import is_written_by_run, strip_version_prefix
from redquartz_common.store.schema.job_record import JobRecord, get_job_generation_id, get_job_template
from redquartz_common.store.schema.manifest import JobManifest, PrunedJobTombstone
from redquartz_common.store.schema.permits import Blocker
from redquartz_common.store.schema.run_record import NO_VALUE, OPTIONAL_FIELDS, StoredRun
from redquartz_common.store.schema.trigger_record import (
    PauseState,
    TriggerRecord,
    TriggerStatus,
    get_trigger_generation_id,
)
from redquartz_common.store.schema.workflow_record import WorkflowId
from redquartz_common.timing import to_ms

_CORRUPTION_ERRORS = (CorruptRecordError, ValueError, LookupError, msgpack.UnpackException)
_LINES_PER_WRITE = 200
_JOBS_PER_READ = 500
_EMPTY_HISTORY = lines.HistoryItem([], None, None)
# `data` is exported with its types, and an import assigns the wait list again.
_RAW_RUN_FIELDS = frozenset(OPTIONAL_FIELDS) - {"data"}


@lru_cache(maxsize=4096)
def _encode_options(options: bytes) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(get_job_template(options).spec()))


def _build_definition_fields(stored_record: bytes, stored_map: bytes) -> dict[str, Any]:
    """Return the fields of a DefinitionItem."""
    record = JobRecord.parse(stored_record)
    return {
        "options": _encode_options(record.options),
        "paused": record.is_paused,
        "job_data_map": map_to_json(strip_version_prefix(stored_map)),
        "map_has_state": is_written_by_run(stored_map),
        "map_digest": record.digest.decode(),
        "is_task": get_job_template(record.options).is_task,
    }


def _get_trigger_generation_id(stored: StoredJob, key: str) -> bytes | None:
    return get_trigger_generation_id(stored.triggers[key].record) if key in stored.triggers else None


def _is_fired_again(run: StoredRun, stored: StoredJob) -> bool:
    """Return whether `run` fired after its trigger was read, so that the imported trigger fires it."""
    if run.origin is Origin.TRIGGER and run.generation_id == _get_trigger_generation_id(stored, run.trigger):
        with suppress(CorruptRecordError):
            record = TriggerRecord.parse(stored.triggers[run.trigger].record)
            return record.status != TriggerStatus.COMPLETE and run.scheduled_ms >= record.next_ms
    return False


def _build_run_fields(
    unfinished: UnfinishedRun, stored: StoredJob, stop_requests: Mapping[str, bytes]
) -> dict[str, Any]:
    """Return the fields of a RunItem."""
    run, summary = unfinished.stored, unfinished.summary
    has_timer = summary.state in (RunState.RETRY, RunState.DELAYED)
    live_ids = (
        NO_VALUE,
        get_job_generation_id(stored.record),
        _get_trigger_generation_id(stored, run.trigger),
    )
    stored_fields = {name.decode(): value for name, value in convert_pairs_to_dict(run.to_fields()).items()}
    return {
        "trigger": run.trigger,
        "scheduled": format_time(run.scheduled_ms),
        "origin": run.origin,
        "queue": summary.queue,
        "is_running": summary.state is RunState.RUNNING,
        "is_waiting_for_workflow": summary.state is RunState.WORKFLOW,
        "has_start_marker": unfinished.has_start_marker,
        "stop_reason": stop_requests.get(summary.address, b"").decode() or None,
        "is_owner_deleted": run.generation_id not in live_ids,
        "release_at": format_time(to_ms(summary.since)) if has_timer and summary.since else None,
        "due": format_optional_time(run.due_ms),
        "previous": format_optional_time(run.previous_ms),
        "next": format_optional_time(run.next_ms),
        "job_data_map": map_to_json(run.data),
        "fields": {
            name: bytes_to_json(value) for name, value in stored_fields.items() if name in _RAW_RUN_FIELDS
        },
    }


def _get_run_order(unfinished: UnfinishedRun) -> tuple[bool, bool, int]:
    """Sort open workflows first, then running runs, and then the others by their position in line."""
    run, summary = unfinished.stored, unfinished.summary
    position = run.position or (to_ms(summary.since) * 1000 if summary.since else 0)
    is_running = summary.state is RunState.RUNNING
    return summary.state is not RunState.WORKFLOW, not is_running, 0 if is_running else position


def _build_history_item(history: JobHistory) -> lines.HistoryItem:
    if not any(history):
        return _EMPTY_HISTORY
    last_line = bytes_to_json(history.last_line) or None
    return lines.HistoryItem(
        list(map(bytes_to_json, history.lines)), last_line, format_optional_time(history.last_success)
    )


def _build_manifest_fields(packed_manifest: bytes, stored: StoredJob) -> dict[str, Any]:
    """Return the fields of a ManifestItem."""
    manifest = JobManifest.parse(packed_manifest)
    triggers = [
        lines.ManifestTriggerItem(
            fingerprint=fingerprint.hex(),
            key=item.key,
            is_stored=item.generation_id == _get_trigger_generation_id(stored, item.key),
            anchor=format_optional_time(item.anchor_ms),
            removed_at=format_optional_time(item.removed_at_ms or None),
        )
        for fingerprint, item in manifest.triggers.items()
    ]
    is_stored = bool(stored.record) and manifest.generation_id in (b"", get_job_generation_id(stored.record))
    return {"source": manifest.source, "is_stored": is_stored, "triggers": triggers}


def _build_tombstone_item(tombstone: PrunedJobTombstone, expiry_ms: int) -> lines.TombstoneItem:
    job = (
        lines.DefinitionItem(**_build_definition_fields(tombstone.record, tombstone.map))
        if tombstone.record
        else None
    )
    return lines.TombstoneItem(
        expires_at=format_time(expiry_ms),
        job=job,
        paused_triggers=list(map(bytes.decode, tombstone.paused_trigger_keys)),
        **_build_manifest_fields(tombstone.manifest, ABSENT_JOB),
    )


class Export:
    """Reads a namespace that may be in use. Each job is consistent, but jobs are read at different times."""

    def __init__(self, scheduler: Client) -> None:
        self._store = store = scheduler._store
        self._backup, set_store = BackupStore(store.session), DeclaredSetStore(store.session)
        self.unreadable: list[str] = []
        """A message for each corrupt record that was left out."""
        self.job_count = 0
        self._epoch = self._backup.read_epoch()
        self._queues = store.queues.list_queues()
        self._runs_by_job: dict[str, list[UnfinishedRun]] = defaultdict(list)
        self._detached_runs: list[UnfinishedRun] = []
        self._workflow_roots = set[str]()
        self._collector = RunCollector(store.session)
        self._read_runs()
        self._sets = set_store.read_records()
        self._manifests = {
            job: (name, manifest)
            for name in self._sets
            for job, manifest in set_store.read_manifests(name).items()
        }
        self._tombstone_expiries = self._backup.read_tombstone_expiries()
        self._tombstones = set_store.find_tombstones(self._tombstone_expiries)
        self._errors, self._pause_intervals = (
            self._backup.read_trigger_errors(),
            self._backup.read_trigger_pauses(),
        )
        self._valid_rules: set[bytes] = set()
        other_keys = (self._runs_by_job, self._manifests, self._tombstones, self._backup.list_deleted_jobs())
        self._job_keys = sorted(dict.fromkeys(chain(store.catalog.list_keys("job"), *other_keys)))
        entry_count = sum(map(self._backup.count_entries, lines.ENTRY_LINE_TYPES))
        self.size = len(self._job_keys) + len(self._detached_runs) + entry_count
        """The approximate number of lines."""

    def _read_runs(self) -> None:
        self._stop_requests = self._backup.read_stop_requests()
        self._collector.collect_all()
        self._add_runs(sorted(self._collector.runs.values(), key=_get_run_order))

    def _add_runs(self, runs: Iterable[UnfinishedRun]) -> None:
        for unfinished in runs:
            run = unfinished.stored
            if run.workflow:
                self._workflow_roots.add(WorkflowId.parse(run.workflow).root)
            (self._detached_runs if run.generation_id == NO_VALUE else self._runs_by_job[run.job]).append(
                unfinished
            )

    def _close_collector(self) -> None:
        self._collector.close()
        if self._collector.has_journal_expired:
            self.unreadable.append(
                f"Runs may be left out, because the export was blocked for more than {JOURNAL_TTL_S} s."
            )

    def _iterate_snapshots(self) -> Iterator[JobSnapshot]:
        for snapshots in batched(self._backup.iterate_snapshots(self._job_keys), _JOBS_PER_READ):
            # These triggers may have fired since the runs were read.
            self._add_runs(self._collector.collect_successors())
            yield from snapshots

    def _build_trigger_item(self, key: str, stored: StoredTrigger) -> lines.TriggerItem:
        record = TriggerRecord.parse(stored.record)
        if record.rule not in self._valid_rules:
            record.to_trigger(key)  # Raises CorruptRecordError for a rule that an import would reject.
            self._valid_rules.add(record.rule)
        return lines.TriggerItem(
            key=key,
            options=record.decode_spec(),
            job_data_map=map_to_json(stored.map),
            paused=record.pause_state == PauseState.PAUSED,
            just_resumed=record.pause_state == PauseState.RESUMED,
            complete=record.status == TriggerStatus.COMPLETE,
            error=bytes_to_json(self._errors[key]) if key in self._errors else "",
            anchor=format_time(record.anchor_ms),
            previous=format_optional_time(record.previous_ms),
            next=format_time(record.next_ms),
            due=format_time(record.due_ms),
            misfire_cutoff=format_optional_time(record.misfire_cutoff_ms or None),
            excluded_since=format_optional_time(record.excluded_since_ms),
            traceparent=record.traceparent.decode(),
            pause_intervals=self._pause_intervals.get(key, b"").decode(),
        )

    def _build_job_line(self, snapshot: JobSnapshot) -> lines.JobLine | lines.DeletedJobLine:
        key, stored = snapshot.key, snapshot.stored
        runs = [
            lines.RunItem(**_build_run_fields(run, stored, self._stop_requests))
            for run in self._runs_by_job.get(key, ())
            if not _is_fired_again(run.stored, stored)
        ]
        history = _build_history_item(snapshot.history)
        line: lines.JobLine | lines.DeletedJobLine
        if stored.record:
            definition = _build_definition_fields(stored.record, stored.map)
            line = lines.JobLine(key, self._build_trigger_items(stored), runs, history, **definition)
            self.job_count += 1
        else:
            line = lines.DeletedJobLine(key, runs, history)
        if key in self._manifests:
            set_name, manifest = self._manifests[key]
            line.declared = lines.DeclaredItem(set_name=set_name, **_build_manifest_fields(manifest, stored))
        elif key in self._tombstones:
            line.pruned = _build_tombstone_item(self._tombstones[key], self._tombstone_expiries[key])
        return line

    def _build_trigger_items(self, stored: StoredJob) -> list[lines.TriggerItem]:
        items = []
        for key, trigger in stored.triggers.items():
            try:
                items.append(self._build_trigger_item(key, trigger))
            except _CORRUPTION_ERRORS as error:
                self.unreadable.append(f"The trigger {key!r} is left out: {error}")
        return items

    def _iterate_settings(self) -> Iterator[lines.SettingLine]:
        catalog = self._store.catalog
        for name in catalog.list_calendar_names():
            try:
                if calendar := catalog.get_calendar(name):
                    yield lines.CalendarLine(name, calendar.spec())
            except _CORRUPTION_ERRORS as error:
                self.unreadable.append(f"The calendar {name!r} is left out: {error}")
        yield from (lines.QueueLine(queue.name, queue.limit, queue.paused) for queue in self._queues)
        yield from map(lines.PauseLine, sorted(catalog.list_paused_groups()))
        for name, rule in self._backup.read_limit_rules(are_overrides=False).items():
            yield lines.LimitLine(name, is_override=False, key_value="", **rule._asdict())
        for permit, rule in self._backup.read_limit_rules(are_overrides=True).items():
            limit = Blocker.parse(permit)
            yield lines.LimitLine(limit.name, is_override=True, key_value=limit.value, **rule._asdict())
        yield from (lines.SetLine(name, **asdict(record)) for name, record in self._sets.items())

    def _iterate_lines(self) -> Iterator[msgspec.Struct]:
        session = self._store.session
        yield lines.HeaderLine(
            format=lines.EXPORT_FORMAT,
            version=VERSION,
            namespace=session.namespace,
            exported=format_time(session.get_time_ms()),
            id=os.urandom(8).hex(),
            epoch=self._epoch,
        )
        yield from self._iterate_settings()
        for snapshot in self._iterate_snapshots():
            try:
                yield self._build_job_line(snapshot)
            except _CORRUPTION_ERRORS as error:
                self.unreadable.append(f"The job {snapshot.key!r} is left out: {error}")
        yield from self._iterate_entries("dead")
        # A dead run that was retried before it was read is now among the runs.
        self._add_runs(self._collector.collect_successors())
        self._close_collector()
        for unfinished in self._detached_runs:
            try:
                yield lines.RunLine(
                    job=unfinished.stored.job,
                    **_build_run_fields(unfinished, ABSENT_JOB, self._stop_requests),
                )
            except _CORRUPTION_ERRORS as error:
                self.unreadable.append(f"The run {unfinished.stored.run_id!r} is left out: {error}")
        yield from self._iterate_workflows()
        yield from self._iterate_entries("failures")
        yield from self._iterate_entries("results")

    def _iterate_entries(self, stream_name: str) -> Iterator[lines.EntryLine]:
        for entry_id, fields in self._backup.iterate_entries(stream_name):
            if workflow_id := fields.get(b"workflow"):
                self._workflow_roots.add(WorkflowId.parse(workflow_id.decode()).root)
            yield lines.ENTRY_LINE_TYPES[stream_name](entry_id.decode(), fields_to_json(fields))

    def _iterate_workflows(self) -> Iterator[lines.WorkflowLine]:
        for root in sorted(self._workflow_roots):
            for fields in batched(self._backup.read_workflow(root).items(), MAX_CHUNK_FIELDS):
                yield lines.WorkflowLine(root, fields_to_json(dict(fields)))

    def write(
        self, file: BinaryIO, report_progress: Callable[[int], object] = lambda line_count: None
    ) -> None:
        encoder, line_count = msgspec.json.Encoder(), 0
        for batch in batched(self._iterate_lines(), _LINES_PER_WRITE):
            file.write(encoder.encode_lines(batch))
            line_count += len(batch)
            report_progress(len(batch))
            self._collector.renew_journal()
        file.write(encoder.encode_lines([lines.EndLine(line_count + 1)]))
