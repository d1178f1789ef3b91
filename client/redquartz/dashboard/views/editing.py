"""The forms that create and change definitions, run a job with data, and backfill a trigger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from starlette.responses import Response

from redquartz.dashboard import operations
from redquartz.dashboard.context import NO_VERSION, RequestContext
from redquartz.dashboard.editors import (
    CalendarEditor,
    DefinitionEditor,
    Entry,
    JobDataEditor,
    JobEditor,
    JobOptionsEditor,
    LimitEditor,
    QueueEditor,
    TriggerEditor,
)
from redquartz.dashboard.errors import DeclaredDefinitionError, VersionConflictError, classify_error
from redquartz.dashboard.filters import describe_trigger
from redquartz.dashboard.forms import Field, FormSection, build_other_options_field, build_rule_fields
from redquartz.declared.entry_parser import parse_calendar_entry, parse_trigger_entry
from redquartz.formatting import pluralize
from redquartz.inspection import make_not_found_error
from redquartz_common.errors import InvalidValueError, NotFoundError, ObjectAlreadyExistsError
from redquartz_common.keys import TriggerKey
from redquartz_common.model.policies import Overlap
from redquartz_common.timing import Misfire, Timeline, Trigger, from_ms, to_ms

_PREVIEW_TIME_COUNT = 5
_FORM_ERRORS = (InvalidValueError, NotFoundError, ObjectAlreadyExistsError, VersionConflictError)

_DATA_MAP = Field(
    "job_data_map", "Data map", "A JSON object. An unchanged *** keeps the stored secret.", "object"
)
_TIMEZONE = Field("tz", "Time zone", "Such as Europe/Berlin. The default is UTC.")
_TRIGGER_RULE = build_rule_fields(
    ("cron", "every", "at", "rrule", "once"), "Such as 0 9 * * MON-FRI, 15m, 2040-01-31T09:00Z or true"
)
_JOB_OPTIONS = [
    Field("job", "Class or function", "Such as app.jobs:Report"),
    Field("description", "Description"),
    Field("queue", "Queue", "The default is the queue named default."),
    Field("timeout", "Timeout", "Such as 5m"),
    Field("overlap", "Overlap", choices=("", *Overlap)),
    Field("retry", "Retry", 'A number of attempts, or {"attempts": 3, "delay": "30s"}', "value"),
]
_OTHER_JOB_OPTIONS = build_other_options_field('{"on_failure": ["alerts.page"]}')
_NEW_JOB_SECTION = FormSection("Job", [*_JOB_OPTIONS, _DATA_MAP, _OTHER_JOB_OPTIONS])
_FIRST_TRIGGER_SECTION = FormSection("First trigger (optional)", [*_TRIGGER_RULE, _TIMEZONE], "trigger_")
_JOB_SECTION = FormSection(
    "Options",
    [
        *_JOB_OPTIONS,
        Field("durable", "Durable", "Keep it after its last trigger.", "checkbox"),
        _OTHER_JOB_OPTIONS,
    ],
)
_TRIGGER_SECTION = FormSection(
    "Trigger",
    [
        Field("job", "Job", "The key of the job that it runs"),
        Field("description", "Description"),
        *_TRIGGER_RULE,
        _TIMEZONE,
        Field("calendar", "Calendar", "The name of a calendar of excluded times", "value"),
        Field("jitter", "Jitter", "Such as 5m"),
        Field("misfire", "Misfire policy", choices=("", *Misfire)),
        _DATA_MAP,
        build_other_options_field('{"end": "2040-12-31T00:00Z", "priority": 9}'),
    ],
)
_CALENDAR_SECTION = FormSection(
    "Excluded times",
    [
        *build_rule_fields(
            ("weekly", "holidays", "daily", "monthly", "annual", "cron", "country"),
            'Such as sat, sun or ["2040-12-24"] or ["22:00", "06:00"]',
        ),
        _TIMEZONE,
        Field("description", "Description"),
        build_other_options_field('{"base": {"weekly": "sun"}}'),
    ],
)
_QUEUE_SECTION = FormSection(
    "Queue", [Field("limit", "Concurrency limit", "Across all workers. Leave it empty for none.", "value")]
)
_LIMIT_SECTION = FormSection(
    "Override",
    [
        Field("concurrency", "Concurrency", "An empty field keeps the value that the code defines.", "value"),
        Field("rate", "Rate", "Such as 10/s or 500/1h"),
        Field("burst", "Burst", "The number of runs that may start together", "value"),
    ],
)
_LIMIT_KEY_SECTION = FormSection(
    "", [Field("new_key", "Name"), Field("key_value", "Key value", "Leave it empty to set the whole limit.")]
)
_DATA_SECTION = FormSection("", [_DATA_MAP])
_RUN_SECTION = FormSection(
    "", [Field("data", "Data", "A JSON object, merged over the job's data map", "object")]
)
_BACKFILL_SECTION = FormSection("", [Field("start", "Start", type="time"), Field("end", "End", type="time")])


@dataclass(frozen=True, slots=True)
class Preview:
    description: str = ""
    times: Sequence[datetime] = ()
    error: str = ""


@dataclass(slots=True)
class FormPage:
    title: str
    sections: list[FormSection]
    cancel_url: str
    submit: Callable[[], Response]
    values: dict[str, str] = field(default_factory=dict)
    submit_label: str = "Save"
    compute_preview: Callable[[dict[str, str]], Preview] | None = None


def _handle_form(context: RequestContext, page: FormPage) -> Response:
    """Show `page`, or submit it. After an error it is shown again with the user's input."""
    context.require_edits()
    error, status_code = None, 200
    if context.request.method == "POST":
        page.values = dict(context.form)
        try:
            if not context.get_text("preview"):
                return page.submit()
        except _FORM_ERRORS as form_error:
            error, status_code = form_error, classify_error(form_error).status_code
    try:
        preview = page.compute_preview(page.values) if page.compute_preview else None
    except (InvalidValueError, NotFoundError) as preview_error:
        preview = Preview(error=str(preview_error))
    return context.render_page(
        "form",
        status_code,
        page=page,
        preview=preview,
        error=str(error or ""),
        is_outdated=isinstance(error, VersionConflictError) and bool(context.get_text("key")),
    )


def _build_definition_page(
    context: RequestContext, editor: DefinitionEditor, section: FormSection, list_path: str
) -> FormPage:
    """Build the form for the definition in the parameter `key`, or for a new one if that is empty."""
    context.require_edits()
    key = context.get_text("key") and editor.parse_key(context.get_text("key"))
    object_type = editor.object_type

    def save_definition() -> Response:
        saved_key = key or editor.parse_key(context.get_text("new_key").strip())
        editor.save_definition(
            saved_key, section.parse_entry(context.form), context.get_text("version") or NO_VERSION
        )
        return context.build_redirect(
            page.cancel_url, f"Saved {object_type} {editor.describe_key(saved_key)}."
        )

    page = FormPage(f"New {object_type}", [section], context.build_url(list_path), save_definition)
    if not key:
        page.sections.insert(0, FormSection("", [Field("new_key", "Name")]))
        return page
    page.title = f"Edit {object_type} {editor.describe_key(key)}"
    if context.request.method != "POST":
        stored = editor.get_definition(key)
        if stored.declaration is not None:
            raise DeclaredDefinitionError(f"The {object_type} {key!r} is declared in {stored.declaration}.")
        page.values = {**section.format_entry(stored.displayed_entry), "version": stored.version}
    return page


def _preview_trigger(context: RequestContext, trigger: Trigger, key: str) -> Preview:
    calendar = None
    if isinstance(trigger.calendar, str) and not (
        calendar := context.scheduler.get_calendar(trigger.calendar)
    ):
        raise make_not_found_error("calendar", trigger.calendar)
    now_ms = to_ms(context.inspector.get_time())
    anchor_ms = now_ms if trigger.start_ms is None else trigger.start_ms
    stored = context.inspector.triggers.find_summary(key)
    if (
        stored
        and stored.schedule
        and stored.schedule.build_trigger().get_rule_spec() == trigger.get_rule_spec()
    ):
        anchor_ms = stored.schedule.anchor_ms
    timeline, after_ms = Timeline(trigger, key, calendar), now_ms - 1
    times: list[datetime] = []
    while len(times) < _PREVIEW_TIME_COUNT and (time_ms := timeline.find_first_time(after_ms, anchor_ms)):
        times.append(from_ms(after_ms := time_ms))
    return Preview(describe_trigger(trigger), times)


def _build_new_job_page(context: RequestContext) -> FormPage:
    editor = JobEditor(context)

    def parse_first_trigger(values: dict[str, str]) -> Entry:
        return _FIRST_TRIGGER_SECTION.parse_entry(values) if values.get("trigger_rule", "").strip() else {}

    def compute_preview(values: dict[str, str]) -> Preview:
        if not (trigger_entry := parse_first_trigger(values)):
            return Preview("Without a trigger, the job runs only on demand.")
        job_key = editor.parse_key(values.get("new_key", "").strip() or "unnamed")
        return _preview_trigger(context, parse_trigger_entry(trigger_entry), f"{job_key}#1")

    def create_job() -> Response:
        key = editor.parse_key(context.get_text("new_key").strip())
        entry = _NEW_JOB_SECTION.parse_entry(context.form)
        if trigger_entry := parse_first_trigger(dict(context.form)):
            entry["triggers"] = [trigger_entry]
        editor.save_definition(key, entry, NO_VERSION)
        return context.build_redirect(context.build_url("/job", key=key), f"Saved job {key}.")

    key_section = FormSection("", [Field("new_key", "Key", "A group and a name, such as reports.daily")])
    sections = [key_section, _FIRST_TRIGGER_SECTION, _NEW_JOB_SECTION]
    return FormPage(
        "New job", sections, context.build_url("/jobs"), create_job, compute_preview=compute_preview
    )


def edit_job(context: RequestContext) -> Response:
    if not context.get_text("key"):
        return _handle_form(context, _build_new_job_page(context))
    page = _build_definition_page(context, JobOptionsEditor(context), _JOB_SECTION, "/jobs")
    page.cancel_url = context.build_url("/job", key=context.get_job_key("key"))
    return _handle_form(context, page)


def edit_data_map(context: RequestContext) -> Response:
    key = context.get_job_key("key")
    page = _build_definition_page(context, JobDataEditor(context), _DATA_SECTION, "/jobs")
    page.title, page.cancel_url = f"Edit the data map of {key}", context.build_url("/job", key=key)
    return _handle_form(context, page)


def edit_trigger(context: RequestContext) -> Response:
    editor = TriggerEditor(context)
    page = _build_definition_page(context, editor, _TRIGGER_SECTION, "/triggers")
    if job_key := context.request.query_params.get("job"):
        page.values.setdefault("job", job_key)
        page.cancel_url = context.build_url("/job", key=job_key)
    key = context.get_text("key") or context.get_text("new_key").strip()

    def compute_preview(values: dict[str, str]) -> Preview:
        if not values.get("rule", "").strip():
            return Preview("Enter a rule to see its next times.")
        trigger = editor.parse_trigger(key, {"job": "unnamed"} | _TRIGGER_SECTION.parse_entry(values))
        return _preview_trigger(context, trigger, str(trigger.key or f"{trigger.job_key}#1"))

    def add_unnamed_trigger() -> Response:
        editor.add_unnamed_trigger(_TRIGGER_SECTION.parse_entry(context.form))
        return context.build_redirect(
            page.cancel_url, f"Added a trigger to job {context.get_job_key('job')}."
        )

    page.compute_preview = compute_preview
    if not key:
        page.submit = add_unnamed_trigger
    return _handle_form(context, page)


def _preview_calendar(values: dict[str, str]) -> Preview:
    if not values.get("rule", "").strip():
        return Preview("Enter a rule to see what it excludes.")
    return Preview(parse_calendar_entry(_CALENDAR_SECTION.parse_entry(values)).describe())


def edit_calendar(context: RequestContext) -> Response:
    page = _build_definition_page(context, CalendarEditor(context), _CALENDAR_SECTION, "/calendars")
    page.compute_preview = _preview_calendar
    return _handle_form(context, page)


def edit_queue(context: RequestContext) -> Response:
    return _handle_form(context, _build_definition_page(context, QueueEditor(context), _QUEUE_SECTION, "/"))


def edit_limit(context: RequestContext) -> Response:
    page = _build_definition_page(context, LimitEditor(context), _LIMIT_SECTION, "/limits")
    name, key_value = context.get_text("name"), context.get_text("key_value")
    if not context.get_text("key"):
        page.sections[0], page.values = _LIMIT_KEY_SECTION, {"new_key": name, "key_value": key_value}
    if name or (context.get_text("key") and key_value):
        page.cancel_url = context.build_url("/limit", name=name or context.get_text("key"))
    return _handle_form(context, page)


def run_job_with_data(context: RequestContext) -> Response:
    key = context.get_job_key("key")
    context.inspector.keys.require_key("job", key)

    def start_run() -> Response:
        run_id = operations.start_run(context, key, _RUN_SECTION.parse_entry(context.form).get("data"))
        return context.build_redirect(
            context.build_url("/run", id=run_id, job=key), f"Requested a run of job {key}."
        )

    job_url = context.build_url("/job", key=key)
    return _handle_form(
        context, FormPage(f"Run {key} with data", [_RUN_SECTION], job_url, start_run, submit_label="Run")
    )


def backfill_trigger(context: RequestContext) -> Response:
    context.require_edits()
    key = str(TriggerKey.of(context.get_text("key")))
    if (trigger := context.inspector.triggers.find_summary(key)) is None:
        raise make_not_found_error("trigger", key)
    job_url = context.build_url("/job", key=trigger.job)

    def start_backfill() -> Response:
        start, end = context.get_time("start"), context.get_time("end")
        if start is None or end is None:
            raise InvalidValueError("A backfill needs both a start and an end.")
        run_count = operations.start_backfill(context, key, start, end)
        return context.build_redirect(job_url, f"Enqueued {pluralize(run_count, 'run')} of trigger {key}.")

    page = FormPage(f"Backfill {key}", [_BACKFILL_SECTION], job_url, start_backfill, submit_label="Backfill")
    return _handle_form(context, page)
