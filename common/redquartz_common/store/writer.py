"""Writes definitions for clients. Each call has one effect, however often it must be sent."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import msgpack
from msgspec import Struct
from msgspec.structs import astuple, replace

from redquartz_common.errors import SchedulerError
from redquartz_common.iterables import batched
from redquartz_common.store import fast_paths
from redquartz_common.store.fire_step import SkippedRange
from redquartz_common.store.schema.job_record import (
    get_first_trigger_key,
    get_job_generation_id,
    get_job_options,
    get_job_template,
    has_routing,
)
from redquartz_common.store.schema.permits import encode_limit_rules
from redquartz_common.store.session import Session
from redquartz_common.timing import Calendar

_MAX_WRITES_PER_CALL = 200
_MAX_BYTES_PER_CALL = 1 << 20
_MAX_DELETIONS_PER_CALL = 100

ANY_JOB = b"*"


class TriggerWrite(Struct, frozen=True, gc=False):
    """Writes a trigger if its stored record is `expected_record`."""

    key: str
    expected_record: bytes
    record: bytes
    map: bytes | bool
    """False keeps the stored map, and b"" deletes it."""
    skipped: SkippedRange | None = None
    replaces: tuple[str, bytes] | None = None
    """The key and expected record of a trigger that this one continues, which is deleted in the same step."""
    fingerprint: bytes | None = None
    """Set for an unnamed trigger of a stored job, to keep the job's trigger lookup complete."""


class TriggerLookupReply(NamedTuple):
    token: bytes
    is_complete: bool
    max_number: int
    trigger_key: str | None


class JobWrite(Struct, gc=False):
    """One job's changes, which are made together if all records are as expected."""

    job: str
    expected_record: bytes
    """The whole record, only its generation id, ANY_JOB, or b"" for a new job."""
    record: bytes | bool
    """False keeps the stored record."""
    expected_map_version: bytes
    map: bytes | bool
    trigger_writes: list[TriggerWrite]
    deleted_trigger_keys: Sequence[str] = ()
    insert_due_ms: int | None = None
    """The trigger's due time, if the job and its only trigger are new, active and have the default priority,
    and the trigger names no calendar. Such a write can take the fast path."""

    def to_wire(self) -> tuple[object, ...]:
        """Return the values that write_jobs.lua takes."""
        return (
            self.job,
            self.expected_record,
            self.record,
            self.expected_map_version,
            self.map,
            list(map(astuple, self.trigger_writes)),
            self.deleted_trigger_keys,
        )


class CalendarWriteResult(StrEnum):
    STORED = "stored"
    SAME = "same"
    EXISTS = "exists"


class DeletedKeys(NamedTuple):
    jobs: list[str]
    triggers: list[str]


def _split_large_writes(writes: Iterable[JobWrite]) -> Iterator[JobWrite]:
    for write in writes:
        if len(write.trigger_writes) + len(write.deleted_trigger_keys) <= _MAX_WRITES_PER_CALL:
            yield write
        else:
            yield from _split_write(write)


def _split_write(write: JobWrite) -> Iterator[JobWrite]:
    """Split the write of a job with very many triggers, so that no script holds Redis for long."""
    trigger_writes, size = write.trigger_writes, _MAX_WRITES_PER_CALL
    yield replace(write, trigger_writes=trigger_writes[:size], deleted_trigger_keys=[])
    generation_id = get_job_generation_id(
        write.record if isinstance(write.record, bytes) else write.expected_record
    )
    for batch in batched(trigger_writes[size:], size):
        yield JobWrite(write.job, generation_id, False, b"", False, batch, [])
    replaced_keys = {key for key, _ in filter(None, (each.replaces for each in trigger_writes))}
    for keys in batched((key for key in write.deleted_trigger_keys if key not in replaced_keys), size):
        yield JobWrite(write.job, generation_id, False, b"", False, [], keys)


def _batch_writes(writes: Iterable[JobWrite]) -> Iterator[list[JobWrite]]:
    batch: list[JobWrite] = []
    write_count = size = 0
    for write in _split_large_writes(writes):
        batch.append(write)
        write_count += len(write.trigger_writes) + len(write.deleted_trigger_keys) or 1
        size += len(write.map) if isinstance(write.map, bytes) else 0
        for trigger_write in write.trigger_writes:
            size += len(trigger_write.map) if isinstance(trigger_write.map, bytes) else 0
        if write_count >= _MAX_WRITES_PER_CALL or size >= _MAX_BYTES_PER_CALL:
            yield batch
            batch, write_count, size = [], 0, 0
    if batch:
        yield batch


def _interleave_data_maps(keys: Sequence[str], writes: Sequence[JobWrite | TriggerWrite]) -> list[object]:
    """Return the key and the data map of each write that has one, as a flat list."""
    return [value for key, write in zip(keys, writes, strict=True) if write.map for value in (key, write.map)]


def _list_job_trigger_members(jobs: Sequence[str], triggers: Sequence[str]) -> list[str]:
    """Return the members to add to `job_triggers`, which omits each job's first trigger."""
    pairs = zip(jobs, triggers, strict=True)
    return [f"{job}\t{trigger}" for job, trigger in pairs if trigger != get_first_trigger_key(job)]


def _interleave(names: Sequence[object], values: Sequence[object]) -> list[object]:
    arguments: list[object] = [None] * (2 * len(values))
    arguments[::2], arguments[1::2] = names, values
    return arguments


def _add_zero_scores(members: Sequence[str]) -> list[object]:
    return _interleave(["0"] * len(members), members)


class DefinitionWriter:
    def __init__(self, session: Session) -> None:
        self._session = session

    def _try_insert_jobs(self, writes: Sequence[JobWrite], options: Iterable[bytes]) -> bool:
        """Write all of `writes` on the fast path and return True, or write nothing."""
        due_times = [write.insert_due_ms for write in writes if write.insert_due_ms is not None]
        if len(due_times) < len(writes) or not fast_paths.is_enabled:
            return False
        templates = list(map(get_job_template, options))
        if any(template.limits or template.deadline for template in templates):
            return False
        jobs = [write.job for write in writes]
        trigger_writes = [write.trigger_writes[0] for write in writes]
        triggers = [write.key for write in trigger_writes]
        reply = self._session.call(
            "insert_jobs",
            jobs=jobs,
            triggers=triggers,
            queues=list({template.queue for template in templates}),
            earliest_due_ms=min(due_times),
            job_records=_interleave(jobs, [write.record for write in writes]),
            job_maps=_interleave_data_maps(jobs, writes),
            job_index=_add_zero_scores(jobs),
            trigger_records=_interleave(triggers, [write.record for write in trigger_writes]),
            trigger_maps=_interleave_data_maps(triggers, trigger_writes),
            trigger_index=_add_zero_scores(triggers),
            job_triggers=_add_zero_scores(_list_job_trigger_members(jobs, triggers)),
            due=_interleave(list(map(str, due_times)), triggers),
        )
        return bool(reply)

    def write_jobs(self, writes: Iterable[JobWrite]) -> set[str]:
        """Return the jobs whose writes were left out, because they had changed since they were read."""
        conflicts = set()
        for batch in _batch_writes(writes):
            options = {get_job_options(write.record) for write in batch if isinstance(write.record, bytes)}
            if self._try_insert_jobs(batch, options):
                continue
            limit_rules = encode_limit_rules(map(get_job_template, filter(has_routing, options)))
            indexes = self._session.call(
                "write_jobs", writes=list(map(JobWrite.to_wire, batch)), limit_rules=limit_rules
            )
            conflicts |= {batch[index].job for index in indexes}
        return conflicts

    def query_trigger_lookup(self, job: str, fingerprint: bytes) -> TriggerLookupReply | None:
        """Look up an unnamed trigger, and create an empty index if needed. Return None for a small job."""
        reply = self._session.call("update_trigger_lookup", job=job, fingerprint=fingerprint)
        if reply is None:
            return None
        token, is_complete, max_number, key = reply
        return TriggerLookupReply(token, bool(is_complete), int(max_number or 1), key and key.decode())

    def add_to_trigger_lookup(
        self, job: str, token: bytes, entries: Iterable[tuple[bytes, str]], *, is_last: bool
    ) -> None:
        """Add pairs of a fingerprint and a key to the index, unless it no longer has `token`."""
        values = [value for entry in entries for value in entry]
        self._session.call("update_trigger_lookup", job=job, token=token, entries=values, is_last=is_last)

    def delete_triggers(self, keys: Iterable[str]) -> list[str]:
        """Return the triggers that existed."""
        deleted_keys: list[str] = []
        for batch in batched(keys, _MAX_DELETIONS_PER_CALL):
            triggers, _, _ = self._session.call("delete_jobs", triggers=batch, jobs=())
            deleted_keys += map(bytes.decode, triggers)
        return deleted_keys

    def delete_jobs(self, keys: Iterable[str], *, deletes_history: bool = False) -> DeletedKeys:
        """Return the jobs that existed, and their triggers."""
        deleted = DeletedKeys([], [])
        for batch in batched(keys, _MAX_DELETIONS_PER_CALL):
            while batch:
                triggers, jobs, done_count = self._session.call(
                    "delete_jobs", triggers=(), jobs=batch, deletes_history=deletes_history
                )
                deleted.jobs.extend(map(bytes.decode, jobs))
                deleted.triggers.extend(map(bytes.decode, triggers))
                del batch[:done_count]
        return deleted

    def set_paused(
        self,
        is_paused: bool,
        *,
        jobs: Sequence[str] = (),
        triggers: Sequence[str] = (),
        groups: Sequence[str] = (),
    ) -> int:
        """Return how many of the jobs and triggers exist."""
        return int(
            self._session.call("set_paused", is_paused=is_paused, jobs=jobs, triggers=triggers, groups=groups)
        )

    def write_calendar(self, name: str, calendar: Calendar, replace: bool) -> CalendarWriteResult:
        reply = self._session.call(
            "write_calendar", name=name, calendar=msgpack.packb(calendar.spec()), replace=replace
        )
        return CalendarWriteResult(reply.decode())

    def delete_calendar(self, name: str) -> bool:
        """Return whether the calendar existed. Raises SchedulerError if a trigger uses it."""
        reply = self._session.call("write_calendar", name=name)
        if isinstance(reply, list):
            triggers = ", ".join(member.decode().partition("\t")[2] for member in reply)
            raise SchedulerError(
                f"The calendar {name!r} is in use, by {triggers}. Unschedule its triggers first."
            )
        return bool(reply == b"deleted")
