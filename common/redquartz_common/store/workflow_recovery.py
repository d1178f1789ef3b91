"""Makes an exported workflow consistent with the exported runs, which were read at other times.

Only the steps' outcomes are trusted. The counters and the agenda are derived from them, and so is which
steps need a run. A step that has ended counts only if all its dependencies have, and otherwise runs again.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgpack

from redquartz_common.model.runs import Outcome
from redquartz_common.store.backup import AgendaItem, RunImport
from redquartz_common.store.schema.constants import HandleState
from redquartz_common.store.schema.history_entry import HistoryLine
from redquartz_common.store.schema.workflow_record import WorkflowField, WorkflowId, parse_step_description

_UNFINISHED, _FINISHED = HandleState.UNFINISHED.encode(), HandleState.FINISHED.encode()
_COUNTER_PREFIXES = (WorkflowField.ARRIVALS.encode(), WorkflowField.HAS_FAILED_DEPENDENCY.encode())


def _is_derived_field(name: bytes, value: bytes) -> bool:
    _, _, local_name = name.partition(b":")
    if local_name.startswith(WorkflowField.STATE.encode()):
        return value.startswith(_UNFINISHED)
    return local_name.startswith(_COUNTER_PREFIXES)


@dataclass(slots=True)
class RecoveredWorkflow:
    """A root workflow and those nested in it."""

    fields: dict[bytes, bytes]
    step_runs: list[RunImport] = field(default_factory=list)
    agenda: list[AgendaItem] = field(default_factory=list)


class _OpenRound:
    """Recovers the current round of one open workflow."""

    def __init__(self, recovered: RecoveredWorkflow, workflow_id: WorkflowId) -> None:
        self._recovered = recovered
        self._fields = recovered.fields
        self._id = workflow_id
        self._round = self._fields[self._get_name(WorkflowField.ROUND)].decode()
        self._is_cancelled = self._get_name(WorkflowField.CANCEL_REASON) in self._fields

    def _get_name(self, name: str, index: int | str = "") -> bytes:
        return self._id.get_field(name, index).encode()

    def _add_to_agenda(self, action: str, index: int = 0) -> None:
        item = msgpack.packb((str(self._id), self._round, action, index, 0))
        self._recovered.agenda.append(AgendaItem(self._id.root, item))

    def _find_outcome(self, index: int) -> bytes | None:
        """Return the step's outcome in this round. A success counts in every later round."""
        state = self._fields.get(self._get_name(WorkflowField.STATE, index))
        if state is None:
            return None
        line = HistoryLine.parse(state.removeprefix(_FINISHED))
        is_current = line.trigger.decode() == self._id.format_step_trigger(index, self._round)
        return line.outcome if is_current or line.outcome.decode() == Outcome.SUCCEEDED else None

    def _find_run(self, index: int, runs_by_trigger: Mapping[str, RunImport]) -> RunImport | None:
        """Return the step's run. A cancelled workflow keeps none that a worker could start."""
        item = runs_by_trigger.get(self._id.format_step_trigger(index, self._round))
        return item if item and (item.is_parent or not self._is_cancelled) else None

    def _reset_step(self, index: int) -> None:
        """Delete what a step has done in the first round. A later round resumes from those fields."""
        if self._round == "1":
            for name in (WorkflowField.STATE, WorkflowField.RESULT, WorkflowField.CHILD):
                self._fields.pop(self._get_name(name, index), None)

    def _keep_run(self, index: int, item: RunImport) -> None:
        self._recovered.step_runs.append(item)
        self._fields[self._get_name(WorkflowField.STATE, index)] = _UNFINISHED + item.run.run_id.encode()
        if item.run.workflow:
            self._fields[self._get_name(WorkflowField.CHILD, index)] = item.run.workflow.encode()
        else:
            self._fields.pop(self._get_name(WorkflowField.CHILD, index), None)

    def recover_steps(self, runs_by_trigger: Mapping[str, RunImport]) -> Iterator[WorkflowId]:
        """Update the recovered workflow, and yield the nested workflows that are open."""
        step_count = int(self._fields[self._get_name(WorkflowField.STEP_COUNT)])
        success_by_index: dict[int, bool] = {}
        for index in range(step_count):
            step = parse_step_description(self._fields[self._get_name(WorkflowField.CALL, index)])
            arrivals = [
                success_by_index[other] for other in step.dependency_indexes if other in success_by_index
            ]
            if len(arrivals) < len(step.dependency_indexes):
                self._reset_step(index)
                if arrivals:
                    self._fields[self._get_name(WorkflowField.ARRIVALS, index)] = b"%d" % len(arrivals)
                if not all(arrivals):
                    self._fields[self._get_name(WorkflowField.HAS_FAILED_DEPENDENCY, index)] = b"1"
            elif outcome := self._find_outcome(index):
                success_by_index[index] = outcome.decode() == Outcome.SUCCEEDED
            elif item := self._find_run(index, runs_by_trigger):
                self._keep_run(index, item)
                if item.is_parent and item.run.workflow:
                    yield WorkflowId.parse(item.run.workflow)
            else:
                self._reset_step(index)
                self._add_to_agenda("start_step" if step.always or all(arrivals) else "skip_step", index)
        self._recover_totals(
            step_count - len(success_by_index), has_failed=not all(success_by_index.values())
        )

    def _recover_totals(self, unfinished_count: int, has_failed: bool) -> None:
        self._fields[self._get_name(WorkflowField.UNFINISHED_COUNT)] = b"%d" % unfinished_count
        if has_failed:
            self._fields.setdefault(self._get_name(WorkflowField.FAILURE), b"a step did not succeed")
        else:
            self._fields.pop(self._get_name(WorkflowField.FAILURE), None)
        if not unfinished_count:
            self._add_to_agenda("finish")
        elif self._is_cancelled:
            self._add_to_agenda("cancel_steps")


def recover_workflow(
    root_id: WorkflowId,
    fields: Mapping[bytes, bytes],
    runs_by_trigger: Mapping[str, RunImport],
    is_open: bool,
) -> RecoveredWorkflow:
    """Return what to import. Raises KeyError or ValueError if `fields` lacks a part of the definition."""
    recovered = RecoveredWorkflow(
        {name: value for name, value in fields.items() if not _is_derived_field(name, value)}
    )
    open_ids, visited_ids = [root_id] if is_open else [], set()
    while open_ids:
        if (workflow_id := open_ids.pop()) in visited_ids:
            raise ValueError(f"The workflow {workflow_id} is nested in two steps")
        visited_ids.add(workflow_id)
        open_ids += _OpenRound(recovered, workflow_id).recover_steps(runs_by_trigger)
    return recovered
