"""Reconciles the runs, dead runs and workflows of an export, which were read at different times."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from redquartz_common.iterables import batched
from redquartz_common.model.runs import Origin
from redquartz_common.store.backup import MAX_CHUNK_FIELDS, AgendaItem, JobImport, RunImport, WorkflowChunk
from redquartz_common.store.paging import StreamEntry
from redquartz_common.store.schema.history_entry import DeadRun
from redquartz_common.store.schema.run_record import TRIGGER_PREFIXES
from redquartz_common.store.schema.workflow_record import ROOT_PART, WorkflowId
from redquartz_common.store.workflow_recovery import recover_workflow


@dataclass(slots=True)
class ConsistentRuns:
    detached_runs: list[RunImport] = field(default_factory=list)
    dead_entries: list[StreamEntry] = field(default_factory=list)
    workflow_chunks: list[WorkflowChunk] = field(default_factory=list)
    agenda: list[AgendaItem] = field(default_factory=list)


class _RunIdentities:
    """Recognizes a run that the export has in several states, because it died or was retried meanwhile."""

    def __init__(self) -> None:
        self._identities: set[str] = set()
        self.is_open_by_workflow: dict[str, bool] = {}

    def try_add(self, run_id: str, origin: Origin, workflow_id: str | None, is_open: bool = False) -> bool:
        # A retry has a new suffix. So has a backfill, but a generated trigger key has no backfills.
        identity = run_id.partition("~")[0] if origin in TRIGGER_PREFIXES else run_id
        if identity in self._identities or workflow_id in self.is_open_by_workflow:
            return False
        self._identities.add(identity)
        if workflow_id:
            self.is_open_by_workflow[workflow_id] = is_open
        return True

    def try_add_run(self, item: RunImport) -> bool:
        return self.try_add(item.run.run_id, item.run.origin, item.run.workflow, item.is_parent)

    def try_add_dead_run(self, entry: StreamEntry) -> bool:
        dead_run = DeadRun.parse(*entry)
        return self.try_add(dead_run.record.run_id, dead_run.origin, dead_run.workflow)


def make_runs_consistent(
    jobs: Iterable[JobImport],
    detached_runs: Sequence[RunImport],
    dead_entries: Iterable[StreamEntry],
    workflows: Mapping[str, Mapping[bytes, bytes]],
) -> ConsistentRuns:
    """Return each run in one state, and each workflow that has a run with the steps that it needs."""
    result, identities, step_runs = ConsistentRuns(), _RunIdentities(), {}
    kept_runs = []
    for job in jobs:
        for item in job.runs:
            identities.try_add_run(item)
    for item in detached_runs:
        if item.run.origin is Origin.STEP:
            step_runs[item.run.trigger] = item
        elif identities.try_add_run(item):
            kept_runs.append(item)
    result.dead_entries = list(filter(identities.try_add_dead_run, dead_entries))

    for root, fields in workflows.items():
        root_id = WorkflowId(root, ROOT_PART)
        if (is_open := identities.is_open_by_workflow.get(str(root_id))) is not None:
            workflow = recover_workflow(root_id, fields, step_runs, is_open)
            kept_runs += workflow.step_runs
            result.agenda += workflow.agenda
            batches = batched(workflow.fields.items(), MAX_CHUNK_FIELDS)
            result.workflow_chunks += (WorkflowChunk(root, dict(batch)) for batch in batches)
    # The file's order is the order in line. A parent must be stored before its steps can finish.
    kept_ids = set(map(id, kept_runs))
    result.detached_runs = sorted(
        (item for item in detached_runs if id(item) in kept_ids), key=lambda item: not item.is_parent
    )
    return result
