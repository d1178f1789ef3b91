"""The API's endpoints."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from starlette.responses import Response

from redquartz.audit import list_changes
from redquartz.dashboard import operations
from redquartz.dashboard.actions import ACTIONS, apply_action
from redquartz.dashboard.api import resources
from redquartz.dashboard.api.openapi import build_openapi_document
from redquartz.dashboard.api.routing import Endpoint, Parameter, build_json_response
from redquartz.dashboard.context import RequestContext
from redquartz.dashboard.editors import (
    CalendarEditor,
    DefinitionEditor,
    JobEditor,
    LimitEditor,
    QueueEditor,
    StoredDefinition,
    TriggerEditor,
)
from redquartz.dashboard.forms import parse_json_object
from redquartz.dashboard.search import (
    MAX_OFFSET,
    OPEN_RUN_LISTS,
    parse_job_search,
    parse_run_query,
    parse_trigger_search,
    read_event_page,
    scan_open_runs,
    search_runs,
)
from redquartz.dashboard.views.runs import get_run_details
from redquartz.diagnosis import Checkup, Explanation, doctor, why
from redquartz.inspection import JobState, QueueInfo, RunQuery, SchedulerStatus, make_not_found_error
from redquartz.inspection.alerts import list_alerts
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.limit_status import LimitInfo
from redquartz_common.model.runs import Outcome, TriggerState

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 500
_Body = TypeVar("_Body")

_PAGE_PARAMETERS = (
    Parameter(
        "limit",
        f"The page size, by default {DEFAULT_PAGE_SIZE}.",
        Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_SIZE)],
    ),
    Parameter("cursor", "The cursor of the previous response."),
)
_RunList = Literal["running", "queued", "deferred", "finished", "dead"]
_RUN_LISTS = get_args(_RunList)
_RUN_PARAMETERS = (
    Parameter("state", "The list to read, by default finished.", _RunList),
    Parameter("job", "The key of the job."),
    Parameter("outcome", "The outcome of a finished or dead run.", Outcome),
    Parameter("since", "The earliest time at which the outcome was recorded.", datetime),
    Parameter("until", "The latest time at which the outcome was recorded.", datetime),
    Parameter("error", "Text that the error must contain, in any case."),
)
_SEARCH_PARAMETER = Parameter("q", "Words that the key must contain, in any case.")


def _get_key(context: RequestContext) -> str:
    return str(context.request.path_params["key"])


def _get_page_size(context: RequestContext) -> int:
    if not 1 <= (limit := context.get_integer("limit", DEFAULT_PAGE_SIZE)) <= MAX_PAGE_SIZE:
        raise InvalidValueError(f"limit must be from 1 to {MAX_PAGE_SIZE}, not {limit}.")
    return limit


def _parse_body(context: RequestContext, body_type: type[_Body]) -> _Body:
    try:
        return msgspec.convert(parse_json_object(context.body or b"{}", "The request body"), body_type)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidValueError(f"The request body is invalid: {error}.") from None


def _build_definition_response(stored: StoredDefinition, status_code: int = 200) -> Response:
    response = build_json_response(stored.displayed_entry, status_code)
    response.headers["ETag"] = f'"{stored.version}"'
    return response


def _get_definition(editor_class: type[DefinitionEditor], context: RequestContext) -> Response:
    editor = editor_class(context)
    return _build_definition_response(editor.get_definition(editor.parse_key(_get_key(context))))


def _put_definition(editor_class: type[DefinitionEditor], context: RequestContext) -> Response:
    context.require_edits()
    editor = editor_class(context)
    key, entry = editor.parse_key(_get_key(context)), parse_json_object(context.body, "The request body")
    is_new = editor.save_definition(key, entry, context.get_expected_version())
    # A one-off job can run and be removed before it is read back.
    stored = editor.find_definition(key) or StoredDefinition(entry)
    return _build_definition_response(stored, 201 if is_new else 200)


def _apply_action(action_name: str, context: RequestContext) -> Any:
    return apply_action(context, ACTIONS[action_name], _get_key(context))


def _build_action_endpoint(method: str, path: str, action_name: str, summary: str) -> Endpoint:
    handler = partial(_apply_action, action_name)
    operation_id, is_versioned = action_name.replace("-", "_"), action_name.startswith("delete")
    return Endpoint(
        method, path, operation_id, summary, handler, status_codes=[204], is_versioned=is_versioned
    )


def _build_definition_endpoints(editor_class: type[DefinitionEditor], entry_type: Any) -> Iterator[Endpoint]:
    """Build the endpoints of one type of definition, and those of its actions that take only a key."""
    name = editor_class.object_type
    path = f"/{name}s/{{key}}"
    yield Endpoint(
        "GET",
        path,
        f"get_{name}",
        f"Read the definition of a {name}",
        partial(_get_definition, editor_class),
        entry_type,
        is_versioned=True,
    )
    yield Endpoint(
        "PUT",
        path,
        f"put_{name}",
        f"Create or replace a {name}",
        partial(_put_definition, editor_class),
        entry_type,
        body_type=entry_type,
        status_codes=[200, 201],
        is_versioned=True,
    )
    yield _build_action_endpoint("DELETE", path, f"delete-{name}", f"Delete a {name}")
    for verb in ("pause", "resume", "reset"):
        if f"{verb}-{name}" in ACTIONS:
            yield _build_action_endpoint(
                "POST", f"{path}/{verb}", f"{verb}-{name}", f"{verb.title()} a {name}"
            )


def _list_jobs(context: RequestContext) -> resources.JobList:
    summaries, cursor = parse_job_search(context).read_page(
        _get_page_size(context), context.get_text("cursor")
    )
    return resources.JobList(list(map(resources.Job.from_summary, summaries)), cursor)


def _list_triggers(context: RequestContext) -> resources.TriggerList:
    search = parse_trigger_search(context)
    summaries, cursor = search.read_page(_get_page_size(context), context.get_text("cursor"))
    return resources.TriggerList(list(map(resources.Trigger.from_summary, summaries)), cursor)


def _list_runs(context: RequestContext) -> resources.RunList:
    list_name, limit = context.get_choice("state", _RUN_LISTS, "finished"), _get_page_size(context)
    query = parse_run_query(context, dead_only=list_name == "dead")
    if list_name not in OPEN_RUN_LISTS:
        runs, cursor = search_runs(context, query, limit, context.get_text("cursor") or None)
        return resources.RunList(list(map(resources.Run.from_summary, runs)), cursor)
    if query != RunQuery(query.job):
        raise InvalidValueError(f"With state={list_name}, the only filter is job.")
    offset = context.get_integer("cursor")
    if offset > MAX_OFFSET:
        raise InvalidValueError(f"Only the first {MAX_OFFSET:,} {list_name} runs can be paged through.")
    runs = list(islice(scan_open_runs(context, list_name, query.job), offset, offset + limit + 1))
    cursor = str(offset + limit) if runs[limit:] else None
    return resources.RunList(list(map(resources.Run.from_summary, runs[:limit])), cursor)


def _get_run(context: RequestContext) -> resources.RunDetails:
    run_id = _get_key(context)
    details = get_run_details(context, run_id)
    return resources.RunDetails.from_details(run_id, details, context.scheduler.get_run_logs(run_id))


def _get_workflow(context: RequestContext) -> resources.Workflow:
    identifier, offset, limit = _get_key(context), context.get_integer("cursor"), _get_page_size(context)
    if (workflow := context.scheduler.get_workflow(identifier, offset=offset, limit=limit)) is None:
        raise make_not_found_error("workflow", identifier)
    steps = list(map(resources.WorkflowStep.from_info, workflow.steps))
    cursor = str(offset + limit) if offset + limit < workflow.step_count else None
    return resources.Workflow(workflow.run_id, workflow.step_count, workflow.unfinished_count, steps, cursor)


def _list_alerts(context: RequestContext) -> resources.AlertList:
    alerts, cursor = read_event_page(
        context, list_alerts, _get_page_size(context), context.get_text("cursor")
    )
    return resources.AlertList(
        [msgspec.convert(alert, resources.Alert, from_attributes=True) for alert in alerts], cursor
    )


def _list_changes(context: RequestContext) -> resources.AuditList:
    changes, cursor = read_event_page(
        context, list_changes, _get_page_size(context), context.get_text("cursor")
    )
    return resources.AuditList(changes, cursor)


def _run_job(context: RequestContext) -> resources.RunReference:
    key, request = str(JobKey.of(_get_key(context))), _parse_body(context, resources.RunRequest)
    return resources.RunReference(operations.start_run(context, key, request.data))


def _backfill_trigger(context: RequestContext) -> resources.BackfillResult:
    key, request = str(TriggerKey.of(_get_key(context))), _parse_body(context, resources.BackfillRequest)
    return resources.BackfillResult(operations.start_backfill(context, key, request.start, request.end))


def _retry_run(context: RequestContext) -> resources.RunReference:
    return resources.RunReference(_apply_action("retry-run", context).run_id)


def _explain_job(context: RequestContext) -> Explanation:
    return why(context.scheduler, _get_key(context), context.get_time("at"))


ENDPOINTS: list[Endpoint] = [
    Endpoint(
        "GET",
        "/openapi.json",
        "get_openapi_document",
        "Read this document",
        lambda context: build_openapi_document(ENDPOINTS, context.prefix),
        dict[str, Any],
    ),
    Endpoint(
        "GET",
        "/status",
        "get_status",
        "Read the leader, nodes, workers, queues and counters",
        lambda context: context.inspector.get_status(),
        SchedulerStatus,
    ),
    Endpoint(
        "GET",
        "/doctor",
        "get_health",
        "Run the health checks",
        lambda context: doctor(context.scheduler),
        Checkup,
    ),
    Endpoint(
        "GET",
        "/why/{key}",
        "explain_job",
        "Explain why a job does or does not run",
        _explain_job,
        Explanation,
        parameters=[Parameter("at", "A scheduled time to explain, instead of the present.", datetime)],
    ),
    Endpoint(
        "GET",
        "/jobs",
        "list_jobs",
        "List jobs in key order",
        _list_jobs,
        resources.JobList,
        parameters=[_SEARCH_PARAMETER, Parameter("state", "The job's state.", JobState), *_PAGE_PARAMETERS],
    ),
    *_build_definition_endpoints(JobEditor, resources.JobEntry),
    Endpoint(
        "POST",
        "/jobs/{key}/run",
        "run_job",
        "Run a job now",
        _run_job,
        resources.RunReference,
        body_type=resources.RunRequest,
        is_body_optional=True,
        status_codes=[202],
    ),
    Endpoint(
        "GET",
        "/triggers",
        "list_triggers",
        "List triggers in key order",
        _list_triggers,
        resources.TriggerList,
        parameters=[
            _SEARCH_PARAMETER,
            Parameter("state", "The trigger's state.", TriggerState),
            *_PAGE_PARAMETERS,
        ],
    ),
    *_build_definition_endpoints(TriggerEditor, resources.StandaloneTriggerEntry),
    Endpoint(
        "POST",
        "/triggers/{key}/backfill",
        "backfill_trigger",
        "Run a trigger's past times",
        _backfill_trigger,
        resources.BackfillResult,
        body_type=resources.BackfillRequest,
        status_codes=[202],
    ),
    Endpoint(
        "GET",
        "/calendars",
        "list_calendars",
        "List the names of the calendars",
        lambda context: context.scheduler.get_calendar_names(),
        list[str],
    ),
    *_build_definition_endpoints(CalendarEditor, resources.CalendarEntry),
    Endpoint(
        "GET",
        "/queues",
        "list_queues",
        "List queues",
        lambda context: context.scheduler.get_queues(),
        list[QueueInfo],
    ),
    *_build_definition_endpoints(QueueEditor, resources.QueueEntry),
    Endpoint(
        "GET",
        "/limits",
        "list_limits",
        "List limits",
        lambda context: context.scheduler.get_limits(),
        list[LimitInfo],
    ),
    *(
        replace(endpoint, parameters=[Parameter("key_value", "Selects the override of one key value.")])
        for endpoint in _build_definition_endpoints(LimitEditor, resources.LimitEntry)
    ),
    Endpoint(
        "POST",
        "/runs/{key}/retry",
        "retry_run",
        "Retry a dead run",
        _retry_run,
        resources.RunReference,
        status_codes=[202],
    ),
    Endpoint(
        "GET",
        "/runs",
        "list_runs",
        "List runs",
        _list_runs,
        resources.RunList,
        parameters=[*_RUN_PARAMETERS, *_PAGE_PARAMETERS],
    ),
    Endpoint(
        "GET",
        "/runs/{key}",
        "get_run",
        "Read a run",
        _get_run,
        resources.RunDetails,
        parameters=[Parameter("job", "The job's key, which helps to find an old run.")],
    ),
    Endpoint(
        "GET",
        "/workflows/{key}",
        "get_workflow",
        "Read the steps of a workflow, by its run id or a step's workflow_id",
        _get_workflow,
        resources.Workflow,
        parameters=_PAGE_PARAMETERS,
    ),
    _build_action_endpoint("POST", "/runs/{key}/cancel", "cancel-run", "Cancel an unfinished run"),
    _build_action_endpoint("DELETE", "/runs/{key}", "discard-run", "Discard a dead run"),
    Endpoint(
        "GET",
        "/audit",
        "list_changes",
        "List the audit log, newest first",
        _list_changes,
        resources.AuditList,
        parameters=_PAGE_PARAMETERS,
    ),
    Endpoint(
        "GET",
        "/alerts",
        "list_alerts",
        "List alerts, newest first",
        _list_alerts,
        resources.AlertList,
        parameters=_PAGE_PARAMETERS,
    ),
]
