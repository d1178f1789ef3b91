"""Options that several commands share. `--help` and `health` import this module, so it stays light."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

Callback = TypeVar("Callback", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]

LOOPBACK_HOST = "127.0.0.1"
MAX_ROW_COUNT = 10**9
PORT_RANGE = click.IntRange(1, 65535)


def combine_options(*decorators: Decorator) -> Callable[[Callback], Callback]:
    """Return one decorator that adds all the options, listed by `--help` in the order given."""

    def add_options(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return add_options


def format_examples(*command_lines: str) -> str:
    """Format an epilog for `--help`."""
    return "\b\nExamples:\n" + "\n".join(f"  redquartz {line}" for line in command_lines)


class DurationType(click.ParamType):  # type: ignore[type-arg]  # It is generic only in newer releases of click.
    """Converts a number of seconds, or a duration such as 90s or 1h30m, to seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not isinstance(value, str) or value.replace(".", "", 1).isdecimal():
            return float(value)
        from redquartz_common.timing import parse_duration

        try:
            return parse_duration(value, "The value").total_seconds()
        except ValueError as error:
            self.fail(str(error), param, ctx)


namespace_option = click.option(
    "--namespace", envvar="REDQUARTZ_NAMESPACE", default="default", show_envvar=True, show_default=True,
    help="The namespace on that server.",
)  # fmt: skip
credential_provider_option = click.option(
    "--credential-provider", metavar="MODULE:NAME",
    help="A redis-py CredentialProvider, or a function that returns the password for each new connection.",
)  # fmt: skip
_url_option = click.option(
    "--url", envvar="REDQUARTZ_URL", default="redis://localhost:6379/0", show_envvar=True, show_default=True,
    help="The URL of Redis.",
)  # fmt: skip


def apply_credential_provider(url: str, import_path: str | None) -> str:
    """Add a credential provider to `url`, and make a provider in the working directory importable."""
    from redquartz_common.credential_providers import add_credential_provider

    url = add_credential_provider(url, import_path)
    if "credential_provider=" in url and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return url


def connection_options(callback: Callable[..., None]) -> Callable[..., None]:
    """Add the connection options. The callback receives `namespace`, and a `url` with the provider in it."""

    @functools.wraps(callback)
    def call_with_url(url: str, credential_provider: str | None, **options: Any) -> None:
        callback(url=apply_credential_provider(url, credential_provider), **options)

    return _url_option(credential_provider_option(namespace_option(call_with_url)))


# For commands that do not use Redis, so that a wrapper script can pass the same options to every command.
ignored_server_options = combine_options(
    click.option("--url", hidden=True, expose_value=False),
    click.option("--credential-provider", hidden=True, expose_value=False),
)
ignored_connection_options = combine_options(
    ignored_server_options, click.option("--namespace", hidden=True, expose_value=False)
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", "is_confirmed", is_flag=True, help="Do not ask for confirmation.")
limit_option = click.option(
    "--limit", type=click.IntRange(0, MAX_ROW_COUNT), default=50, show_default=True,
    help="The maximum number of rows; 0 for all.",
)  # fmt: skip
set_option = click.option(
    "--set", "set_name", envvar="REDQUARTZ_SET", show_envvar=True, metavar="NAME",
    help="The name of the declared set. A set prunes only its own entries.",
)  # fmt: skip
timezone_option = click.option(
    "--tz",
    metavar="ZONE",
    help="The time zone of times without an offset, such as Europe/Berlin.  [default: UTC]",
)
data_option = click.option(
    "--data", "-d", "data_entries", multiple=True, metavar="KEY=VALUE",
    help="An entry of the data map. Repeat the option for several.",
)  # fmt: skip
fire_time_count_option = click.option(
    "--count", "-n", type=click.IntRange(0, 10_000), default=5, show_default=True,
    help="The number of fire times to show.",
)  # fmt: skip
log_options = combine_options(
    click.option(
        "--log-format", type=click.Choice(["text", "json"], case_sensitive=False), default="text",
        show_default=True, envvar="REDQUARTZ_LOG_FORMAT", show_envvar=True,
        help="The format of the log on stderr.",
    ),
    click.option(
        "--log-level", type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info", show_default=True, envvar="REDQUARTZ_LOG_LEVEL", show_envvar=True,
        help="At debug, every run is logged.",
    ),
)  # fmt: skip
