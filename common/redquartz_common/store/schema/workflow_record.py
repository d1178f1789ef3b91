"""A stored workflow.

A root workflow and all workflows nested in it share one hash, so they are deleted together and have
one routing key. A workflow's id is `ROOT.PART`, and the names of its fields start with `PART:`.
lua/schema/workflow_record.lua is the counterpart of this module.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgpack
import msgspec

from redquartz_common.model.runs import Origin
from redquartz_common.model.workflow import Step
from redquartz_common.store.schema.run_record import TRIGGER_PREFIXES

ROOT_PART = "0"
START_INDEX = -1
"""The index of the imaginary step on which all steps without dependencies depend."""
MORE_CHUNKS = "+"
_DEPENDENTS_PER_CHUNK = 50
_STEP_PREFIX = TRIGGER_PREFIXES[Origin.STEP]


class WorkflowField:
    STEP_COUNT = "count"
    UNFINISHED_COUNT = "unfinished"
    ROUND = "round"
    """How often the workflow has been opened. Each retry is a round."""
    PARENT = "parent"
    """The member of `deferred` of the run that the workflow finishes."""
    PARENT_EXPORT_ID = "parent_export"
    """The export from which that run has been imported."""
    COMPLETION = "completion"
    """What is needed to finalize that run, and what its steps get as `context.parent`."""
    FAILURE = "failure"
    CANCEL_REASON = "cancelled"
    LOCK_REQUEST_COUNT = "locks"

    # An index follows each of these.
    TASK = "task:"
    CALL = "call:"
    DEPENDENTS = "next:"
    ARRIVALS = "arrived:"
    """How many of the step's dependencies have ended in this round."""
    HAS_FAILED_DEPENDENCY = "blocked:"
    STATE = "state:"
    """HandleState.UNFINISHED and the run id, or HandleState.FINISHED and the history line."""
    RESULT = "result:"
    CHILD = "child:"
    LOCK_REQUEST = "lock:"
    """The trigger key of a step and a permit that it needs. See lua/lib/deadlocks.lua."""


class WorkflowId(NamedTuple):
    root: str
    part: str

    @classmethod
    def create(cls, parent: "WorkflowId | None") -> Self:
        return cls(parent.root, os.urandom(4).hex()) if parent else cls(os.urandom(8).hex(), ROOT_PART)

    @classmethod
    def parse(cls, text: str) -> Self:
        root, _, part = text.partition(".")
        return cls(root, part)

    @classmethod
    def from_step_trigger(cls, trigger: str) -> Self:
        """Parse the trigger key of a step's run: `STEP.ROOT.PART.INDEX.ROUND`."""
        root, part, _index, _round = trigger.removeprefix(_STEP_PREFIX).split(".")
        return cls(root, part)

    def format_step_trigger(self, index: int, round_number: str) -> str:
        return f"{_STEP_PREFIX}{self}.{index}.{round_number}"

    def get_field(self, name: str, index: int | str = "") -> str:
        return f"{self.part}:{name}{index}"

    def __str__(self) -> str:
        return f"{self.root}.{self.part}"


class StepDescription(NamedTuple):
    """The part of a step's definition that only readers need."""

    name: str
    job: str
    dependency_indexes: Sequence[int]
    always: bool


def encode_step_call(task_index: int, step: Step[Any], extras: object) -> bytes:
    job = step.call.name
    name = None if step.name == job else step.name
    description = msgspec.msgpack.encode((name, job, step.dependency_indexes, step.always))
    # Lua's msgpack has no binary type.
    packed: bytes = msgpack.packb(
        (task_index, step.call.packed_arguments, extras or False, description), use_bin_type=False
    )
    return packed


def parse_step_description(stored_call: bytes) -> StepDescription:
    *_, description = msgpack.unpackb(stored_call, raw=True)
    name, job, dependency_indexes, always = msgpack.unpackb(description)
    return StepDescription(name or job, job, dependency_indexes, always)


def encode_dependents(workflow_id: WorkflowId, steps: Sequence[Step[Any]]) -> Iterator[tuple[str, str]]:
    """Yield the fields that list each step's dependents, in chunks that one script can process.

    A dependent is written as its index, its number of dependencies, and 1 if it has `always`.
    """
    dependents: dict[int, list[str]] = defaultdict(list)
    for step in steps:
        dependency_indexes = step.dependency_indexes or (START_INDEX,)
        text = f"{step.index}:{len(dependency_indexes)}:{step.always:d}"
        for index in dependency_indexes:
            dependents[index].append(text)
    for index, texts in dependents.items():
        for start in range(0, len(texts), _DEPENDENTS_PER_CHUNK):
            end = start + _DEPENDENTS_PER_CHUNK
            field = workflow_id.get_field(
                WorkflowField.DEPENDENTS, f"{index}:{start // _DEPENDENTS_PER_CHUNK}"
            )
            yield field, " ".join(texts[start:end]) + MORE_CHUNKS * (end < len(texts))
