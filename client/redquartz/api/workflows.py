"""Starts and reads workflows."""

from typing import Any

from redquartz.client import Service
from redquartz.run_handle import RunHandle
from redquartz.workflow_lookup import find_workflow
from redquartz_common import tracing
from redquartz_common.model.workflow import Workflow, WorkflowInfo
from redquartz_common.store.schema.run_record import encode_headers
from redquartz_common.store.workflows import DIRECT_WORKFLOW_JOB


class Workflows(Service):
    def start_workflow(self, workflow: Workflow) -> RunHandle[Any]:
        with tracing.trace_send(str(DIRECT_WORKFLOW_JOB.key), lambda: None):
            run_id = self._store.workflows.start(workflow, encode_headers(tracing.get_trace_headers()))
        result_decoder = workflow.steps[-1].call.template.signature.result_decoder if workflow.steps else None
        return self._client._create_run_handle(run_id, result_decoder)

    def get_workflow(self, identifier: str, *, offset: int = 0, limit: int = 1000) -> WorkflowInfo | None:
        """Return a workflow with up to `limit` steps from the index `offset`, or None if there is none.

        `identifier` is the id of the run that the workflow finishes, or the `workflow_id` of a step that
        returned it. A workflow is kept while it is open or dead, and otherwise as long as a result handle.
        """
        return find_workflow(self._store, identifier, offset, limit)
