"""Connects commands and shell completion to a namespace."""

import functools
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from redquartz.cli.options import apply_credential_provider, connection_options
from redquartz.scheduler import Scheduler
from redquartz_common.errors import ObjectAlreadyExistsError, SchedulerError

if TYPE_CHECKING:
    from redquartz.inspection import KeyType

Completer = Callable[[click.Context, click.Parameter, str], list[str]]

_MAX_COMPLETIONS = 200
_DEFAULT_GROUP_PREFIX = "DEFAULT."


def pass_scheduler(callback: Callable[..., None]) -> Callable[..., None]:
    """Add the connection options to a command, and pass it a Scheduler as its first argument."""

    @functools.wraps(callback)
    def call_with_scheduler(url: str, namespace: str, **options: Any) -> None:
        with Scheduler(url, namespace) as scheduler:
            try:
                callback(scheduler, **options)
            except ObjectAlreadyExistsError as error:
                raise type(error)(str(error).replace("replace=True", "--replace")) from None

    return connection_options(call_with_scheduler)


def make_completer(list_names: Callable[[Scheduler, str], list[str]]) -> Completer:
    """Build a shell completion callback from `list_names(scheduler, prefix)`. It is silent on errors."""

    def complete_name(context: click.Context, _: click.Parameter, prefix: str) -> list[str]:
        try:
            url = apply_credential_provider(
                context.params.get("url") or "", context.params.get("credential_provider")
            )
            with Scheduler(url, context.params.get("namespace")) as scheduler:
                return [name for name in list_names(scheduler, prefix) if name.startswith(prefix)]
        except SchedulerError:
            return []

    return complete_name


def _list_keys(key_type: "KeyType", scheduler: Scheduler, prefix: str) -> list[str]:
    """List the keys that start with `prefix`, then the matching names in the default group."""
    from redquartz.inspection import (
        Inspector,  # Deferred: it is slow to import, and not every command uses it.
    )

    reader = Inspector(scheduler).keys
    full_keys = list(islice(reader.scan_keys(key_type, prefix), _MAX_COMPLETIONS))
    if not prefix:
        return full_keys
    default_keys = islice(reader.scan_keys(key_type, _DEFAULT_GROUP_PREFIX + prefix), _MAX_COMPLETIONS)
    names = (key.removeprefix(_DEFAULT_GROUP_PREFIX) for key in default_keys)
    return full_keys + [name for name in names if "." not in name]


complete_job = make_completer(functools.partial(_list_keys, "job"))
complete_trigger = make_completer(functools.partial(_list_keys, "trigger"))
complete_queue = make_completer(lambda scheduler, _: [queue.name for queue in scheduler.get_queues()])
complete_calendar = make_completer(lambda scheduler, _: scheduler.get_calendar_names())

job_argument = click.argument("job_name", metavar="JOB", shell_complete=complete_job)
