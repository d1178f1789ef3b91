"""`redquartz scheduler` and `redquartz worker`.

The runtime is imported inside the commands, so that a stop signal during the import exits cleanly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from redquartz.cli.options import (
    LOOPBACK_HOST,
    PORT_RANGE,
    DurationType,
    combine_options,
    connection_options,
    log_options,
    set_option,
)
from redquartz.cli.signals import exit_on_early_signal
from redquartz_common.errors import JobLoadError

if TYPE_CHECKING:
    from redquartz.standalone.service import Service
    from redquartz_node.alerts.targets import AlertSettings

_EXIT_CODES_HELP = (
    "Exits with 0 after SIGTERM or SIGINT, 1 if Redis rejects it or is unsafe or the health port is in use, "
    "2 for a usage or import error, and 3 if Redis is unreachable at start-up."
)
_BYTES_PER_MB = 1 << 20

_count_option = partial(click.option, type=click.IntRange(1), show_default=True, metavar="N")
_duration_option = partial(click.option, type=DurationType(), show_default=True)


def _require_minimum(minimum_s: float) -> Callable[[click.Context, click.Parameter, float], float]:
    def validate_duration(context: click.Context, parameter: click.Parameter, seconds: float) -> float:
        if seconds < minimum_s:
            raise click.BadParameter(f"it must be at least {minimum_s:g} s.")
        return seconds

    return validate_duration


_service_options = combine_options(
    click.option(
        "--health-port", type=PORT_RANGE, metavar="PORT", envvar="REDQUARTZ_HEALTH_PORT", show_envvar=True,
        help="Serve /livez, /readyz and /metrics on this port.",
    ),
    click.option(
        "--health-host", default=LOOPBACK_HOST, metavar="ADDRESS", show_default=True,
        envvar="REDQUARTZ_HEALTH_HOST", show_envvar=True,
        help="The address of the health port; 0.0.0.0 to reach it from other machines.",
    ),
    _duration_option(
        "--stuck-after", "stuck_after_s", default=60, callback=_require_minimum(2),
        help="How long a loop may stall before /livez fails.",
    ),
    click.option(
        "--alert-url", "alert_urls", multiple=True, metavar="URL",
        help="Send the leader's alerts to this URL. Repeat it for several.  [env var: REDQUARTZ_ALERT_URL]",
    ),
    click.option(
        "--heartbeat-url", metavar="URL",
        help="Request this URL every minute while the leader is healthy.  [env var: REDQUARTZ_HEARTBEAT_URL]",
    ),
    log_options,
    set_option,
    connection_options,
)  # fmt: skip


@contextmanager
def _create_service(options: dict[str, Any]) -> Iterator["Service"]:
    """Create a Service, removing the health and log options from `options`."""
    from redquartz.logs import find_passwords, format_single_entry
    from redquartz.standalone.service import Service
    from redquartz_common.safe_logging import remove_secrets

    host, port, stuck_after_s = map(options.pop, ("health_host", "health_port", "stuck_after_s"))
    service = Service(
        options["url"], options["namespace"], options.pop("log_format"), options.pop("log_level")
    )
    if port is not None:
        service.listen(host or LOOPBACK_HOST, port, stuck_after_s)
    try:
        yield service
    except JobLoadError as error:  # It quotes the exception of a user's module, which can contain secrets.
        raise JobLoadError(
            format_single_entry(remove_secrets(str(error), find_passwords(options["url"])))
        ) from None


def _pop_alert_settings(options: dict[str, Any], has_node: bool) -> "AlertSettings | None":
    """Validate the alert options, and remove them from `options`."""
    from redquartz_node.alerts.targets import AlertSettings

    alert_urls, heartbeat_url = options.pop("alert_urls"), options.pop("heartbeat_url")
    if not has_node and (alert_urls or heartbeat_url):
        raise click.UsageError("--alert-url and --heartbeat-url need --scheduler, because a node sends them.")
    return AlertSettings.from_urls(alert_urls, heartbeat_url) if has_node else None


@click.command("scheduler", epilog=_EXIT_CODES_HELP)
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@_duration_option(
    "--lease", "lease_s", default=1.5, callback=_require_minimum(0.1),
    help="How long the leader may miss heartbeats before another node takes over.",
)  # fmt: skip
@click.option("--setup", metavar="MODULE:FUNCTION", help="Call this function first, with the Scheduler.")
@_service_options
def run_node(
    sources: tuple[str, ...], lease_s: float, setup: str | None, set_name: str | None, **options: Any
) -> None:
    """Run a scheduler node. One node is the leader and fires triggers; the others are on standby.

    It applies the schedules that its sources declare. A SOURCE is a module, a .py path or a .toml file.

    \b
    Examples:
      redquartz scheduler
      redquartz scheduler app.jobs schedules.toml
      redquartz scheduler app.jobs --health-port 9100 --log-format json
    """
    with exit_on_early_signal() as is_signal_received, _create_service(options) as service:
        service.add_node(sources, lease_s, set_name, setup, _pop_alert_settings(options, has_node=True))
        if not is_signal_received():
            service.run()


@click.command("worker", epilog=_EXIT_CODES_HELP)
@click.argument("modules", nargs=-1, required=True, metavar="MODULE...")
@click.option(
    "--queue", "-q", "queues", multiple=True, default=["default"], show_default=True, metavar="NAME",
    help="A queue to read. Repeat the option or use commas for several, or give a pattern such as 'api-*'.",
)  # fmt: skip
@click.option("--strict-order", is_flag=True, help="Read a queue only while the earlier ones are empty.")
@_count_option("--processes", default=1, help="The number of child processes.")
@_count_option("--concurrency", default=10, help="The number of threads in each child.")
@_count_option("--async-concurrency", default=1000, help="The number of concurrent async runs in each child.")
@_duration_option(
    "--shutdown-timeout", "shutdown_timeout_s", default=25,
    help="How long runs may continue after a stop signal, before they are requeued.",
)  # fmt: skip
@_duration_option(
    "--grace", "grace_s", default=2,
    help="How long an interrupted run may take to return, before it is terminated.",
)  # fmt: skip
@_duration_option(
    "--lease", "lease_s", default=15, callback=_require_minimum(0.1),
    help="How long this worker may miss heartbeats before its runs are reclaimed.",
)  # fmt: skip
@_count_option("--max-runs", help="Replace a child after this many runs.")
@_count_option(
    "--max-memory", "max_memory_mb", metavar="MB", help="Replace a child that uses this much memory."
)
@click.option(
    "--setup", metavar="MODULE:FUNCTION", help="Call this function first in each child, with its Scheduler."
)
@click.option("--scheduler", "with_node", is_flag=True, help="Also run a scheduler node.")
@_service_options
def run_worker(
    modules: tuple[str, ...], max_memory_mb: int | None, with_node: bool, set_name: str | None, **options: Any
) -> None:
    """Run the jobs and tasks that are defined in the given modules, packages or .py files.

    \b
    Examples:
      redquartz worker app.jobs
      redquartz worker app.jobs --queue reports --processes 4 --concurrency 2
      redquartz worker app.jobs --scheduler --setup app.boot:prepare
      redquartz worker app.jobs --health-port 9100 --log-format json
    """
    with exit_on_early_signal() as is_signal_received, _create_service(options) as service:
        from redquartz_worker.settings import WorkerSettings, split_queues

        options["queues"] = split_queues(*options["queues"])
        alert_settings = _pop_alert_settings(options, with_node)
        max_memory_bytes = max_memory_mb and max_memory_mb * _BYTES_PER_MB
        settings = WorkerSettings(modules=modules, max_memory_bytes=max_memory_bytes, **options)
        if with_node:
            service.add_node(modules, set_name=set_name, setup=settings.setup, alert_settings=alert_settings)
        service.add_worker(settings)
        if not is_signal_received():
            service.run()
