"""`redquartz plan` and `redquartz apply`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import click

from redquartz.audit import record_change
from redquartz.cli import output
from redquartz.cli.connection import pass_scheduler
from redquartz.cli.garbage_collection import suspend_garbage_collection
from redquartz.cli.options import format_examples, json_option, set_option
from redquartz.declared.changes import Change, Changes
from redquartz.declared.sets import DeclaredSet
from redquartz.formatting import format_time
from redquartz.scheduler import Scheduler

_SIGN_BY_ACTION = {"add": "+", "restore": "+", "change": "~", "prune": "-"}
_COLOR_BY_SIGN = {"+": "green", "~": "yellow", "-": "red"}

_sources_argument = click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")


def _build_changes_record(changes: Changes, is_applied: bool) -> dict[str, Any]:
    return {
        "set": changes.set_name,
        "version": changes.version,
        "applied": is_applied,
        "changes": [
            {**change._asdict(), "triggers": [trigger.describe() for trigger in change.triggers]}
            for change in changes.changes
        ],
        "unchanged": changes.unchanged,
        "warnings": changes.warnings,
    }


def _format_title(change: Change) -> str:
    title = f"{_SIGN_BY_ACTION[change.action]} {change.kind} {change.key}"
    if change.action == "restore":
        title += " (restored)"
    if change.paused:
        title += " (paused)"
    return output.sanitize_text(title)


def _format_details(change: Change, include_schedule: bool) -> list[str]:
    details = list(change.details)
    if include_schedule and not details:
        details += (trigger.describe() for trigger in change.triggers)
    if include_schedule and change.next_fire_times:
        timezone = change.triggers[0].tz
        details.append("next: " + ", ".join(format_time(time, timezone) for time in change.next_fire_times))
    return [f"    {output.sanitize_text(line)}" for line in details]


def _format_changes(changes: Changes, include_schedule: bool) -> Iterator[str]:
    title_templates = {
        action: output.apply_style("{}", fg=_COLOR_BY_SIGN[sign]) for action, sign in _SIGN_BY_ACTION.items()
    }
    # Entries with equal triggers share the Trigger objects, whose ids are much cheaper to hash.
    detail_cache: dict[object, list[str]] = {}
    for change in changes.changes:
        yield title_templates[change.action].format(_format_title(change))
        if include_schedule or change.details:
            cache_key = change.details, change.next_fire_times, *map(id, change.triggers)
            if cache_key not in detail_cache:
                detail_cache[cache_key] = _format_details(change, include_schedule)
            yield from detail_cache[cache_key]


def _load_set(sources: tuple[str, ...], set_name: str | None) -> DeclaredSet:
    with redirect_stdout(sys.stderr):  # A module that prints on import must not corrupt the --json output.
        return DeclaredSet.load(*sources, name=set_name)


def _print_changes(changes: Changes, as_json: bool, *, is_applied: bool) -> None:
    if as_json:
        output.print_json(_build_changes_record(changes, is_applied))
        return
    lines = _format_changes(changes, include_schedule=not is_applied)
    conclusion = "Applied." if is_applied else "Nothing was changed yet."
    summary = f"{changes.summary()}. {conclusion if changes else 'Nothing to do.'}"
    click.echo("\n".join([*lines, f"Set {changes.set_name!r}, version {changes.version}: {summary}"]))
    for warning in changes.warnings:
        output.print_text(f"Warning: {warning}", err=True)


@click.command("plan", epilog=format_examples("plan schedule.toml", "plan app.jobs --set billing --json"))
@_sources_argument
@click.option(
    "--count",
    type=click.IntRange(0, 100),
    default=3,
    show_default=True,
    help="The number of fire times to show.",
)
@set_option
@json_option
@pass_scheduler
@suspend_garbage_collection()
def plan_set(
    scheduler: Scheduler, sources: tuple[str, ...], count: int, set_name: str | None, as_json: bool
) -> None:
    """Show what `apply` would change. A SOURCE is a module, a .py file or a .toml schedule file."""
    _print_changes(_load_set(sources, set_name).plan(scheduler, count), as_json, is_applied=False)


@click.command("apply", epilog=format_examples("apply schedule.toml app.jobs --set billing"))
@_sources_argument
@set_option
@json_option
@pass_scheduler
@suspend_garbage_collection()
def apply_set(scheduler: Scheduler, sources: tuple[str, ...], set_name: str | None, as_json: bool) -> None:
    """Store what the sources declare, and prune the entries that their set no longer has."""
    changes = _load_set(sources, set_name).apply(scheduler)
    if changes:
        record_change(scheduler, action="apply-set", target=changes.set_name, detail=changes.summary())
    _print_changes(changes, as_json, is_applied=True)
