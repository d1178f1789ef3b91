"""Finds a workflow by its own id or by a run id, for the Scheduler and the read layer."""

from redquartz_common.model.workflow import WorkflowInfo
from redquartz_common.store.facade import Store
from redquartz_common.store.schema.run_record import RunId
from redquartz_common.validation import check_count


def _find_workflow_id(store: Store, run_id: str) -> str | None:
    if (result := store.handles.get_status(run_id).result) is not None:
        return result.workflow
    if (dead_run := store.dead_letters.find(run_id)) is not None:
        return dead_run.workflow
    open_run = store.open_runs.find_deferred_run(run_id)
    return open_run.stored.workflow if open_run else None


def find_workflow(store: Store, identifier: str, offset: int, limit: int) -> WorkflowInfo | None:
    """Return a workflow with up to `limit` steps from `offset`. `identifier` is its id or a run id."""
    workflow_id = identifier if RunId.parse(identifier) is None else _find_workflow_id(store, identifier)
    if workflow_id is None or not workflow_id.isprintable():
        return None
    return store.workflows.get_info(
        workflow_id, check_count(offset, "offset", 0), check_count(limit, "limit", 0)
    )
