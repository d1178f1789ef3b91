"""Validates the job and run lines of an export, and converts them to what the store imports.

Every function raises ValueError, or another built-in error, for invalid data.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from redquartz.reconcile.definitions import copy_record
from redquartz.transfer import export_format as lines
from redquartz.transfer.values import (
    JsonBytes,
    bytes_from_json,
    fields_from_json,
    map_from_json,
    parse_optional_time,
    parse_time,
    parse_time_field,
)
from redquartz_common.iterables import convert_pairs_to_dict
from redquartz_common.keys import JobKey
from redquartz_common.model.job_detail import DEFAULT_QUEUE, JobDetail
from redquartz_common.model.runs import Origin, Outcome
from redquartz_common.store.backup import JobHistory, JobImport, RunImport, TriggerImport
from redquartz_common.store.schema.constants import DIGEST_LENGTH
from redquartz_common.store.schema.data_map import add_version_prefix
from redquartz_common.store.schema.job_record import (
    JobRecord,
    create_generation_id,
    encode_job_options,
    get_job_generation_id,
    get_job_options,
    get_job_template,
)
from redquartz_common.store.schema.manifest import JobManifest, PrunedJobTombstone, TriggerManifestEntry
from redquartz_common.store.schema.run_record import NO_VALUE, OPTIONAL_FIELDS, StoredRun
from redquartz_common.store.schema.trigger_record import PauseState, TriggerRecord, TriggerStatus
from redquartz_common.timing import build_trigger
from redquartz_common.timing.instants import FIRST_MS, LAST_MS
from redquartz_common.validation import check_count, check_name

_OUTCOMES = "|".join(outcome.value for outcome in Outcome)
_HISTORY_LINE = re.compile(rf"({_OUTCOMES})\t-?\d+(\t[^\t\n]*){{3}}\t-?\d*\t[\d ]*\t.*|".encode())
_MAP_DIGEST = re.compile(rf"[\w+/-]{{{DIGEST_LENGTH}}}", re.ASCII)
_PRINTABLE_ASCII = re.compile("[ -~]*")
_PAUSE_INTERVALS = re.compile("[0-9 ]*")
_LOST_REASON = "it was running at the export, and the job does not request recovery"


def _check_pattern(value: str, pattern: re.Pattern[str], field_name: str) -> str:
    if not pattern.fullmatch(value):
        raise ValueError(f"{field_name} cannot be {value!r:.60}")
    return value


def _check_key(key: str) -> str:
    """Return `key` as `group.name`, after validating it."""
    group, _, name = check_name(key, "key").partition(".")
    return key if group.strip() and name.strip() else str(JobKey(key))


@lru_cache(maxsize=4096)
def _decode_options(options_json: bytes, is_task: bool) -> bytes:
    job = JobDetail.from_spec(msgspec.json.decode(options_json, type=dict), JobKey("template"))
    return encode_job_options(job, is_task=is_task)


def _decode_definition(item: lines.DefinitionItem) -> tuple[bytes, bytes]:
    """Return the job's record, in a new generation, and its versioned data map."""
    options = _decode_options(bytes(item.options), item.is_task)
    digest = _check_pattern(item.map_digest, _MAP_DIGEST, "declared_map").encode()
    data_map = map_from_json(item.job_data_map)
    if data_map or item.map_has_state:
        data_map = add_version_prefix(data_map, written_by_run=item.map_has_state)
    return JobRecord(create_generation_id(), digest, item.paused, options).pack(), data_map


def _decode_history_line(value: JsonBytes) -> bytes:
    line = bytes_from_json(value)
    if not _HISTORY_LINE.fullmatch(line):
        raise ValueError(f"{value!r:.60} is not a history line")
    return line


def _decode_history(item: lines.HistoryItem) -> JobHistory:
    last_line = _decode_history_line(item.last) if item.last else b""
    return JobHistory(
        list(map(_decode_history_line, item.lines)), last_line, parse_time_field(item.last_success)
    )


def _decode_manifest(
    item: lines.ManifestItem, job_generation_id: bytes, generation_ids: Mapping[str, bytes]
) -> bytes:
    triggers = {
        bytes.fromhex(trigger.fingerprint): TriggerManifestEntry(
            key=_check_key(trigger.key),
            generation_id=generation_ids.get(trigger.key, b"") if trigger.is_stored else b"",
            anchor_ms=parse_optional_time(trigger.anchor),
            removed_at_ms=parse_optional_time(trigger.removed_at) or 0,
        )
        for trigger in item.triggers
    }
    return JobManifest(
        job_generation_id if item.is_stored else create_generation_id(), item.source, triggers
    ).pack()


def _decode_tombstone(item: lines.TombstoneItem) -> bytes:
    record, data_map = _decode_definition(item.job) if item.job else (b"", b"")
    paused_keys = [_check_key(key).encode() for key in item.paused_triggers]
    return PrunedJobTombstone(_decode_manifest(item, b"", {}), record, data_map, paused_keys).pack()


def decode_run(
    item: lines.RunItem, job_key: str, job_record: bytes, generation_id: bytes | None = NO_VALUE
) -> RunImport:
    """Convert a run. `generation_id` is that of its imported trigger or job, or None if that is absent."""
    if unknown_names := item.fields.keys() - OPTIONAL_FIELDS:
        raise ValueError(f"a run has no field {min(unknown_names)!r:.60}")
    required_fields = StoredRun(
        job_key, _check_key(item.trigger), parse_time(item.scheduled), item.origin
    ).to_fields()
    run = replace(
        StoredRun.from_fields(convert_pairs_to_dict(required_fields) | fields_from_json(item.fields)),
        generation_id=create_generation_id()
        if generation_id is None or item.is_owner_deleted
        else generation_id,
        due_ms=parse_optional_time(item.due),
        previous_ms=parse_optional_time(item.previous),
        next_ms=parse_optional_time(item.next),
        data=map_from_json(item.job_data_map, is_step=item.origin is Origin.STEP) or None,
        wait_list=None,
    )
    check_count(run.attempt, "attempt")
    if run.origin is Origin.TRIGGER and run.due_ms is None:
        run.due_ms = run.scheduled_ms
    return _build_run_import(item, run, run.options or get_job_options(job_record))


def _build_run_import(item: lines.RunItem, run: StoredRun, options: bytes) -> RunImport:
    """Decide from its exported state whether `run` is queued, deferred or given an outcome."""
    queue = check_name(item.queue or DEFAULT_QUEUE, "queue name")
    requests_recovery = get_job_template(options).requests_recovery if options else True
    if item.is_waiting_for_workflow and run.workflow:
        return RunImport(run, queue, is_parent=True)
    if item.stop_reason is not None:
        return RunImport(run, queue, outcome=Outcome.INTERRUPTED, reason=check_name(item.stop_reason, "stop"))
    if item.is_running and item.has_start_marker and not requests_recovery:
        return RunImport(run, queue, outcome=Outcome.LOST, reason=_LOST_REASON)
    run.is_recovering |= item.is_running and requests_recovery
    return RunImport(run, queue, None if item.is_owner_deleted else parse_optional_time(item.release_at))


class JobDecoder:
    """Decodes the job lines of one export, and validates each distinct trigger rule only once."""

    def __init__(self) -> None:
        self._trigger_templates: dict[bytes, TriggerRecord] = {}

    def _create_trigger_record(self, options: dict[str, object], job_key: str) -> TriggerRecord:
        rule_options: dict[str, Any] = options.copy()
        start_ms = rule_options.pop("start", None)
        cache_key = msgspec.json.encode(rule_options)
        template = self._trigger_templates.get(cache_key)
        has_valid_start = start_ms is None or (type(start_ms) is int and FIRST_MS <= start_ms <= LAST_MS)
        if template is None or not has_valid_start:
            template = TriggerRecord.create_template(build_trigger(options))
            self._trigger_templates[cache_key] = template
            return copy_record(template, job_key)
        record = copy_record(template, job_key)
        record.start_ms = b"" if start_ms is None else b"%d" % start_ms
        return record

    def _decode_trigger(self, item: lines.TriggerItem, job_key: str) -> TriggerImport:
        record, packed_map = (
            self._create_trigger_record(item.options, job_key),
            map_from_json(item.job_data_map),
        )
        record.has_data_map = bool(packed_map)
        if item.complete:
            record.status = TriggerStatus.COMPLETE
        if item.paused or item.just_resumed:
            record.pause_state = PauseState.PAUSED if item.paused else PauseState.RESUMED
        record.anchor_ms = parse_time(item.anchor)
        record.next_ms = parse_time(item.next)
        record.due_ms = parse_time(item.due)
        record.previous_ms = parse_time_field(item.previous)
        record.excluded_since_ms = parse_time_field(item.excluded_since)
        if item.misfire_cutoff:
            record.misfire_cutoff_ms = max(0, parse_time(item.misfire_cutoff))
        if item.traceparent:
            record.traceparent = _check_pattern(item.traceparent, _PRINTABLE_ASCII, "traceparent").encode()
        pause_intervals = item.pause_intervals and _check_pattern(
            item.pause_intervals, _PAUSE_INTERVALS, "pause_intervals"
        )
        return TriggerImport(
            _check_key(item.key), record, packed_map, bytes_from_json(item.error), pause_intervals
        )

    def decode_job(self, line: lines.JobLine | lines.DeletedJobLine) -> JobImport:
        job = JobImport(_check_key(line.key))
        if isinstance(line, lines.JobLine):
            job.record, job.data_map = _decode_definition(line)
            job.triggers = [self._decode_trigger(item, job.key) for item in line.triggers]
        if line.history.lines or line.history.last or line.history.last_success:
            job.history = _decode_history(line.history)
        if line.runs or line.declared:
            _decode_references(line, job)
        if line.pruned:
            job.tombstone = _decode_tombstone(line.pruned)
            job.tombstone_expiry_ms = parse_time(line.pruned.expires_at)
        return job


def _decode_references(line: lines.JobLine | lines.DeletedJobLine, job: JobImport) -> None:
    """Add the runs and the manifest, which refer to the new generations of `job` and its triggers."""
    job_generation_id = get_job_generation_id(job.record)
    generation_ids = {trigger.key: trigger.record.generation_id for trigger in job.triggers}
    runs = []
    for item in line.runs:
        has_trigger = item.origin in (Origin.TRIGGER, Origin.BACKFILL)
        generation_id = generation_ids.get(item.trigger) if has_trigger else job_generation_id or None
        runs.append(decode_run(item, job.key, job.record, generation_id))
    job.runs, job.may_be_unreferenced = runs, bool(runs and job.record)
    if line.declared:
        job.set_name = check_name(line.declared.set_name, "set's name")
        job.manifest = _decode_manifest(line.declared, job_generation_id, generation_ids)
