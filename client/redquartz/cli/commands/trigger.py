"""`redquartz trigger`."""

from typing import Any

import click

from redquartz.audit import record_change
from redquartz.cli import output, records, selection, tables
from redquartz.cli.connection import complete_job, complete_trigger, job_argument, pass_scheduler
from redquartz.cli.options import data_option, fire_time_count_option, format_examples, json_option
from redquartz.cli.output import StateCell
from redquartz.cli.parsing import parse_data_entries, parse_time
from redquartz.cli.trigger_options import describe_first_run, pop_trigger, trigger_options
from redquartz.formatting import format_time, pluralize
from redquartz.inspection import Inspector, TriggerSummary, make_not_found_error
from redquartz.scheduler import Scheduler
from redquartz_common.keys import TriggerKey
from redquartz_common.timing import Trigger, format_duration, parse_timezone

_JSON_OPTIONS = ("kind", "description", "start", "end", "priority", "misfire", "misfire_threshold", "jitter")

_trigger_argument = click.argument("trigger_name", metavar="TRIGGER", shell_complete=complete_trigger)


@click.group(
    "trigger", epilog=format_examples("trigger list --job reports.daily", "trigger show 'reports.daily#1'")
)
def trigger_group() -> None:
    """List, show, add, pause, backfill and delete triggers.

    The key of an unnamed trigger is its job's key, followed by #1, #2 and so on.
    """


def _list_triggers_of_job(inspector: Inspector, job_name: str, limit: int) -> list[TriggerSummary]:
    (job_key,) = selection.resolve_keys(inspector, "job", [job_name])
    keys = inspector.keys.scan_trigger_keys_of_job(job_key)
    return inspector.triggers.get_summaries(selection.take_rows(keys, limit, "triggers"))


@trigger_group.command(
    "list", epilog=format_examples("trigger list --due", "trigger list --job reports.daily --json")
)
@click.option(
    "--job", "job_name", metavar="JOB", shell_complete=complete_job, help="List this job's triggers."
)
@click.option("--due", "by_due_time", is_flag=True, help="List the triggers that fire next, earliest first.")
@selection.page_options
@json_option
@pass_scheduler
def list_triggers(
    scheduler: Scheduler, job_name: str | None, by_due_time: bool, as_json: bool, **page: Any
) -> None:
    """List triggers in key order, with a description of each rule."""
    inspector = Inspector(scheduler)
    has_key_filter = any(page[name] for name in ("group", "search", "after"))
    if (job_name is not None) + by_due_time + has_key_filter > 1:
        raise click.UsageError(
            "--job and --due cannot be combined with each other, --group, --search or --after."
        )
    if job_name is not None:
        triggers = _list_triggers_of_job(inspector, job_name, page["limit"])
    elif by_due_time:
        triggers = inspector.triggers.list_next_due(page["limit"])
    else:
        triggers = inspector.triggers.get_summaries(selection.list_key_page(inspector, "trigger", **page))
    if as_json:
        output.print_json(list(map(records.build_trigger_record, triggers)))
    else:
        tables.print_triggers(triggers, inspector.get_time(), "No triggers.")


def _get_trigger(scheduler: Scheduler, trigger_name: str) -> Trigger:
    trigger = scheduler.get_trigger(trigger_name)
    if trigger is None:
        raise make_not_found_error("trigger", TriggerKey(trigger_name))
    return trigger


@trigger_group.command("show", epilog=format_examples("trigger show 'reports.daily#1' --count 10"))
@_trigger_argument
@fire_time_count_option
@json_option
@pass_scheduler
def show_trigger(scheduler: Scheduler, trigger_name: str, count: int, as_json: bool) -> None:
    """Show a trigger's rule, options and next fire times."""
    inspector, trigger = Inspector(scheduler), _get_trigger(scheduler, trigger_name)
    summary = inspector.triggers.find_summary(str(trigger.key), max(count, 1))
    if summary is None:  # It was deleted between the two reads.
        raise make_not_found_error("trigger", trigger.key)
    fire_times = summary.fire_times[:count]
    record = records.build_trigger_record(summary) | {name: getattr(trigger, name) for name in _JSON_OPTIONS}
    record.update(
        rule=getattr(trigger, "expression", None) or getattr(trigger, "rule", None),
        calendar=trigger.calendar
        if isinstance(trigger.calendar, str | None)
        else trigger.calendar.describe(),
        job_data_map=dict(trigger.job_data_map),
        next_fire_times=[fire_time.scheduled_time for fire_time in fire_times],
    )
    if as_json:
        output.print_json(record)
        return
    now = inspector.get_time()
    output.print_fields(
        ("Trigger", summary.key),
        ("Description", trigger.description),
        ("Job", summary.job),
        ("State", StateCell(summary.state)),
        ("Error", summary.error),
        ("Rule", record["rule"]),
        ("Schedule", record["schedule"]),
        ("Misfire", f"{trigger.misfire}, once {format_duration(trigger.misfire_threshold)} late"),
        ("Priority", trigger.priority),
        ("Last fired", tables.format_time_with_offset(summary.previous_fire_time, now, trigger.tz)),
    )
    tables.print_data_map(trigger.job_data_map)
    output.print_heading("Next times")
    rows = ([tables.format_time_with_offset(fire_time.run_time, now, trigger.tz)] for fire_time in fire_times)
    output.print_table((), rows, "None.")


@trigger_group.command(
    "add",
    epilog=format_examples(
        "trigger add reports.daily --cron '0 18 * * FRI' --name reports.weekly -d scope=week",
        "trigger add reports.daily --at 'tomorrow 07:30' --tz Europe/Berlin",
    ),
)
@job_argument
@click.option(
    "--name", "trigger_name", metavar="TRIGGER", help="The trigger's key. By default it is numbered."
)
@trigger_options
@data_option
@click.option(
    "--replace", is_flag=True, help="Replace the trigger with this key, or the job's unnamed triggers."
)
@pass_scheduler
def add_trigger(
    scheduler: Scheduler,
    job_name: str,
    trigger_name: str | None,
    data_entries: tuple[str, ...],
    replace: bool,
    **options: Any,
) -> None:
    """Add a trigger to a stored job."""
    inspector, data = Inspector(scheduler), parse_data_entries(data_entries)
    trigger = pop_trigger(options, inspector.get_time(), name=trigger_name, job=job_name, job_data_map=data)
    if trigger is None:
        raise click.UsageError("Give one of --cron, --every, --at and --rrule.")
    job_key = str(trigger.job_key)
    existing = inspector.triggers.find_summary(str(trigger.key)) if trigger.key else None
    # Replacing the last trigger of another job would delete that job.
    belongs_to_other_job = existing is not None and existing.job not in (None, job_key)
    fire_time = scheduler.schedule_job(trigger, replace=replace and not belongs_to_other_job)
    record_change(scheduler, action="save-trigger", target=trigger.key or job_key, detail=trigger.describe())
    output.print_text(
        f"Stored a trigger for {job_key}. {describe_first_run(inspector, trigger, job_key, fire_time)}"
    )


@trigger_group.command(
    "backfill",
    epilog=format_examples("trigger backfill 'reports.daily#1' --from 2025-01-01 --to '2025-01-31 23:59'"),
)
@_trigger_argument
@click.option("--from", "start_text", required=True, metavar="TIME", help="The first time, inclusive.")
@click.option(
    "--to", "end_text", default="now", show_default=True, metavar="TIME", help="The last time, inclusive."
)
@click.option(
    "--tz", metavar="ZONE", help="The time zone of times without an offset.  [default: the trigger's]"
)
@pass_scheduler
def backfill_trigger(
    scheduler: Scheduler, trigger_name: str, start_text: str, end_text: str, tz: str | None
) -> None:
    """Run a trigger's past times, without changing its schedule."""
    trigger, now = _get_trigger(scheduler, trigger_name), Inspector(scheduler).get_time()
    timezone = parse_timezone(tz or trigger.tz)
    start, end = parse_time(start_text, "--from", timezone, now), parse_time(end_text, "--to", timezone, now)
    with output.show_progress("Enqueuing runs"):
        run_count = scheduler.backfill(trigger, start, end)
    time_range = f"from {format_time(start, timezone)} to {format_time(end, timezone)}"
    record_change(scheduler, action="backfill-trigger", target=trigger.key, detail=time_range)
    output.print_text(
        f"Queued {pluralize(run_count, 'run')} of {trigger.job_key}, for its times {time_range}."
    )


@trigger_group.command("reset", epilog=format_examples("trigger reset 'reports.daily#1'"))
@_trigger_argument
@pass_scheduler
def reset_trigger(scheduler: Scheduler, trigger_name: str) -> None:
    """Let a trigger in state ERROR fire again."""
    scheduler.reset_trigger_from_error_state(trigger_name)
    record_change(scheduler, action="reset-trigger", target=TriggerKey(trigger_name))
    output.print_text(f"The trigger's state is now {scheduler.get_trigger_state(trigger_name)}.")


selection.KeyCommands(
    key_type="trigger",
    example_key="reports.weekly",
    completer=complete_trigger,
    delete_keys=Scheduler.unschedule_jobs,
    delete_help="Delete triggers. A job that is not durable is deleted with its last trigger.",
    delete_warning="A job that is not durable is deleted with its last trigger.",
).add_commands(trigger_group)
