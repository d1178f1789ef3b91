"""`redquartz why`."""

import click

from redquartz.cli import output
from redquartz.cli.connection import job_argument, pass_scheduler
from redquartz.cli.options import format_examples, json_option
from redquartz.cli.parsing import parse_time
from redquartz.diagnosis import why
from redquartz.formatting import format_time
from redquartz.inspection import Inspector
from redquartz.scheduler import Scheduler
from redquartz_common.keys import JobKey
from redquartz_common.timing import parse_timezone


@click.command(
    "why",
    epilog=format_examples(
        "why reports.daily",
        "why reports.daily --at 02:00",
        "why reports.daily --at '2030-01-31 02:00' --tz UTC",
    ),
)
@job_argument
@click.option("--at", metavar="TIME", help="The scheduled time to explain, such as 02:00 or 'yesterday 9am'.")
@click.option(
    "--tz", metavar="ZONE", help="The time zone of a time without an offset.  [default: the triggers']"
)
@json_option
@pass_scheduler
def explain_job(scheduler: Scheduler, job_name: str, at: str | None, tz: str | None, as_json: bool) -> None:
    """Explain what blocks a job now, or the outcome of one scheduled time."""
    inspector = Inspector(scheduler)
    timezone = parse_timezone(tz)
    if at is not None and tz is None and (job := inspector.jobs.find_summary(str(JobKey(job_name)))):
        timezone = job.timezone
    instant = None if at is None else parse_time(at, "--at", timezone, inspector.get_time())
    explanation = why(scheduler, job_name, instant)
    if as_json:
        output.print_json(explanation)
        return
    output.print_text(explanation.job + (f" at {format_time(instant, timezone)}" if instant else ""))
    for answer in explanation.answers:
        output.print_paragraph("* ", answer.text, answer.advice, 2)
