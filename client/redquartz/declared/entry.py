"""One declared job with its triggers."""

from collections.abc import Iterable
from typing import Self

import msgpack

from redquartz.reconcile.definitions import JobDefinition, TriggerDefinition, validate_trigger
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.store.schema.manifest import Fingerprint
from redquartz_common.timing import Trigger


class Entry:
    """`source` is the name of the module or file that declares the job."""

    __slots__ = ("definition", "job", "key", "source", "trigger_definitions", "trigger_names")

    def __init__(self, definition: JobDefinition, triggers: Iterable[TriggerDefinition], source: str) -> None:
        self.definition = definition
        self.job = definition.job
        self.key = str(self.job.key)
        self.source = source
        self.trigger_definitions = {trigger.fingerprint: trigger for trigger in triggers}
        self.trigger_names = [trigger.key for trigger in self.trigger_definitions.values() if trigger.key]
        """The keys of the named triggers."""

    @classmethod
    def create(cls, job: JobDetail, triggers: Iterable[Trigger], source: str) -> Self:
        """Validate `triggers` and serialize them with `job`."""
        definitions = [
            TriggerDefinition.create(validate_trigger(trigger, str(job.key))) for trigger in triggers
        ]
        return cls(JobDefinition(job), definitions, source)

    @property
    def triggers(self) -> dict[Fingerprint, Trigger]:
        return {fingerprint: item.trigger for fingerprint, item in self.trigger_definitions.items()}

    def serialize(self) -> bytes:
        """Return bytes that are equal for equal definitions, in every process and every release."""
        triggers = [
            (fingerprint, (trigger.template.start_ms, trigger.template.rule, trigger.map_digest))
            for fingerprint, trigger in self.trigger_definitions.items()
        ]
        triggers.sort()
        packed: bytes = msgpack.packb(
            (self.key, self.definition.options, self.definition.map_digest, triggers)
        )
        return packed
