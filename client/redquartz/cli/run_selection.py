"""The options with which the `run` commands select runs."""

from typing import Any

import click

from redquartz.cli.connection import complete_job
from redquartz.cli.options import combine_options, timezone_option
from redquartz.cli.parsing import parse_time
from redquartz.inspection import Inspector, RunQuery
from redquartz_common.keys import JobKey
from redquartz_common.timing import parse_timezone


def convert_job_key(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    return None if name is None else str(JobKey(name))


def _reject_empty_text(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    # An unset shell variable would otherwise select every run.
    if text == "":
        raise click.BadParameter("it must not be empty.")
    return text


job_option = click.option(
    "--job",
    metavar="JOB",
    shell_complete=complete_job,
    callback=convert_job_key,
    help="Select the runs of this job.",
)
filter_options = combine_options(
    job_option,
    click.option("--since", metavar="TIME", help="Select runs that finished at or after this."),
    click.option("--until", metavar="TIME", help="Select runs that finished at or before this."),
    click.option(
        "--error", metavar="TEXT", callback=_reject_empty_text,
        help="Select runs whose error contains this text, ignoring case.",
    ),
    timezone_option,
)  # fmt: skip


def build_query(
    inspector: Inspector, *, since: str | None, until: str | None, tz: str | None, **conditions: Any
) -> RunQuery:
    """Build a query from the values of `filter_options`, and any further fields of RunQuery."""
    timezone, now = parse_timezone(tz), inspector.get_time()
    return RunQuery(
        since=None if since is None else parse_time(since, "--since", timezone, now),
        until=None if until is None else parse_time(until, "--until", timezone, now),
        **conditions,
    )


def require_known_job(inspector: Inspector, job: str | None) -> None:
    """Raise NotFoundError for a mistyped job, which would otherwise look like a job without runs."""
    if job and next(inspector.run_searcher.scan_matches(RunQuery(job)), None) is None:
        inspector.keys.require_key("job", job)
