"""Stores, starts and reads workflows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from redquartz_common import serialization
from redquartz_common.iterables import batched, prefetch_batches
from redquartz_common.keys import JobKey
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.runs import Origin, ParentRun
from redquartz_common.model.workflow import StepInfo, StepState, Workflow, WorkflowInfo
from redquartz_common.store.calls import encode_call
from redquartz_common.store.runs import TaskDefinition
from redquartz_common.store.schema.constants import WORKFLOW_FIELD_OVERHEAD_BYTES, HandleState
from redquartz_common.store.schema.history_entry import HistoryLine
from redquartz_common.store.schema.job_record import encode_job_options
from redquartz_common.store.schema.run_record import (
    RunId,
    StoredRun,
    build_trigger_prefix,
    create_trigger_key,
    parse_parent,
)
from redquartz_common.store.schema.workflow_record import (
    WorkflowField,
    WorkflowId,
    encode_dependents,
    encode_step_call,
    parse_step_description,
)
from redquartz_common.store.session import Session

DIRECT_WORKFLOW_JOB = JobDetail("redquartz:Workflow", "workflow")
"""Stands for the job of a workflow that a client starts directly. It is never stored."""

_MAX_FIELDS_PER_CALL = 2000
_MAX_BYTES_PER_CALL = 1 << 20
_MAX_TASKS_PER_CALL = 50
_MAX_RESULTS_PER_READ = 500


def _batch_fields(fields: Iterable[tuple[str, str | bytes]]) -> Iterator[list[str | bytes]]:
    values: list[str | bytes] = []
    size = 0
    for name, value in fields:
        values += name, value
        size += len(value)
        if len(values) >= 2 * _MAX_FIELDS_PER_CALL or size >= _MAX_BYTES_PER_CALL:
            yield values
            values, size = [], 0
    if values:
        yield values


def _contains_placeholder(value: object) -> bool:
    placeholders: list[serialization.Placeholder] = []
    serialization.encode(value, placeholders=placeholders)
    return bool(placeholders)


def _describe_step(index: int, stored_call: bytes, state: bytes | None, child_id: bytes | None) -> StepInfo:
    name, job, dependency_indexes, always = parse_step_description(stored_call)
    details: dict[str, Any] = {"state": StepState.PENDING}
    if state and state.startswith(HandleState.UNFINISHED.encode()):
        details = {"state": StepState.ENQUEUED, "run_id": state.decode().removeprefix(HandleState.UNFINISHED)}
    elif state:
        record = HistoryLine.parse(state.removeprefix(HandleState.FINISHED.encode())).to_record(job)
        details = {
            name: getattr(record, name) for name in ("run_id", "outcome", "reason", "fire_time", "duration")
        }
        details["state"] = StepState.FINISHED
    workflow_id = child_id.decode() if child_id else None
    return StepInfo(
        index, name, JobKey.stored(job), tuple(dependency_indexes), always, workflow_id=workflow_id, **details
    )


class WorkflowStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys = session.keys

    def stage(self, workflow: Workflow, step_trigger: str | None = None, headers: bytes | None = None) -> str:
        """Write `workflow` in chunks, and return its id. Until it is opened, it is invisible and expires.

        `step_trigger` is the trigger key of the step that returned it, if a step did.
        """
        workflow_id = WorkflowId.create(
            None if step_trigger is None else WorkflowId.from_step_trigger(step_trigger)
        )
        task_indexes: dict[int, int] = {}
        tasks: list[TaskDefinition] = []

        def encode_calls() -> Iterator[tuple[str, bytes]]:
            for step in workflow.steps:
                (task, _, _), extras = encode_call(step.call, headers)
                if extras and any(map(_contains_placeholder, step.call.key_arguments.values())):
                    # A worker resolves the keys when the results are known.
                    extras.pop("limits", None)
                    extras.pop("fairness", None)
                if id(task) not in task_indexes:
                    task_indexes[id(task)] = len(tasks)
                    tasks.append(task)
                yield (
                    workflow_id.get_field(WorkflowField.CALL, step.index),
                    encode_step_call(task_indexes[id(task)], step, extras),
                )

        field_batches = _batch_fields(chain(encode_calls(), encode_dependents(workflow_id, workflow.steps)))
        is_large = len(workflow.steps) > _MAX_FIELDS_PER_CALL
        for values in prefetch_batches(field_batches) if is_large else field_batches:
            self._stage_part(workflow_id, values, ())
        # The count comes last, so a workflow that has it is complete.
        count_field: list[str | bytes] = [
            workflow_id.get_field(WorkflowField.STEP_COUNT),
            str(len(workflow.steps)),
        ]
        *batches, last_batch = list(batched(enumerate(tasks), _MAX_TASKS_PER_CALL)) or [[]]
        for batch in batches:
            self._stage_part(workflow_id, (), batch)
        self._stage_part(workflow_id, count_field, last_batch)
        return str(workflow_id)

    def _stage_part(
        self,
        workflow_id: WorkflowId,
        fields: Sequence[str | bytes],
        tasks: Sequence[tuple[int, TaskDefinition]],
    ) -> None:
        size = sum(map(len, fields[1::2])) + len(fields) * WORKFLOW_FIELD_OVERHEAD_BYTES
        self._session.call("stage_workflow", workflow=str(workflow_id), fields=fields, size=size, tasks=tasks)

    def start(self, workflow: Workflow, headers: bytes | None = None) -> str:
        """Start `workflow` without a job, and return the id of the run that it finishes."""
        workflow_id = self.stage(workflow, headers=headers)
        run_id = self._session.call(
            "start_workflow",
            workflow=workflow_id,
            job=str(DIRECT_WORKFLOW_JOB.key),
            trigger=create_trigger_key(build_trigger_prefix(Origin.MANUAL, workflow_id)),
            options=encode_job_options(DIRECT_WORKFLOW_JOB),
        )
        return str(run_id.decode())

    def _read_fields(self, workflow_id: WorkflowId, fields: Iterable[str]) -> list[bytes | None]:
        values: list[bytes | None] = self._session.read_page(
            "HMGET", self._keys.workflow + workflow_id.root, *fields
        )
        return values

    def decode_arguments(self, step_trigger: str, packed_arguments: bytes) -> Any:
        """Decode a step's arguments, replacing each placeholder with the result of its step."""
        indexes: set[int] = set()
        arguments = serialization.decode(packed_arguments, indexes.add)
        if not indexes:
            return arguments
        workflow_id = WorkflowId.from_step_trigger(step_trigger)
        results: dict[int, bytes | None] = {}
        for batch in batched(indexes, _MAX_RESULTS_PER_READ):
            values = self._read_fields(
                workflow_id, (workflow_id.get_field(WorkflowField.RESULT, index) for index in batch)
            )
            results.update(zip(batch, values, strict=True))
        return serialization.decode(
            packed_arguments,
            lambda index: serialization.decode(packed) if (packed := results[index]) else None,
        )

    def decode_run_data(self, run: StoredRun) -> dict[str, Any]:
        """Decode the run's own data as its function receives it."""
        if run.data and run.origin is Origin.STEP:
            return dict(self.decode_arguments(run.trigger, run.data))
        return dict(serialization.decode_map(run.data))

    def get_parent(self, step_trigger: str) -> ParentRun | None:
        workflow_id = WorkflowId.from_step_trigger(step_trigger)
        (completion,) = self._read_fields(workflow_id, [workflow_id.get_field(WorkflowField.COMPLETION)])
        return None if completion is None else self.resolve_parent_data(parse_parent(completion))

    def resolve_parent_data(self, parent: ParentRun) -> ParentRun:
        """Replace the placeholders in `parent.data`, which it has only if `parent` is a step."""
        parent_id = RunId.parse(parent.run_id)
        if parent_id is None or parent_id.origin is not Origin.STEP:
            return parent
        return replace(
            parent,
            data=self.decode_arguments(parent_id.trigger, serialization.encode(parent.data, placeholders=[])),
        )

    def get_info(self, identifier: str, first_index: int, max_step_count: int) -> WorkflowInfo | None:
        """Return the workflow with the id `identifier`, or None if it is not open or retained."""
        workflow_id = WorkflowId.parse(identifier)
        names = (
            WorkflowField.PARENT,
            WorkflowField.STEP_COUNT,
            WorkflowField.UNFINISHED_COUNT,
            WorkflowField.CANCEL_REASON,
        )
        parent, step_count, unfinished_count, cancel_reason = self._read_fields(
            workflow_id, map(workflow_id.get_field, names)
        )
        if parent is None or step_count is None:
            return None
        steps = []
        for indexes in batched(range(first_index, min(int(step_count), first_index + max_step_count)), 200):
            calls, states, child_ids = (
                self._read_fields(workflow_id, (workflow_id.get_field(name, index) for index in indexes))
                for name in (WorkflowField.CALL, WorkflowField.STATE, WorkflowField.CHILD)
            )
            rows = zip(indexes, calls, states, child_ids, strict=True)
            steps += [
                _describe_step(index, call, state, child_id) for index, call, state, child_id in rows if call
            ]
        run_id = str(RunId.parse(parent.decode()))
        return WorkflowInfo(
            identifier, run_id, int(step_count), int(unfinished_count or 0), cancel_reason is not None, steps
        )
