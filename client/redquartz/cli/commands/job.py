"""`redquartz job`."""

from datetime import datetime
from typing import Any

import click

from redquartz.audit import record_change
from redquartz.cli import output, records, selection, tables
from redquartz.cli.connection import complete_job, job_argument, pass_scheduler
from redquartz.cli.options import DurationType, data_option, format_examples, json_option
from redquartz.cli.output import StateCell
from redquartz.cli.parsing import parse_data_entries, parse_limit
from redquartz.cli.trigger_options import describe_first_run, pop_trigger, trigger_options
from redquartz.formatting import format_limit_settings, format_relative_time
from redquartz.inspection import Inspector, JobSummary, RunSummary, make_not_found_error
from redquartz.run_handle import RunHandle, compute_deadline, get_result_value
from redquartz.scheduler import Scheduler
from redquartz_common.iterables import batched
from redquartz_common.keys import JobKey
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.limit_status import LimitSettings
from redquartz_common.model.limits import Limit
from redquartz_common.model.policies import Retry
from redquartz_common.model.runs import RunRecord
from redquartz_common.timing import format_duration

_READ_BATCH_SIZE = 2000
_OPEN_RUNS_SHOWN, _FINISHED_RUNS_SHOWN = 20, 10
_PROGRESS_INTERVAL_S = 0.5
_JSON_OPTIONS = (
    "durable",
    "requests_recovery",
    "stateful",
    "overlap",
    "timeout",
    "on_success",
    "on_failure",
    "isolated",
    "fairness_key",
    "deadline",
)
_JSON_LIMIT_FIELDS = ("name", "concurrency", "rate", "burst", "key")


@click.group(
    "job", epilog=format_examples("job list", "job show reports.daily", "job run reports.daily --wait")
)
def job_group() -> None:
    """List, show, add, run, change, pause and delete jobs."""


def _build_job_row(job: JobSummary, now: datetime) -> tuple[object, ...]:
    schedule = job.triggers[0].schedule if job.triggers else None
    description = schedule.describe() if schedule else "(task)" if job.is_task else None
    if len(job.triggers) > 1:
        description = f"{description or '-'} (and {len(job.triggers) - 1:,} more)"
    next_run = job.next_run_time and format_relative_time(job.next_run_time, now)
    last_outcome = job.last_run and StateCell(job.last_run.state)
    return (
        job.key,
        StateCell(job.state),
        job.options and job.options.queue,
        next_run,
        last_outcome,
        description,
    )


@job_group.command(
    "list", epilog=format_examples("job list --group reports", "job list --search daily --json")
)
@selection.page_options
@json_option
@pass_scheduler
def list_jobs(scheduler: Scheduler, as_json: bool, **page: Any) -> None:
    """List jobs in key order, with their next run time and latest outcome."""
    inspector = Inspector(scheduler)
    keys = selection.list_key_page(inspector, "job", **page)
    jobs: list[JobSummary] = []
    with output.show_progress("Reading", len(keys), len(keys) > _READ_BATCH_SIZE) as update_progress:
        for batch in batched(keys, _READ_BATCH_SIZE):
            jobs += inspector.jobs.get_summaries(batch)
            update_progress(advance=len(batch))
    if as_json:
        output.print_json(list(map(records.build_job_record, jobs)))
        return
    now = inspector.get_time()
    rows = (_build_job_row(job, now) for job in jobs)
    output.print_table(("job", "state", "queue", "next", "last", "schedule"), rows, "No jobs.")


def _get_job_detail(scheduler: Scheduler, job_name: str) -> JobDetail:
    detail = scheduler.get_job_detail(job_name)
    if detail is None:
        raise make_not_found_error("job", JobKey(job_name))
    return detail


def _describe_limit(limit: Limit) -> str:
    scope = f" per {limit.key}" if limit.key else ""
    return f"{limit.name} ({format_limit_settings(LimitSettings.from_limit(limit))}{scope})"


def _print_job_options(job: JobSummary, detail: JobDetail) -> None:
    retry = detail.retry
    output.print_fields(
        ("Task" if job.is_task else "Job", job.key),
        ("Description", detail.description),
        ("Class", detail.class_name),
        ("State", StateCell(job.state)),
        ("Queue", detail.queue),
        ("Overlap", detail.overlap),
        ("Timeout", detail.timeout and format_duration(detail.timeout)),
        ("Retry", retry and f"{retry.attempts} attempts, the second after {format_duration(retry.delay)}"),
        ("Deadline", detail.deadline and format_duration(detail.deadline)),
        ("Isolated", "yes" if detail.isolated else None),
        ("Limits", ", ".join(map(_describe_limit, detail.limits))),
        ("Fairness key", detail.fairness_key),
        ("Durable", "yes" if detail.durable else "no"),
        ("Recovery", "yes" if detail.requests_recovery else "no"),
        ("On success", ", ".join(map(str, detail.on_success))),
        ("On failure", ", ".join(map(str, detail.on_failure))),
    )


@job_group.command("show", epilog=format_examples("job show reports.daily", "job show reports.daily --json"))
@job_argument
@json_option
@pass_scheduler
def show_job(scheduler: Scheduler, job_name: str, as_json: bool) -> None:
    """Show a job's options, data map, triggers and latest runs."""
    inspector, detail = Inspector(scheduler), _get_job_detail(scheduler, job_name)
    job = inspector.jobs.find_summary(str(detail.key))
    if job is None:  # It was deleted between the two reads.
        raise make_not_found_error("job", detail.key)
    open_runs = inspector.runs.list_open_runs(job.key)[:_OPEN_RUNS_SHOWN]
    history = inspector.runs.get_history(job.key)[:_FINISHED_RUNS_SHOWN]
    if as_json:
        record = records.build_job_record(job) | {name: getattr(detail, name) for name in _JSON_OPTIONS}
        record.update(
            retry=detail.retry and vars(detail.retry),
            limits=[{name: getattr(limit, name) for name in _JSON_LIMIT_FIELDS} for limit in detail.limits],
            job_data_map=dict(detail.job_data_map),
            open_runs=records.build_run_records(open_runs),
            history=records.build_run_records(history),
        )
        output.print_json(record)
        return
    now = inspector.get_time()
    _print_job_options(job, detail)
    tables.print_data_map(detail.job_data_map)
    output.print_heading("Triggers")
    tables.print_triggers(job.triggers[: records.MAX_TRIGGERS_PER_JOB], now, "None.")
    if len(job.triggers) > records.MAX_TRIGGERS_PER_JOB:
        output.print_text(
            f"The job has {len(job.triggers):,} triggers. `trigger list --job` lists all of them."
        )
    output.print_heading("Runs")
    tables.print_runs([*open_runs, *history], now, "None yet.")


@job_group.command(
    "add",
    epilog=format_examples(
        "job add reports.daily app.jobs:Report --cron '0 9 * * MON-FRI' --tz Europe/Berlin -d to=ops",
        "job add cleanup app.jobs:delete_old_files --every 6h --overlap skip --timeout 5m",
    ),
)
@click.argument("job_name", metavar="JOB")
@click.argument("class_name", metavar="CLASS")
@trigger_options
@data_option
@click.option("--queue", "-q", default="default", show_default=True, help="The queue for its runs.")
@click.option(
    "--overlap",
    type=click.Choice(["allow", "wait", "skip", "replace"]),
    default="allow",
    show_default=True,
    help="The policy for a fire while another run of the job is unfinished.",
)
@click.option("--timeout", metavar="DURATION", help="Stop a run that takes longer.")
@click.option("--isolated", is_flag=True, help="Give each run a process of its own.")
@click.option("--deadline", metavar="DURATION", help="Alert if a scheduled time has not succeeded by then.")
@click.option("--attempts", type=click.IntRange(1), help="The total number of attempts, with backoff.")
@click.option(
    "--limit",
    "limit_texts",
    metavar="NAME,OPTION=VALUE",
    multiple=True,
    help="A limit, such as crm,rate=10/s or crm,concurrency=2,key=tenant. Repeatable.",
)
@click.option("--fairness-key", metavar="KEY", help="The data entry whose values take turns in the queue.")
@click.option("--durable", is_flag=True, help="Keep the job when it has no trigger. Implied without a rule.")
@click.option("--description", metavar="TEXT", help="A description of the job.")
@click.option("--replace", is_flag=True, help="Replace a different job that has this key.")
@pass_scheduler
def add_job(
    scheduler: Scheduler,
    job_name: str,
    class_name: str,
    data_entries: tuple[str, ...],
    attempts: int | None,
    limit_texts: tuple[str, ...],
    replace: bool,
    **options: Any,
) -> None:
    """Store a job, and a trigger if a rule is given. CLASS is module:Name; it is not imported."""
    inspector = Inspector(scheduler)
    trigger = pop_trigger(options, inspector.get_time())
    options["durable"] |= trigger is None
    options["limits"] = list(map(parse_limit, limit_texts))
    retry = None if attempts is None else Retry(attempts)
    detail = JobDetail(
        class_name, job_name, job_data_map=parse_data_entries(data_entries), retry=retry, **options
    )
    if trigger is None:
        scheduler.add_job(detail, replace)
        first_run = ""
    else:
        fire_time = scheduler.schedule_job(detail, trigger, replace)
        first_run = describe_first_run(inspector, trigger, str(detail.key), fire_time)
    record_change(scheduler, action="save-job", target=detail.key)
    output.print_text(f"Stored {detail.key}. {first_run}".rstrip())


def _wait_for_outcome(
    inspector: Inspector, job_key: str, handle: RunHandle[Any], timeout_s: float | None
) -> RunRecord:
    deadline = compute_deadline(timeout_s)
    with output.show_progress(f"Waiting for {job_key}") as update_progress:
        while (record := handle.poll(_PROGRESS_INTERVAL_S, deadline)) is None:
            for run in inspector.runs.scan_running(job_key):
                if run.run_id == handle.run_id:
                    update_progress(
                        description=output.sanitize_text(run.progress_message or f"Running {job_key}")
                    )
                    if run.progress is not None:
                        update_progress(total=1, completed=run.progress)
    return record


@job_group.command(
    "run",
    epilog=format_examples("job run reports.daily", "job run reports.daily -d to=me --wait --timeout 2m"),
)
@job_argument
@data_option
@click.option(
    "--wait", "-w", is_flag=True, help="Wait and print the result. Exits with 1 unless it succeeds."
)
@click.option("--timeout", "timeout_s", type=DurationType(), help="Wait for at most this long.")
@json_option
@pass_scheduler
def run_job(
    scheduler: Scheduler,
    job_name: str,
    data_entries: tuple[str, ...],
    wait: bool,
    timeout_s: float | None,
    as_json: bool,
) -> None:
    """Run a job now, even a paused one, and print the run id."""
    job_key = str(JobKey(job_name))
    handle = scheduler.trigger_job(job_key, parse_data_entries(data_entries))
    record_change(scheduler, action="run-job", target=job_key, detail=handle.run_id)
    if not wait and timeout_s is None:
        if as_json:
            output.print_json({"run_id": handle.run_id, "job": job_key})
        else:
            output.print_text(handle.run_id)
        return
    record = _wait_for_outcome(Inspector(scheduler), job_key, handle, timeout_s)
    if as_json:
        output.print_json(records.build_detailed_run_record(RunSummary.from_record(record)))
    elif record.traceback:
        output.print_text(record.traceback.rstrip(), err=True)
    result = get_result_value(record)
    if not as_json and result is not None:
        output.print_text(result if isinstance(result, str) else output.format_json(result, indent=2))


@job_group.command(
    "set", epilog=format_examples("job set reports.daily to=cfo pages=3", "job set reports.daily --unset cc")
)
@job_argument
@click.argument("data_entries", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--unset",
    "removed_keys",
    multiple=True,
    metavar="KEY",
    help="Remove this entry. Repeat the option for several.",
)
@pass_scheduler
def set_job_data(
    scheduler: Scheduler, job_name: str, data_entries: tuple[str, ...], removed_keys: tuple[str, ...]
) -> None:
    """Change entries of a job's data map.

    A VALUE is a number, true, false, null, or a JSON list, object or string. Anything else is a string.
    """
    if not (data_entries or removed_keys):
        raise click.UsageError("Give at least one KEY=VALUE or --unset KEY.")
    data = parse_data_entries(data_entries)
    scheduler.update_job_data(job_name, data, removed_keys)
    detail = _get_job_detail(scheduler, job_name)
    record_change(
        scheduler,
        action="save-job",
        target=detail.key,
        detail=f"data map entries: {', '.join([*data, *removed_keys])}",
    )
    output.print_text(f"Changed {detail.key}.")
    tables.print_data_map(detail.job_data_map)


selection.KeyCommands(
    key_type="job",
    example_key="reports.daily",
    completer=complete_job,
    delete_keys=Scheduler.delete_jobs,
    delete_help="Delete jobs, with their triggers and data maps. Running runs finish.",
    delete_warning="Triggers and data maps are deleted too.",
).add_commands(job_group)
