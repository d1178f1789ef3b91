"""The `redquartz` command. A command's module is imported only when that command is invoked."""

import gc
import importlib
from typing import NamedTuple

import click

from redquartz.cli.errors import ErrorHandlingGroup
from redquartz.cli.options import format_examples
from redquartz_common import VERSION


class _CommandEntry(NamedTuple):
    module_name: str
    summary: str
    """Shown by `redquartz --help`, which therefore imports no command module."""


_COMMANDS = {
    "scheduler": _CommandEntry("serve", "Run a scheduler node."),
    "worker": _CommandEntry("serve", "Run the jobs and tasks that the given modules define."),
    "dev": _CommandEntry("dev", "Run an embedded Redis, a node, a worker and the dashboard."),
    "status": _CommandEntry("status", "Show the leader, workers, queues, and the next and latest runs."),
    "doctor": _CommandEntry("doctor", "Check Redis, the processes and the jobs."),
    "why": _CommandEntry("why", "Explain why a job did or did not run."),
    "alert": _CommandEntry("alert", "Test the delivery of alerts."),
    "health": _CommandEntry("health", "Probe a node or a worker."),
    "job": _CommandEntry("job", "List, show, add, run, change, pause and delete jobs."),
    "trigger": _CommandEntry("trigger", "List, show, add, pause, backfill and delete triggers."),
    "run": _CommandEntry("run", "List, show, follow, retry, cancel and delete runs."),
    "queue": _CommandEntry("queue", "List, show, limit, pause and delete queues."),
    "limit": _CommandEntry("limit", "List, show and override rate and concurrency limits."),
    "calendar": _CommandEntry("calendar", "List, show, add and delete calendars."),
    "plan": _CommandEntry("declared", "Show what `apply` would change."),
    "apply": _CommandEntry("declared", "Store declared schedules, and prune removed ones."),
    "export": _CommandEntry("transfer", "Write the whole namespace as JSON Lines."),
    "import": _CommandEntry("transfer", "Store an export, or convert a crontab."),
    "migrate": _CommandEntry("migrate", "Migrate the namespace to the current stored format."),
    "cron": _CommandEntry("cron", "Describe a cron expression, and show its next times."),
    "dashboard": _CommandEntry("dashboard", "Serve the dashboard."),
}


class _LazyGroup(ErrorHandlingGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"redquartz.cli.commands.{_COMMANDS[cmd_name].module_name}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in _COMMANDS.items()])


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=format_examples(
        "dev app.jobs", "status --watch", "why reports.daily --at 02:00", "cron '0 9 * * MON-FRI'"
    )
    + "\n\nExit codes: 0 success, 1 failure, 2 usage or import error, 3 Redis unreachable, 4 not found.",
)
@click.version_option(VERSION, prog_name="redquartz")
def cli() -> None:
    """Quartz's job scheduler for Python, distributed over Redis streams."""


def main() -> None:
    # Bulk commands allocate many objects and few cycles. Jobs run in child processes, with the default.
    gc.set_threshold(50_000)
    # The callback runs when the command's module is imported and no user code is. Freezing those objects
    # excludes them from every collection, including the one at exit, which would take about 80 ms.
    cli.callback = gc.freeze
    cli(prog_name="redquartz")
