"""Reads a workflow as a tree of steps, with the state of each step's run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

from redquartz.client import Client
from redquartz.inspection.run_summary import RunSummary
from redquartz.inspection.runs import RunReader
from redquartz.workflow_lookup import find_workflow
from redquartz_common.model.runs import RunState
from redquartz_common.model.workflow import StepInfo, StepState, WorkflowInfo

_PAGE_SIZE = 500


@dataclass(frozen=True, slots=True)
class StepSummary:
    step: StepInfo
    path: tuple[str, ...]
    """The names of the steps whose workflows contain this one, then its own name."""
    last_sibling_flags: tuple[bool, ...]
    """For each element of `path`, whether it is the last step of its workflow."""
    open_run: RunSummary | None
    """The step's unfinished run, if a bounded search found it."""

    @property
    def state(self) -> str:
        """The outcome, or else the state of the step's run, or else the StepState."""
        return self.step.outcome or (self.open_run.state if self.open_run else self.step.state)

    @property
    def is_awaited(self) -> bool:
        """Whether the workflow waits for this step's own run, rather than for other steps."""
        return self.step.state is StepState.ENQUEUED and self.step.workflow_id is None

    def get_duration(self, now: datetime) -> timedelta | None:
        """Return how long the step took, or how long it has been running at `now`."""
        run = self.open_run
        return now - run.since if run and run.state is RunState.RUNNING and run.since else self.step.duration


class WorkflowReader:
    def __init__(self, scheduler: Client) -> None:
        self._scheduler = scheduler

    def _read_page(self, identifier: str, offset: int, limit: int) -> WorkflowInfo | None:
        return find_workflow(self._scheduler._store, identifier, offset, limit)

    def find_workflow(self, run_id: str) -> WorkflowInfo | None:
        """Return the counts, without steps, of the workflow that finishes the run `run_id`."""
        return self._read_page(run_id, 0, 0)

    def walk_steps(self, workflow_id: str) -> Iterator[StepSummary]:
        """Iterate lazily over the steps, each followed by those of the workflow that it returned."""
        open_runs = {run.run_id: run for run in RunReader(self._scheduler._store).list_open_runs(None)}
        # An explicit stack, because workflows can be nested more deeply than Python's recursion limit.
        stack = [self._scan_steps(workflow_id, None, open_runs)]
        while stack:
            summary = next(stack[-1], None)
            if summary is None:
                stack.pop()
                continue
            yield summary
            if summary.step.workflow_id is not None:
                stack.append(self._scan_steps(summary.step.workflow_id, summary, open_runs))

    def _scan_steps(
        self, workflow_id: str, parent: StepSummary | None, open_runs: dict[str, RunSummary]
    ) -> Iterator[StepSummary]:
        parent_path, parent_flags = (parent.path, parent.last_sibling_flags) if parent else ((), ())
        for offset in count(0, _PAGE_SIZE):
            page = self._read_page(workflow_id, offset, _PAGE_SIZE)
            if page is None or not page.steps:
                return
            for step in page.steps:
                yield StepSummary(
                    step=step,
                    path=(*parent_path, step.name),
                    last_sibling_flags=(*parent_flags, step.index == page.step_count - 1),
                    open_run=open_runs.get(step.run_id or ""),
                )
            if offset + len(page.steps) == page.step_count:
                return
