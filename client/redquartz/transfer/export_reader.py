"""Reads and validates a whole export, without access to Redis."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgpack
import msgspec

from redquartz.transfer import export_format as lines
from redquartz.transfer.consistency import make_runs_consistent
from redquartz.transfer.format_1 import upgrade_line
from redquartz.transfer.job_decoder import JobDecoder, decode_run
from redquartz.transfer.values import fields_from_json
from redquartz_common.errors import CorruptRecordError, InvalidValueError
from redquartz_common.keys import JobKey
from redquartz_common.store.backup import AgendaItem, JobImport, RunImport, WorkflowChunk
from redquartz_common.store.paging import StreamEntry
from redquartz_common.store.schema.history_entry import DeadRun, parse_outcome_entry
from redquartz_common.store.schema.manifest import SetRecord
from redquartz_common.store.schema.permits import LimitRule
from redquartz_common.timing import Calendar, build_calendar
from redquartz_common.validation import check_name

_INVALID_DATA_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    CorruptRecordError,
    msgspec.DecodeError,
    msgpack.UnpackException,
)
_STREAM_NAMES = {line_type: name for name, line_type in lines.ENTRY_LINE_TYPES.items()}
_LINE_DECODER: msgspec.json.Decoder[lines.BodyLine] = msgspec.json.Decoder(lines.BodyLine)


@dataclass(slots=True)
class ExportContent:
    header: lines.HeaderLine
    calendars: dict[str, Calendar] = field(default_factory=dict)
    queues: dict[str, lines.QueueLine] = field(default_factory=dict)
    paused_groups: list[str] = field(default_factory=list)
    limits: dict[str, LimitRule] = field(default_factory=dict)
    limit_overrides: dict[tuple[str, str], LimitRule] = field(default_factory=dict)
    """By limit name and key value."""
    sets: dict[str, SetRecord] = field(default_factory=dict)
    jobs: dict[str, JobImport] = field(default_factory=dict)
    detached_runs: list[RunImport] = field(default_factory=list)
    workflows: dict[str, dict[bytes, bytes]] = field(default_factory=dict)
    """The fields by root id, as the file has them. `workflow_chunks` and `agenda` are derived from them."""
    workflow_chunks: list[WorkflowChunk] = field(default_factory=list)
    agenda: list[AgendaItem] = field(default_factory=list)
    entries: dict[str, list[StreamEntry]] = field(
        default_factory=lambda: {name: [] for name in lines.ENTRY_LINE_TYPES}
    )
    """By the name of the stream."""


def _decode_header(text: bytes) -> lines.HeaderLine:
    try:
        values = msgspec.json.decode(text.decode("utf-8-sig"))
    except msgspec.DecodeError:
        values = None
    if not isinstance(values, dict) or values.get("type") != "redquartz":
        raise ValueError("This is not a Red Quartz export. For a crontab pass --crontab; for TOML use apply")
    if values.get("format") not in range(1, lines.EXPORT_FORMAT + 1):
        raise ValueError(
            f"The export has format {values.get('format')!r}, and this release reads up to "
            f"format {lines.EXPORT_FORMAT}"
        )
    return msgspec.convert(values, lines.HeaderLine)


def _decode_entry(line: lines.EntryLine) -> StreamEntry:
    entry_id, fields = line.id.encode(), fields_from_json(line.fields)
    for name in ("job", "trigger"):
        check_name(line.fields[name], name)
    (DeadRun.parse if isinstance(line, lines.DeadLine) else parse_outcome_entry)(entry_id, fields)
    return StreamEntry(entry_id, fields)


def _add_setting(content: ExportContent, line: lines.SettingLine) -> None:
    if isinstance(line, lines.PauseLine):
        content.paused_groups.append(check_name(line.group, "group"))
        return
    name = check_name(line.name, "name")
    match line:
        case lines.CalendarLine():
            content.calendars[name] = build_calendar(line.options)
        case lines.QueueLine():
            content.queues[name] = line
        case lines.LimitLine():
            rule = LimitRule(line.concurrency, line.interval_ms, line.burst)
            if line.is_override:
                content.limit_overrides[name, line.key_value and check_name(line.key_value, "key_value")] = (
                    rule
                )
            else:
                content.limits[name] = rule
        case lines.SetLine():
            values = msgspec.structs.asdict(line)
            del values["name"]
            content.sets[name] = SetRecord.parse(SetRecord(**values).pack())  # Rejects what cannot be stored.


def _add_line(content: ExportContent, line: lines.BodyLine, job_decoder: JobDecoder) -> None:
    if isinstance(line, (lines.JobLine, lines.DeletedJobLine)):
        job = job_decoder.decode_job(line)
        if content.jobs.setdefault(job.key, job) is not job:
            raise ValueError(f"The job {job.key!r} appears twice")
    elif isinstance(line, lines.EntryLine):
        content.entries[_STREAM_NAMES[type(line)]].append(_decode_entry(line))
    elif isinstance(line, lines.RunLine):
        job_key = str(JobKey(line.job))
        job_record = content.jobs[job_key].record if job_key in content.jobs else b""
        content.detached_runs.append(decode_run(line, job_key, job_record))
    elif isinstance(line, lines.WorkflowLine):
        content.workflows.setdefault(line.root, {}).update(fields_from_json(line.fields))
    elif not isinstance(line, lines.EndLine):
        _add_setting(content, line)


def _describe_error(error: Exception, text: bytes) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "This is not UTF-8 text. Decompress it if it is compressed, or else save it as UTF-8."
    if isinstance(error, msgspec.DecodeError) and not isinstance(error, msgspec.ValidationError):
        return (
            f"{error}." if text.endswith(b"\n") else "This is not valid JSON, because the file is truncated."
        )
    return f"The field {error} is missing." if type(error) is KeyError else f"{str(error).rstrip('.'):.300}."


def _make_content_consistent(content: ExportContent, file_name: str) -> None:
    try:
        runs = make_runs_consistent(
            content.jobs.values(), content.detached_runs, content.entries["dead"], content.workflows
        )
    except _INVALID_DATA_ERRORS as error:
        raise InvalidValueError(
            f"{file_name} has an invalid workflow: {_describe_error(error, b'')} Nothing was imported."
        ) from None
    content.detached_runs, content.entries["dead"] = runs.detached_runs, runs.dead_entries
    content.workflow_chunks, content.agenda = runs.workflow_chunks, runs.agenda


def read_export(texts: Iterable[bytes], file_name: str) -> ExportContent:
    """Parse the lines of an export. Raises InvalidValueError if it is truncated or has an invalid line."""
    content, end_line, job_decoder, line_count = None, None, JobDecoder(), 0
    for line_number, text in enumerate(texts, 1):
        if text.isspace() or not text:
            continue
        line_count += 1
        try:
            if end_line is not None:
                raise ValueError("This line comes after the export's end line")
            if content is None:
                content = ExportContent(_decode_header(text))
                continue
            for current_text in upgrade_line(text) if content.header.format == 1 else (text,):
                line = _LINE_DECODER.decode(current_text)
                _add_line(content, line, job_decoder)
                end_line = line if isinstance(line, lines.EndLine) else None
        except _INVALID_DATA_ERRORS as error:
            raise InvalidValueError(
                f"{file_name}, line {line_number}: {_describe_error(error, text)} Nothing was imported."
            ) from None
    if content is None or end_line is None:
        raise InvalidValueError(f"{file_name} is truncated: it has no end line. Nothing was imported.")
    if end_line.line_count != line_count:
        raise InvalidValueError(
            f"{file_name} has {line_count:,} lines, but its end line counts {end_line.line_count:,}. Nothing "
            "was imported. If you edited the file, correct that number."
        )
    _make_content_consistent(content, file_name)
    return content
