"""`manage.py redquartz ...` is the `redquartz` command, configured from the project's settings."""

import argparse
import os
import sys
from itertools import islice
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandParser

from redquartz.cli import cli
from redquartz.django_settings import export_connection, get_namespace, get_url
from redquartz.integrations.django.discovery import list_job_modules

_SETUP_FUNCTIONS = {
    **dict.fromkeys(("worker", "scheduler", "dev"), "redquartz.integrations.django:setup"),
    **dict.fromkeys(("plan", "apply"), "redquartz.integrations.django:setup_without_relays"),
}
_DJANGO_OPTIONS = ("--settings", "--pythonpath", "--verbosity", "-v")
_DJANGO_FLAGS = ("--traceback", "--no-color", "--force-color", "--skip-checks")


def _build_option_defaults() -> dict[str, Any]:
    modules = list_job_modules()
    sources = {"modules": modules, "sources": modules} if modules else {}
    return {command: {**sources, "setup": function} for command, function in _SETUP_FUNCTIONS.items()}


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run a redquartz command with this project's settings and jobs."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("arguments", nargs=argparse.REMAINDER, help="Such as: worker --processes 4")

    def run_from_argv(self, argv: list[str]) -> None:
        """Move Django's options before the subcommand, which is the only position that its parser reads."""
        django_arguments, own_arguments, remaining = [], [], iter(argv[2:])
        for argument in remaining:
            if argument == "--":
                own_arguments += [argument, *remaining]
            elif argument in _DJANGO_OPTIONS:
                django_arguments += [argument, *islice(remaining, 1)]
            elif argument in _DJANGO_FLAGS or argument.partition("=")[0] in _DJANGO_OPTIONS:
                django_arguments.append(argument)
            else:
                own_arguments.append(argument)
        super().run_from_argv([*argv[:2], *django_arguments, *own_arguments])

    def handle(self, *args: str, **options: Any) -> None:
        arguments = options["arguments"]
        if any(argument.partition("=")[0] == "--setup" for argument in arguments):
            self.stderr.write('--setup is reserved: name your function in the setting REDQUARTZ["SETUP"].')
            sys.exit(click.UsageError.exit_code)
        if options["no_color"]:
            os.environ["NO_COLOR"] = "1"
        export_connection(get_url(), get_namespace())
        # A worker's children are new interpreters, and must find the project from any working directory.
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        cli.main(arguments, prog_name="manage.py redquartz", default_map=_build_option_defaults())
