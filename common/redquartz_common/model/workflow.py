"""A workflow as a value: task calls with dependencies between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Generic, TypeVar, cast

import msgspec

from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey
from redquartz_common.model.runs import Outcome
from redquartz_common.model.task_call import TaskCall
from redquartz_common.serialization import Placeholder
from redquartz_common.validation import check_name

MAX_STEPS = 100_000

_Result = TypeVar("_Result")
_Result_co = TypeVar("_Result_co", covariant=True)


class _StepResult(Placeholder):
    def __init__(self, step: "Step[Any]") -> None:
        super().__init__(step.index)
        self.step = step

    def __repr__(self) -> str:
        return f"<result of step {self.step.name!r}>"

    def __bool__(self) -> bool:
        raise InvalidValueError(
            f"The result of step {self.step.name!r} is not known yet, so it cannot be tested. "
            "Pass it to a later step, which can return a workflow that depends on it."
        )


class Step(msgspec.Struct, Generic[_Result_co], frozen=True, eq=False):
    """One call in a workflow. `Workflow.add` creates it."""

    workflow: "Workflow"
    index: int
    name: str
    call: TaskCall[_Result_co]
    dependency_indexes: tuple[int, ...]
    always: bool

    @property
    def result(self) -> _Result_co:
        """A placeholder for the step's result, to use anywhere in the arguments of a later step."""
        return cast(_Result_co, _StepResult(self))

    def __repr__(self) -> str:
        return f"Step({self.name!r})"


class Workflow:
    """Return one from a job or a task, or pass it to `Scheduler.enqueue`. Its result is its last step's."""

    def __init__(self) -> None:
        self._steps: list[Step[Any]] = []

    @property
    def steps(self) -> Sequence[Step[Any]]:
        return self._steps

    def add(
        self,
        call: TaskCall[_Result],
        *,
        name: str | None = None,
        after: Step[Any] | Iterable[Step[Any]] = (),
        always: bool = False,
    ) -> Step[_Result]:
        """Add a step that starts when the steps in `after`, and those whose results it uses, have succeeded.

        With `always`, it starts when they have ended in any way, and gets None for a missing result.
        """
        if not isinstance(call, TaskCall):
            raise InvalidValueError(f"A step is a TaskCall, such as extract.bind(day), not {call!r:.80}.")
        if len(self._steps) >= MAX_STEPS:
            raise InvalidValueError(
                f"A workflow has at most {MAX_STEPS:,} steps. Let a step return a workflow with the others."
            )
        if call.options.debounce_ms:
            raise InvalidValueError(f"The step {call.name} has debounce=, but every step runs exactly once.")
        indexes = self._list_dependency_indexes(call, after) if after != () or call.placeholders else ()
        step_name = call.name if name is None else check_name(name, "step name")
        step = Step(self, len(self._steps), step_name, call, indexes, bool(always))
        self._steps.append(step)
        return step

    def _list_dependency_indexes(
        self, call: TaskCall[Any], after: Step[Any] | Iterable[Step[Any]]
    ) -> tuple[int, ...]:
        dependencies = list(after) if isinstance(after, Iterable) and not isinstance(after, str) else [after]
        dependencies += (each.step if isinstance(each, _StepResult) else each for each in call.placeholders)  # type: ignore[misc]
        for dependency in dependencies:
            self._check_dependency(dependency, call)
        return tuple(dict.fromkeys(dependency.index for dependency in dependencies))

    def _check_dependency(self, dependency: object, call: TaskCall[Any]) -> None:
        if not isinstance(dependency, Step):
            raise InvalidValueError(f"after= takes the steps that add() returned, not {dependency!r:.80}.")
        if dependency.workflow is not self:
            raise InvalidValueError(
                f"The call of {call.name} depends on {dependency!r}, which belongs to another workflow."
            )

    def __repr__(self) -> str:
        return f"<Workflow of {len(self._steps)} steps>"


class StepState(StrEnum):
    PENDING = "pending"
    """It waits for its dependencies."""
    ENQUEUED = "enqueued"
    """It has a run, which is waiting, running or being retried."""
    FINISHED = "finished"


@dataclass(frozen=True, slots=True)
class StepInfo:
    """The current state of one step of a stored workflow."""

    index: int
    name: str
    job_key: JobKey
    dependency_indexes: tuple[int, ...]
    always: bool
    state: StepState
    run_id: str | None = None
    outcome: Outcome | None = None
    reason: str = ""
    fire_time: datetime | None = None
    duration: timedelta | None = None
    workflow_id: str | None = None
    """The workflow that the step returned."""


@dataclass(frozen=True, slots=True)
class WorkflowInfo:
    """A stored workflow, with one page of its steps."""

    id: str
    run_id: str
    """The run that the workflow finishes."""
    step_count: int
    unfinished_count: int
    is_cancelled: bool
    steps: list[StepInfo] = field(default_factory=list)
