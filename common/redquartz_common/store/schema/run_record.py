"""A run, as the fields of a stream entry or of a deferred run.

An entry starts with `job`, `trigger`, `scheduled` and `run`. `run` is a header with spaces between its
parts: origin, generation id, due time, previous time, next time and, if the run is counted, its
count state. All other fields are optional and named, so a feature adds a field without a migration.
lua/schema/run.lua is the counterpart of this module.
"""

import hashlib
import io
import itertools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgpack

from redquartz_common import serialization
from redquartz_common.errors import CorruptRecordError
from redquartz_common.iterables import convert_pairs_to_dict
from redquartz_common.keys import JobKey
from redquartz_common.model.runs import Origin, Outcome, ParentRun
from redquartz_common.store.schema.constants import DEFAULT_PRIORITY
from redquartz_common.timing import from_ms

NO_VALUE = b"-"
TASK_HEADER = b"task - - - -"
STEP_HEADER = b"step - - - -"
TRIGGER_PREFIXES = {
    Origin.MANUAL: "MANUAL.",
    Origin.FOLLOW_UP: "AFTER.",
    Origin.TASK: "TASK.",
    Origin.STEP: "STEP.",
}
"""A run that no trigger fired has a generated trigger key, which makes its id unique."""
_ORIGINS_BY_GROUP = {prefix.rstrip("."): origin for origin, prefix in TRIGGER_PREFIXES.items()}
_key_counter = itertools.count()
_RUN_ID = re.compile(r"(?P<trigger>.+)@(?P<scheduled>-?[0-9]+)(?:~(?P<suffix>[^~@+]+))?\+*")

TEXT_FIELDS = ("run_id_suffix", "fairness", "limits", "unique", "ancestors", "workflow")
BYTES_FIELDS = ("data", "headers", "options", "job_data", "parent")
NUMBER_FIELDS = ("attempt", "crashes", "priority", "position")
FLAG_FIELDS = ("is_recovering", "is_forced", "is_catch_up", "has_handle", "retains_data")
OPTIONAL_FIELDS = (*TEXT_FIELDS, *BYTES_FIELDS, *NUMBER_FIELDS, *FLAG_FIELDS)
STORE_FIELDS = ("data", "options", "priority", "position", "fairness", "limits", "unique")
"""The optional fields that a worker does not need, or that a fetch delivers in another form."""


class CountState:
    """How a run is counted in `run_counts`. It is not counted while nothing depends on it."""

    UNFINISHED = b"unfinished"
    WAITING = b"waiting"


class RunId(NamedTuple):
    trigger: str
    scheduled_ms: int
    suffix: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _RUN_ID.fullmatch(text)
        return cls(match["trigger"], int(match["scheduled"]), match["suffix"]) if match else None

    @property
    def origin(self) -> Origin:
        return get_origin(self.trigger, self.suffix)

    def __str__(self) -> str:
        return f"{self.trigger}@{self.scheduled_ms}" + (f"~{self.suffix}" if self.suffix else "")


def get_origin(trigger: str, suffix: str | None) -> Origin:
    """Derive the origin of a history record, which does not store it."""
    return _ORIGINS_BY_GROUP.get(trigger.partition(".")[0], Origin.BACKFILL if suffix else Origin.TRIGGER)


def build_trigger_prefix(origin: Origin, routing_key: str) -> str:
    """Return the start of generated trigger keys. It hashes `routing_key`, so a run id implies a shard."""
    return TRIGGER_PREFIXES[origin] + hashlib.blake2b(routing_key.encode(), digest_size=2).hexdigest()


def create_trigger_key(prefix: str) -> str:
    return prefix + os.urandom(8).hex()


def create_ordered_trigger_key(prefix: str) -> str:
    """Return a key that sorts after this process's earlier ones.

    Timers of equal time are released by key, and a sorted set is faster if its members leave it in order.
    """
    return f"{prefix}{next(_key_counter) % 16**6:06x}{os.urandom(5).hex()}"


def create_run_id_suffix() -> str:
    return os.urandom(3).hex()


def _encode_time(time_ms: int | None) -> bytes:
    return NO_VALUE if time_ms is None else b"%d" % time_ms


def _decode_time(text: bytes) -> int | None:
    return None if text == NO_VALUE else int(text)


def build_trigger_header(generation_id: bytes, due_ms: int, previous_ms: bytes, next_ms: int | None) -> bytes:
    """Return the header of a trigger's uncounted run."""
    if next_ms is None:
        return b"trigger %b %d %b -" % (generation_id, due_ms, previous_ms or NO_VALUE)
    return b"trigger %b %d %b %d" % (generation_id, due_ms, previous_ms or NO_VALUE, next_ms)


def get_counted_generation_id(header: bytes) -> bytes | None:
    """Return the generation id under which the run is counted, or None if it is not counted."""
    if header.endswith((CountState.UNFINISHED, CountState.WAITING)):
        _origin, generation_id, _rest = header.split(b" ", 2)
        return generation_id
    return None


@dataclass(slots=True)
class StoredRun:
    job: str
    trigger: str
    scheduled_ms: int
    origin: Origin
    generation_id: bytes = NO_VALUE
    """Of the trigger for the origins TRIGGER and BACKFILL, and of the job for MANUAL and FOLLOW_UP."""
    due_ms: int | None = None
    previous_ms: int | None = None
    next_ms: int | None = None
    count_state: bytes | None = None

    run_id_suffix: str | None = None
    """Distinguishes a backfill, or the retry of a dead run, from the first run of the same time."""
    data: bytes | None = None
    """The run's own packed data map. A trigger's run reads the trigger's map instead."""
    headers: bytes | None = None
    """Trace headers, in msgpack."""
    options: bytes | None = None
    """Job options that replace those of the stored job. A run that has them needs no stored job."""
    job_data: bytes | None = None
    """A packed data map that replaces the job's, unless the job is stateful and still stored."""
    parent: bytes | None = None
    ancestors: str | None = None
    """The jobs in the chain of follow-ups that led to this run."""
    workflow: str | None = None
    """The id of the workflow that finishes the run."""
    attempt: int = 1
    crashes: int = 0
    priority: int = DEFAULT_PRIORITY
    position: int | None = None
    """The run's position in line: the microsecond at which it first became due."""
    fairness: str | None = None
    limits: str | None = None
    """The permits of the run's limits. None until they are resolved from its data."""
    unique: str | None = None
    wait_list: str | None = field(default=None, compare=False)
    """Only a deferred run has one, so it is never a field of an entry."""
    is_recovering: bool = False
    is_forced: bool = False
    """It runs although its job or trigger is paused."""
    is_catch_up: bool = False
    """The misfire policy no longer applies to it."""
    has_handle: bool = False
    """Its outcome is kept for a handle. Manual runs and task calls have one without this field."""
    retains_data: bool = False
    """Its data is kept with that outcome."""

    @property
    def run_id(self) -> str:
        return str(RunId(self.trigger, self.scheduled_ms, self.run_id_suffix))

    @property
    def fire_instance_id(self) -> str:
        return str(RunId(self.trigger, self.scheduled_ms))

    @classmethod
    def from_fields(cls, fields: Mapping[bytes, bytes]) -> Self:
        """Parse the fields of a stream entry. Raises CorruptRecordError."""
        try:
            origin, generation_id, due, previous, following, *count_state = fields[b"run"].split(b" ")
            run = cls(
                fields[b"job"].decode(),
                fields[b"trigger"].decode(),
                int(fields[b"scheduled"]),
                Origin(origin.decode()),
                generation_id,
                _decode_time(due),
                _decode_time(previous),
                _decode_time(following),
                count_state[0] if count_state else None,
            )
            for name, value in fields.items():
                if decode := _DECODERS.get(name):
                    setattr(run, name.decode(), decode(value))
        except (KeyError, ValueError) as error:
            raise CorruptRecordError(f"The stored run cannot be read: {error!r}") from None
        return run

    @classmethod
    def from_deferred(cls, member: str, body: bytes) -> Self:
        """Parse a field of `deferred_runs`, whose name supplies the parts of the run id."""
        run_id = RunId.parse(member)
        if run_id is None:
            raise CorruptRecordError(f"The deferred run {member!r} has no valid run id.")
        job, header, wait_list, *optional_fields = msgpack.Unpacker(io.BytesIO(body), raw=True)
        identity = {b"trigger": run_id.trigger.encode(), b"scheduled": b"%d" % run_id.scheduled_ms}
        run = cls.from_fields(
            {b"job": job, b"run": header, **identity, **convert_pairs_to_dict(optional_fields)}
        )
        run.wait_list = wait_list.decode() if wait_list else None
        return run

    def to_fields(self) -> list[bytes]:
        """Return alternating names and values, as XADD and `Run.parse_fields` take them."""
        times = map(_encode_time, (self.due_ms, self.previous_ms, self.next_ms))
        header = [self.origin.encode(), self.generation_id, *times, *filter(None, [self.count_state])]
        fields = [b"job", self.job.encode(), b"trigger", self.trigger.encode()]
        fields += [b"scheduled", b"%d" % self.scheduled_ms, b"run", b" ".join(header)]
        for name in OPTIONAL_FIELDS:
            value = getattr(self, name)
            if value != getattr(_DEFAULT_RUN, name):
                fields += [name.encode(), _encode_field(value)]
        return fields

    def decode_headers(self) -> dict[str, str]:
        return dict(msgpack.unpackb(self.headers)) if self.headers else {}

    def decode_parent(self) -> ParentRun | None:
        return None if self.parent is None else parse_parent(self.parent)


def parse_parent(stored: bytes) -> ParentRun:
    parent = msgpack.unpackb(stored, raw=True)
    outcome, result, error = (parent.get(name) for name in (b"outcome", b"result", b"error"))
    job_data, own_data = (serialization.decode_map(parent.get(name)) for name in (b"job_data", b"data"))
    return ParentRun(
        job_key=JobKey.stored(parent[b"job"].decode()),
        run_id=parent[b"run_id"].decode(),
        scheduled_fire_time=from_ms(int(parent[b"scheduled"])),
        data={**job_data, **own_data},
        outcome=Outcome(outcome.decode()) if outcome else None,
        result=serialization.decode(result) if result else None,
        error=error.decode() if error else None,
    )


def encode_headers(headers: Mapping[str, str]) -> bytes | None:
    return msgpack.packb(headers) if headers else None


def _encode_field(value: str | bytes | int) -> bytes:
    if isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else b"%d" % value


_DEFAULT_RUN = StoredRun("", "", 0, Origin.TRIGGER)
_DECODERS: dict[bytes, Callable[[bytes], object]] = {
    **dict.fromkeys(map(str.encode, TEXT_FIELDS), bytes.decode),
    **dict.fromkeys(map(str.encode, BYTES_FIELDS), bytes),
    **dict.fromkeys(map(str.encode, NUMBER_FIELDS), int),
    **dict.fromkeys(map(str.encode, FLAG_FIELDS), bool),
}
