"""Records of outcomes: history lines, and entries of the results, failures and dead streams.

lua/schema/history_line.lua is the counterpart of this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from operator import methodcaller
from typing import NamedTuple, Self

import msgpack

from redquartz_common import serialization
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.runs import Origin, Outcome, RunRecord
from redquartz_common.store.schema.constants import DEFAULT_PRIORITY
from redquartz_common.store.schema.run_record import NO_VALUE, RunId, get_origin
from redquartz_common.timing import from_ms

GENERATION_SEPARATOR = b""
"""The line between a job's history and that of an earlier job with the same key."""
SUFFIX_NOTE, RETRYING_NOTE = b"~", b"retrying"
SORTABLE_ID_FORMAT = "%015d-%06d"
MAX_SEQUENCE = 999_999


def encode_timing(lateness_ms: float, duration_s: float, attempt: int) -> bytes:
    """Encode the delay from the scheduled time to the start, the duration in µs, and the attempt."""
    return b"%d %d %d" % (lateness_ms, duration_s * 1e6, attempt)


class HistoryLine(NamedTuple):
    """The tab-separated fields of one line."""

    outcome: bytes
    scheduled: bytes
    trigger: bytes
    worker: bytes = b""
    timing: bytes = b""
    """The result of `encode_timing`, optionally followed by "~SUFFIX" and "retrying"."""
    until: bytes = b""
    repetition: bytes = b""
    """For a range of successes: their number and, if they are evenly spaced, the interval in ms."""
    reason: bytes = b""

    @classmethod
    def parse(cls, line: bytes) -> Self:
        return cls._make(split_history_line(line))

    def pack(self) -> bytes:
        return b"\t".join(self)

    def to_record(
        self, job: str, traceback: bytes = b"", result: bytes = b"", entry_id: bytes = b""
    ) -> RunRecord:
        lateness, duration, attempt, *notes = self.timing.split() or (NO_VALUE, NO_VALUE, b"1")
        suffix = next(
            (note.removeprefix(SUFFIX_NOTE).decode() for note in notes if note.startswith(SUFFIX_NOTE)), None
        )
        count, _, interval = self.repetition.partition(b" ")
        trigger, scheduled_ms = self.trigger.decode(), int(self.scheduled)
        return RunRecord(
            job_key=JobKey.stored(job),
            trigger_key=TriggerKey.stored(trigger),
            run_id=str(RunId(trigger, scheduled_ms, suffix)),
            outcome=Outcome(self.outcome.decode()),
            scheduled_time=from_ms(scheduled_ms),
            until=from_ms(int(self.until)) if self.until else None,
            count=int(count) if count else None,
            interval=timedelta(milliseconds=int(interval)) if interval else None,
            fire_time=None if lateness == NO_VALUE else from_ms(scheduled_ms + int(lateness)),
            duration=None if duration == NO_VALUE else timedelta(microseconds=int(duration)),
            attempt=int(attempt),
            worker=self.worker.decode(),
            reason=self.reason.decode(),
            retrying=RETRYING_NOTE in notes,
            traceback=traceback.decode(),
            result=serialization.decode(result) if result else None,
            position=entry_id.decode(),
            origin=get_origin(trigger, suffix),
        )


split_history_line = methodcaller("split", b"\t", len(HistoryLine._fields) - 1)
"""Returns the fields of a HistoryLine as a list, which is several times faster than `parse`."""


def parse_outcome_entry(entry_id: bytes, fields: Mapping[bytes, bytes]) -> RunRecord:
    """Parse an entry of the results, failures or dead stream."""
    line = HistoryLine(
        outcome=fields[b"outcome"],
        scheduled=fields[b"scheduled"],
        trigger=fields[b"trigger"],
        worker=fields.get(b"worker", b""),
        timing=fields.get(b"timing", b""),
        until=fields.get(b"until", b""),
        reason=fields.get(b"error", b""),
    )
    job = fields[b"job"].decode()
    return line.to_record(job, fields.get(b"traceback", b""), fields.get(b"payload", b""), entry_id)


@dataclass(frozen=True, slots=True)
class DeadRun:
    """A dead run's record, with the snapshot of what it ran with."""

    record: RunRecord
    origin: Origin
    options: bytes
    """Empty if the job had been deleted when the run was lost."""
    job_data: bytes
    data: bytes
    priority: int
    unique: str | None
    parent: bytes | None
    workflow: str | None

    @classmethod
    def parse(cls, entry_id: bytes, fields: Mapping[bytes, bytes]) -> Self:
        record = parse_outcome_entry(entry_id, fields)
        return cls(
            record=record,
            origin=Origin(fields[b"origin"].decode()),
            options=fields[b"options"],
            job_data=fields[b"job_data"],
            data=fields[b"data"],
            priority=int(fields.get(b"priority", DEFAULT_PRIORITY)),
            unique=fields.get(b"unique", b"").decode() or None,
            parent=fields.get(b"parent"),
            workflow=fields.get(b"workflow", b"").decode() or None,
        )

    def merge_data(self) -> dict[str, object]:
        return {**serialization.decode_map(self.job_data), **serialization.decode_map(self.data)}


class HandleResult(NamedTuple):
    record: RunRecord
    data: bytes
    """The run's own packed data, if it was enqueued with `retains_data`."""
    workflow: str | None = None

    @classmethod
    def parse(cls, run_id: str, stored: bytes) -> Self:
        job, line, details = stored.split(b"\n", 2)
        traceback, result, data, workflow = msgpack.unpackb(details, raw=True) if details else (b"",) * 4
        record = HistoryLine.parse(line).to_record(job.decode(), traceback, result)
        return cls(replace(record, run_id=run_id), data, workflow.decode() or None)


def encode_handle_result(job: bytes, line: bytes, traceback: bytes, result: bytes) -> bytes:
    """Return what `HandleResult.parse` reads: the job, the history line and the packed details."""
    return b"\n".join((job, line, msgpack.packb((traceback, result, b"", b""), use_bin_type=False)))


class EntryId(NamedTuple):
    """The id of a stream entry. Ids compare in the order of the stream."""

    time_ms: int
    sequence: int

    @classmethod
    def parse(cls, text: bytes | str) -> Self:
        """Raises InvalidValueError if `text` is not an entry id."""
        time_ms, _, sequence = (text if isinstance(text, str) else text.decode()).partition("-")
        if not (time_ms.isdecimal() and (sequence or "0").isdecimal()):
            raise InvalidValueError(f"{text!r:.60} is not a position. Pass the `position` of a record.")
        return cls(int(time_ms), int(sequence or 0))

    @classmethod
    def from_index_member(cls, member: bytes) -> Self:
        return cls.parse(member.rpartition(b"\t")[2])

    def to_index_member(self, job: str) -> bytes:
        return f"{job}\t{SORTABLE_ID_FORMAT % self}".encode()

    def get_predecessor(self) -> "EntryId":
        if self.sequence:
            return EntryId(self.time_ms, self.sequence - 1)
        return EntryId(self.time_ms - 1, MAX_SEQUENCE) if self.time_ms else self

    def __str__(self) -> str:
        return f"{self.time_ms}-{self.sequence}"


def get_entry_time(entry_id: bytes | str) -> datetime:
    return from_ms(EntryId.parse(entry_id).time_ms)
