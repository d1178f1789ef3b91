"""Converts the records of format 1, from Redis or from an export."""

from collections.abc import Mapping
from typing import NamedTuple

import msgpack

from redquartz_common.model.runs import Origin
from redquartz_common.store.schema.constants import ISOLATION_CRASH_COUNT
from redquartz_common.store.schema.data_map import strip_version_prefix
from redquartz_common.store.schema.history_entry import HistoryLine, parse_outcome_entry
from redquartz_common.store.schema.job_record import get_job_options
from redquartz_common.store.schema.run_record import CountState, StoredRun, encode_headers

_NO_VALUE = b"-"


class Flag:
    """The one-letter flags of a run."""

    COUNTED = b"o"
    WAITING = b"w"
    BELONGS_TO_JOB = b"m"
    HAS_HANDLE = b"a"
    BACKFILL = b"b"
    FORCED = b"f"
    CATCH_UP = b"c"
    RETRY = b"t"
    RECOVERING = b"r"
    ISOLATED = b"l"
    HOLDS_JOB_LOCK = b"x"


class RunInfo(NamedTuple):
    """The field `run` of a stream entry, with spaces between its parts."""

    generation_id: bytes
    flags: bytes
    due: bytes
    attempt: bytes
    crashes: bytes
    previous: bytes
    next: bytes
    run_id_suffix: bytes

    @classmethod
    def parse(cls, stored: bytes) -> "RunInfo":
        return cls._make(stored.split(b" "))


def _get_origin(flags: bytes) -> Origin:
    if Flag.BELONGS_TO_JOB in flags:
        return Origin.MANUAL if Flag.HAS_HANDLE in flags else Origin.FOLLOW_UP
    return Origin.BACKFILL if Flag.BACKFILL in flags else Origin.TRIGGER


def _get_count_state(flags: bytes) -> bytes | None:
    if Flag.WAITING in flags:
        return CountState.WAITING
    return CountState.UNFINISHED if Flag.COUNTED in flags or Flag.BELONGS_TO_JOB in flags else None


def _parse_time(text: bytes) -> int | None:
    return None if text == _NO_VALUE else int(text)


def convert_run(
    job: bytes, trigger: bytes, scheduled: bytes, info: RunInfo, payload: bytes | None
) -> StoredRun:
    flags, message = info.flags, msgpack.unpackb(payload) if payload else {}
    return StoredRun(
        job=job.decode(),
        trigger=trigger.decode(),
        scheduled_ms=int(scheduled),
        origin=_get_origin(flags),
        generation_id=info.generation_id,
        due_ms=int(info.due),
        previous_ms=_parse_time(info.previous),
        next_ms=_parse_time(info.next),
        count_state=_get_count_state(flags),
        run_id_suffix=None if info.run_id_suffix == _NO_VALUE else info.run_id_suffix.decode(),
        data=message.get("data") or None,
        headers=encode_headers(message.get("headers", {})),
        attempt=int(info.attempt),
        crashes=max(int(info.crashes), ISOLATION_CRASH_COUNT if Flag.ISOLATED in flags else 0),
        is_recovering=Flag.RECOVERING in flags,
        is_forced=Flag.FORCED in flags,
        is_catch_up=any(flag in flags for flag in (Flag.CATCH_UP, Flag.RETRY, Flag.RECOVERING)),
    )


def convert_dead_entry(fields: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    converted = dict(fields)
    message, job_record, stored_map, trigger_map = (
        converted.pop(name, b"") for name in (b"message", b"job_record", b"map", b"trigger_map")
    )
    payload = msgpack.unpackb(message, raw=True) if message else {}
    # The message of an unreadable entry is the list of that entry's fields.
    data = payload.get(b"data") if isinstance(payload, dict) else msgpack.packb({"fields": payload})
    return converted | {
        b"origin": parse_outcome_entry(b"", fields).origin.encode(),
        b"options": get_job_options(job_record),
        b"job_data": strip_version_prefix(stored_map),
        b"data": data or trigger_map,
    }


def convert_traceback(job: bytes, stored: bytes) -> dict[bytes, bytes]:
    """Convert a value of `tracebacks`, a history line and its traceback, to the fields of a failure."""
    text, _, traceback = stored.partition(b"\n")
    line = HistoryLine.parse(text)
    return {
        b"job": job,
        b"trigger": line.trigger,
        b"scheduled": line.scheduled,
        b"outcome": line.outcome,
        b"worker": line.worker,
        b"error": line.reason,
        b"timing": line.timing,
        b"traceback": traceback,
    }
