"""`redquartz dev`: every component, for a developer's machine.

The runtime is imported inside the functions, so that a stop signal during the import exits cleanly.
"""

import os
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from redquartz.cli import output
from redquartz.cli.options import (
    LOOPBACK_HOST,
    apply_credential_provider,
    credential_provider_option,
    format_examples,
    log_options,
    namespace_option,
    set_option,
)
from redquartz.cli.reloader import Reloader, stop_with_reloader
from redquartz.cli.signals import exit_on_early_signal
from redquartz_common.errors import JobLoadError, SchedulerError

if TYPE_CHECKING:
    from redquartz.standalone.service import Service

# Importing one of these as a job module would enable every built-in job, even those that no file names.
_PACKAGES_WITHOUT_JOBS = ("redquartz", "redquartz.jobs")


def _list_job_modules(sources: Sequence[str]) -> tuple[str, ...]:
    """List the modules among `sources`, and the modules of the classes that its schedule files name."""
    from redquartz.declared.declaration import read_sources

    files = [source for source in sources if source.lower().endswith(".toml")]
    class_names = [entry.job.class_name for entry in read_sources(files, None).entries.values()]
    named_modules = [name.partition(":")[0] for name in class_names if ":" in name]
    modules = [source for source in sources if source not in files]
    modules += [module for module in named_modules if module not in _PACKAGES_WITHOUT_JOBS]
    if not modules:
        raise JobLoadError(
            f"No job in {', '.join(files)} names a module that defines it, as 'app.jobs:Report' or "
            "'redquartz.jobs.command:CommandJob' would. Add the jobs' module as another SOURCE."
        )
    return tuple(dict.fromkeys(modules))


def _start_embedded_redis(directory: str, exit_stack: ExitStack) -> str:
    from redquartz.runtime.embedded_redis import PrivateServer

    url = exit_stack.enter_context(PrivateServer(Path(directory).expanduser())).url
    output.print_text(
        f"An embedded Redis stores its data in {directory}. To use it from another terminal:", err=True
    )
    output.print_text(f"  export REDQUARTZ_URL={shlex.quote(url)}", err=True)
    return url


def _start_dashboard(url: str, namespace: str, port: int, exit_stack: ExitStack) -> None:
    """Start the dashboard. Jobs do not need it, so a failure is only reported."""
    from redquartz.scheduler import Scheduler

    try:
        from redquartz.dashboard.server import serve_in_thread

        scheduler = exit_stack.enter_context(Scheduler(url, namespace))
        server = exit_stack.enter_context(serve_in_thread(scheduler, LOOPBACK_HOST, port, allow_edits=True))
    except (ModuleNotFoundError, SchedulerError) as error:
        output.print_text(f"Continuing without the dashboard. {error}", err=True)
    else:
        output.print_text(f"The dashboard is at {server.url}", err=True)


def _create_service(sources: Sequence[str], url: str, namespace: str, options: dict[str, Any]) -> "Service":
    from redquartz.standalone.service import Service
    from redquartz_worker.settings import WorkerSettings

    modules, setup = _list_job_modules(sources), options["setup"]
    service = Service(url, namespace, options["log_format"], options["log_level"])
    service.add_node(sources, set_name=options["set_name"], setup=setup)
    service.add_worker(
        WorkerSettings(
            url=url,
            namespace=namespace,
            modules=modules,
            setup=setup,
            queues=("*",),
            concurrency=options["concurrency"],
        )
    )
    return service


def _build_child_arguments(sources: Sequence[str], options: dict[str, Any]) -> list[str]:
    """Build a command line that runs only the node and the worker."""
    flags = {parameter.name: parameter.opts[0] for parameter in run_dev.params}
    forwarded = [f"{flags[name]}={value}" for name, value in options.items() if value is not None]
    return ["dev", "--no-reload", "--no-dashboard", *forwarded, "--", *sources]


@click.command("dev", epilog=format_examples("dev app.jobs", "dev jobs.py schedules.toml --port 8080"))
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--dir", "directory", type=click.Path(file_okay=False), default=".redquartz", show_default=True,
    help="The data directory of the embedded Redis. Delete it to reset everything.",
)  # fmt: skip
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True,
    help="The dashboard's port, on loopback; 0 selects a free port.",
)  # fmt: skip
@click.option("--no-dashboard", is_flag=True, help="Do not serve the dashboard.")
@click.option("--no-reload", is_flag=True, help="Do not restart the node and the worker when code changes.")
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="The number of worker threads.",
)
@click.option(
    "--setup", metavar="MODULE:FUNCTION", help="Call this function first in each process, with its Scheduler."
)
@set_option
@log_options
# REDQUARTZ_URL may name a production server, to which `dev` must not apply its schedules. The private
# variable passes the URL to the reloader's child without exposing a password in the process list.
@click.option(
    "--url",
    envvar="_REDQUARTZ_DEV_URL",
    help="Use this Redis instead of an embedded one. REDQUARTZ_URL is not read.",
)
@credential_provider_option
@namespace_option
def run_dev(
    sources: tuple[str, ...],
    directory: str,
    port: int,
    no_dashboard: bool,
    no_reload: bool,
    url: str | None,
    credential_provider: str | None,
    namespace: str,
    **options: Any,
) -> None:
    """Run an embedded Redis, a node, a worker and the dashboard, until Ctrl-C.

    A SOURCE is a module, a .py path or a .toml schedule file. The worker reads every queue, and also
    imports the modules that the schedule files name. The node and the worker restart when a SOURCE, or a
    Python file under the working directory, changes.
    """
    with exit_on_early_signal() as is_signal_received, ExitStack() as exit_stack:
        stop_with_reloader()
        url = (
            apply_credential_provider(url, credential_provider)
            if url
            else _start_embedded_redis(directory, exit_stack)
        )
        # A Scheduler() in the user's own modules must find the same server.
        os.environ.update(REDQUARTZ_URL=url, REDQUARTZ_NAMESPACE=namespace, _REDQUARTZ_DEV_URL=url)
        service = _create_service(sources, url, namespace, options) if no_reload else None
        if not no_dashboard:
            _start_dashboard(url, namespace, port, exit_stack)
        if is_signal_received():
            return
        if service is not None:
            service.run()
        else:
            raise SystemExit(Reloader(_build_child_arguments(sources, options), sources).run())
