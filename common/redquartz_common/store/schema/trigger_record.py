"""A trigger's stored definition and position.

Layout: four one-character state fields, then tab-separated fields in the order of TriggerRecord.
Lua reads and edits the fields up to `calendar`, and never opens `rule`, which is msgpack.
If `utc_offset_s` is set, it follows `start_ms` in the same field, after an "@".
"""

from typing import Any, Self

import msgpack
from msgspec import Struct

from redquartz_common import serialization
from redquartz_common.errors import CorruptRecordError, InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.store.schema.constants import GENERATION_ID_LENGTH
from redquartz_common.timing import Misfire, Trigger, build_trigger, from_ms, to_duration_ms

STATUS_OFFSET, PAUSE_STATE_OFFSET, MISFIRE_POLICY_OFFSET, HAS_DATA_MAP_OFFSET = range(4)
GENERATION_ID_OFFSET = HAS_DATA_MAP_OFFSET + 2


# Plain classes, because the scheduler node compares these for every fire and enum lookups are slower.
class TriggerStatus:
    NORMAL = b"N"
    THROTTLED = b"K"
    """Not fired while too many of its earlier runs wait for a worker."""
    COMPLETE = b"C"
    """It has no further time, and is deleted when its last run is finalized."""


class PauseState:
    ACTIVE = b"0"
    PAUSED = b"1"
    RESUMED = b"2"
    """Active, but the leader has not yet applied the misfire policy to the pause."""


MISFIRE_CODES = {Misfire.FIRE_ONCE: b"O", Misfire.SKIP: b"S", Misfire.FIRE_ALL: b"A", Misfire.RESUME: b"R"}
# The state fields have few combinations, so they are decoded by lookup.
_DECODED_STATES = {
    status + pause_state + code + b"%d" % has_data_map: (status, pause_state, policy, has_data_map)
    for status in (TriggerStatus.NORMAL, TriggerStatus.THROTTLED, TriggerStatus.COMPLETE)
    for pause_state in (PauseState.ACTIVE, PauseState.PAUSED, PauseState.RESUMED)
    for policy, code in MISFIRE_CODES.items()
    for has_data_map in (False, True)
}
_SEPARATOR_COUNT = 14


def get_trigger_generation_id(stored: bytes) -> bytes:
    return stored[GENERATION_ID_OFFSET : GENERATION_ID_OFFSET + GENERATION_ID_LENGTH]


def is_trigger_paused(stored: bytes) -> bool:
    """Read the pause state alone, which also works if the rest of the record is corrupt."""
    return stored.startswith(PauseState.PAUSED, PAUSE_STATE_OFFSET)


class TriggerRecord(Struct, gc=False):
    """Times are in milliseconds since 1970. Those that are kept as decimal bytes are empty if unset."""

    status: bytes
    pause_state: bytes
    misfire_policy: Misfire
    has_data_map: bool
    generation_id: bytes
    misfire_threshold_ms: int
    misfire_cutoff_ms: int
    """Set by a worker that fetched a run too late: all times up to here count as missed."""
    due_ms: int
    """`next_ms` plus its jitter."""
    previous_ms: bytes
    priority: bytes
    job: bytes
    calendar: bytes
    next_ms: int
    excluded_since_ms: bytes
    """The first time that the calendar excluded before `next_ms`."""
    anchor_ms: int
    """The effective start."""
    start_ms: bytes
    """The start as the user gave it. It is not part of `rule`, so that many triggers share one rule."""
    traceparent: bytes
    """The trace context of the call that stored the trigger."""
    rule: bytes
    utc_offset_s: bytes = b""
    """The zone's UTC offset at `next_ms` when that was computed, which reveals a change of zone rules."""

    @classmethod
    def parse(cls, stored: bytes) -> Self:
        fields = stored.split(b"\t", _SEPARATOR_COUNT)
        try:
            (state, generation_id, threshold, cutoff, due, previous, priority, job, calendar, next_ms,
             excluded_since, anchor, start, traceparent, rule) = fields  # fmt: skip
            status, pause_state, misfire_policy, has_data_map = _DECODED_STATES[state]
            start, _, utc_offset = start.partition(b"@")
            return cls(
                status, pause_state, misfire_policy, has_data_map, generation_id, int(threshold), int(cutoff),
                int(due), previous, priority, job, calendar, int(next_ms), excluded_since, int(anchor), start,
                traceparent, rule, utc_offset,
            )  # fmt: skip
        except (ValueError, KeyError):
            raise CorruptRecordError("The stored trigger is not a trigger record.") from None

    def pack(self) -> bytes:
        start = b"%b@%b" % (self.start_ms, self.utc_offset_s) if self.utc_offset_s else self.start_ms
        return b"%b%b%b%d\t%b\t%d\t%d\t%d\t%b\t%b\t%b\t%b\t%d\t%b\t%d\t%b\t%b\t%b" % (
            self.status, self.pause_state, MISFIRE_CODES[self.misfire_policy], self.has_data_map,
            self.generation_id, self.misfire_threshold_ms, self.misfire_cutoff_ms, self.due_ms,
            self.previous_ms, self.priority, self.job, self.calendar, self.next_ms, self.excluded_since_ms,
            self.anchor_ms, start, self.traceparent, self.rule,
        )  # fmt: skip

    @classmethod
    def create_template(cls, trigger: Trigger) -> Self:
        """Create a record with no job and no generation. Its times are the trigger's start, or else 0."""
        spec = trigger.spec()
        start_ms = spec.pop("start", None)
        anchor_ms = start_ms or 0
        return cls(
            status=TriggerStatus.NORMAL,
            pause_state=PauseState.ACTIVE,
            misfire_policy=trigger.misfire,
            has_data_map=bool(trigger.job_data_map),
            generation_id=b"",
            misfire_threshold_ms=to_duration_ms(trigger.misfire_threshold),
            misfire_cutoff_ms=0,
            due_ms=anchor_ms,
            previous_ms=b"",
            priority=b"%d" % trigger.priority,
            job=b"",
            calendar=trigger.calendar.encode() if isinstance(trigger.calendar, str) else b"",
            next_ms=anchor_ms,
            excluded_since_ms=b"",
            anchor_ms=anchor_ms,
            start_ms=b"" if start_ms is None else b"%d" % start_ms,
            traceparent=b"",
            rule=msgpack.packb(spec),
        )

    def decode_spec(self) -> dict[str, Any]:
        try:
            spec: dict[str, Any] = dict(msgpack.unpackb(self.rule))
            return {**spec, "start": int(self.start_ms)} if self.start_ms else spec
        except (ValueError, TypeError, msgpack.UnpackException):
            raise CorruptRecordError("The stored trigger's rule is not readable.") from None

    def to_trigger(self, key: str, packed_map: bytes | None = None) -> Trigger:
        try:
            return build_trigger(
                self.decode_spec(),
                key=TriggerKey.stored(key),
                job_key=JobKey.stored(self.job.decode()),
                job_data_map=serialization.decode_map(packed_map) or None,
                next_fire_time=None if self.status == TriggerStatus.COMPLETE else from_ms(self.next_ms),
                previous_fire_time=from_ms(int(self.previous_ms)) if self.previous_ms else None,
                anchor_ms=self.anchor_ms,
            )
        except (InvalidValueError, ValueError, OverflowError) as error:
            raise CorruptRecordError(f"The stored trigger cannot be read: {error}") from None
