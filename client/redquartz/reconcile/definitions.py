"""Jobs and triggers in their serialized form, which is computed once and compared with stored records."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from redquartz_common import serialization
from redquartz_common.errors import CorruptRecordError, InvalidValueError
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.store.catalog import StoredTrigger
from redquartz_common.store.schema.data_map import compute_map_digest, encode_map_with_digest
from redquartz_common.store.schema.job_record import create_generation_id, encode_job_options
from redquartz_common.store.schema.manifest import Fingerprint, compute_fingerprint
from redquartz_common.store.schema.trigger_record import TriggerRecord
from redquartz_common.timing import Trigger


def copy_record(template: TriggerRecord, job_key: str) -> TriggerRecord:
    """Return a copy of `template` that belongs to the job, in a new generation."""
    return replace(template, job=job_key.encode(), generation_id=create_generation_id())


class JobDefinition(Struct, eq=False, gc=False):
    """A job with its serialized options and data map. Pass `job`, and `options` if they are known."""

    job: JobDetail
    options: bytes = b""
    packed_map: bytes = b""
    map_digest: bytes = b""

    def __post_init__(self) -> None:
        self.options = self.options or encode_job_options(self.job)
        self.packed_map, self.map_digest = encode_map_with_digest(self.job.job_data_map)


class TriggerDefinition(Struct, eq=False, gc=False):
    """A trigger with its serialized rule and data map. Many jobs can share one instance."""

    trigger: Trigger
    key: str
    """The trigger's own key, or "" if it is unnamed."""
    template: TriggerRecord
    """A record that belongs to no job and has no position."""
    packed_map: bytes
    map_digest: bytes
    _fingerprint: Fingerprint = b""

    @classmethod
    def create(cls, trigger: Trigger) -> Self:
        key = "" if trigger.key is None else str(trigger.key)
        packed_map, map_digest = encode_map_with_digest(trigger.job_data_map)
        return cls(trigger, key, TriggerRecord.create_template(trigger), packed_map, map_digest)

    @property
    def fingerprint(self) -> Fingerprint:
        if not self._fingerprint:
            self._fingerprint = compute_fingerprint(self.key, self.template, self.map_digest)
        return self._fingerprint

    @property
    def unnamed_fingerprint(self) -> Fingerprint:
        """The fingerprint without the name, which a rescheduled unnamed trigger has in its definition."""
        return compute_fingerprint("", self.template, self.map_digest) if self.key else self.fingerprint

    def create_record(self, job_key: str, now_ms: int) -> TriggerRecord:
        """Create a record in a new generation, anchored at the trigger's start or else at `now_ms`."""
        record = copy_record(self.template, job_key)
        if not record.start_ms:
            record.anchor_ms = record.next_ms = record.due_ms = now_ms
        return record

    def has_same_data(self, stored: StoredTrigger) -> bool:
        """Return whether `stored` has this trigger's data map, in any key order."""
        return (stored.map or b"") == self.packed_map or serialization.is_equal(
            serialization.decode_map(stored.map), self.trigger.job_data_map
        )

    def is_stored_as(self, stored: StoredTrigger, record: TriggerRecord) -> bool:
        """Return whether `stored`, parsed as `record`, has this definition."""
        template = self.template
        has_same_rule = record.rule == template.rule and record.start_ms == template.start_ms
        return has_same_rule and self.has_same_data(stored)


class DefinitionCache:
    """Serializes the options and triggers that many jobs of one call share only once."""

    def __init__(self) -> None:
        self._last_attributes: dict[str, object] = {}
        self._last_options = b""
        self._last_trigger: TriggerDefinition | None = None
        self._triggers: dict[str, TriggerDefinition] = {}

    def define_job(self, job: JobDetail) -> JobDefinition:
        attributes = {**vars(job), "key": None, "job_data_map": None}
        if attributes != self._last_attributes:
            self._last_attributes, self._last_options = attributes, encode_job_options(job)
        return JobDefinition(job, self._last_options)

    def define_trigger(self, trigger: Trigger) -> TriggerDefinition:
        definition = self._last_trigger
        if definition is not None and definition.trigger is trigger:
            return definition
        if trigger.key is not None or trigger.start_ms is not None or trigger.job_data_map:  # Rarely shared.
            definition = TriggerDefinition.create(trigger)
        else:
            spec = repr(trigger.spec())
            definition = self._triggers.get(spec) or self._triggers.setdefault(
                spec, TriggerDefinition.create(trigger)
            )
        self._last_trigger = definition
        return definition


def validate_trigger(trigger: object, job_key: str) -> Trigger:
    """Return `trigger` if it is a Trigger that may belong to the job. Raise InvalidValueError otherwise."""
    if not isinstance(trigger, Trigger):
        raise InvalidValueError(f"Expected a trigger, such as CronTrigger('0 9 * * *'), not {trigger!r:.80}.")
    if trigger.job_key is not None and trigger.job_key != job_key:
        raise InvalidValueError(f"The trigger is for the job '{trigger.job_key}', not for {job_key!r}.")
    return trigger


def parse_trigger_record(stored_record: bytes) -> TriggerRecord | None:
    """Parse a stored trigger record. Return None if it is corrupt."""
    try:
        return TriggerRecord.parse(stored_record)
    except CorruptRecordError:
        return None


def compute_stored_fingerprint(stored: StoredTrigger) -> Fingerprint | None:
    """Return the fingerprint that `stored` has as an unnamed trigger, or None if it is corrupt."""
    try:
        map_digest = compute_map_digest(serialization.decode_map(stored.map))
        return compute_fingerprint("", TriggerRecord.parse(stored.record), map_digest)
    except CorruptRecordError:
        return None
