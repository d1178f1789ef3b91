"""Selects jobs or triggers by key or by group, and builds the commands that both types have."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeVar

import click

from redquartz.api.pausing import register_uncalled_task
from redquartz.audit import record_change
from redquartz.cli import output
from redquartz.cli.connection import Completer, pass_scheduler
from redquartz.cli.options import combine_options, format_examples, limit_option, yes_option
from redquartz.formatting import format_truncated_list, pluralize
from redquartz.inspection import Inspector, KeyType, make_not_found_error
from redquartz.scheduler import Scheduler
from redquartz_common.iterables import batched
from redquartz_common.keys import Key
from redquartz_common.validation import check_name

_Row = TypeVar("_Row")
_DELETE_BATCH_SIZE = 1000

_group_option = click.option("--group", "-g", metavar="GROUP", help="Select the members of this group.")
page_options = combine_options(
    _group_option,
    click.option("--search", "-s", metavar="TEXT", help="Select keys that contain this text, ignoring case."),
    click.option("--after", metavar="KEY", help="Start after this key, to get the next page."),
    limit_option,
)


def print_notice_on_exit(notice: str) -> None:
    """Print `notice` to stderr after the command's output."""
    click.get_current_context().call_on_close(lambda: output.print_text(notice, err=True))


def take_rows(rows: Iterable[_Row], limit: int, plural_noun: str) -> list[_Row]:
    """Return the first `limit` rows, or all if it is 0. If there are more, a notice on stderr says so."""
    page = list(islice(rows, limit + 1 if limit else None))
    if 0 < limit < len(page):
        print_notice_on_exit(f"There are more {plural_noun}. List all with --limit 0.")
        page.pop()
    return page


def list_key_page(
    inspector: Inspector,
    key_type: KeyType,
    group: str | None,
    search: str | None = None,
    after: str | None = None,
    limit: int = 0,
) -> list[str]:
    """Return one page of keys. If there are more, a notice on stderr says how to continue."""
    prefix = "" if group is None else f"{check_name(group, 'group')}."
    keys = inspector.keys.scan_keys(key_type, prefix, None if after is None else str(Key(after)))
    if search:
        folded_search = search.casefold()
        keys = (key for key in keys if folded_search in key.casefold())
    page = list(islice(keys, limit or None))
    if limit and next(keys, None) is not None:
        print_notice_on_exit(
            f"There are more. Continue with --after {shlex.quote(page[-1])}, or list all with --limit 0."
        )
    return page


def resolve_keys(inspector: Inspector, key_type: KeyType, names: Sequence[str]) -> list[str]:
    """Return the distinct full keys for `names`. Raises NotFoundError if any is not stored."""
    keys = list(dict.fromkeys(str(Key(name)) for name in names))
    for key in keys:
        inspector.keys.require_key(key_type, key)
    return keys


@dataclass(frozen=True, slots=True)
class KeyCommands:
    """Builds the `pause`, `resume` and `delete` commands for jobs or for triggers."""

    key_type: KeyType
    example_key: str
    completer: Completer
    delete_keys: Callable[[Scheduler, list[str]], object]
    delete_help: str
    delete_warning: str

    def add_commands(self, group: click.Group) -> None:
        pause_help = f"Pause {self.key_type}s. Their queued runs are deferred, and running ones finish."
        resume_help = f"Resume {self.key_type}s. The misfire policy applies to the times that were missed."
        group.add_command(self._build_pause_command("pause", pause_help))
        group.add_command(self._build_pause_command("resume", resume_help))
        group.add_command(self._build_delete_command())

    def _add_selection_options(self, callback: Callable[..., None]) -> Callable[..., None]:
        metavar = f"[{self.key_type.upper()}]..."
        names_argument = click.argument("names", nargs=-1, metavar=metavar, shell_complete=self.completer)
        return names_argument(_group_option(callback))

    def _build_pause_command(self, verb: Literal["pause", "resume"], help_text: str) -> click.Command:
        key_type, past_tense, action = self.key_type, f"{verb.title()}d", f"{verb}-{self.key_type}"
        examples = format_examples(
            f"{key_type} {verb} {self.example_key}", f"{key_type} {verb} --group reports"
        )

        @click.command(verb, help=help_text, epilog=examples)
        @self._add_selection_options
        @click.option(
            "--all", "select_all", is_flag=True, help="Select every job and trigger, including future ones."
        )
        @pass_scheduler
        def set_paused(
            scheduler: Scheduler, names: tuple[str, ...], group: str | None, select_all: bool
        ) -> None:
            if bool(names) + (group is not None) + select_all != 1:
                raise click.UsageError(f"Give either {key_type} keys, --group or --all.")
            inspector = Inspector(scheduler)
            if (verb, key_type) == ("pause", "job"):
                for name in names:
                    register_uncalled_task(scheduler._store, name)
            for key in resolve_keys(inspector, key_type, names):
                getattr(scheduler, f"{verb}_{key_type}")(key)
                record_change(scheduler, action=action, target=key)
                output.print_text(f"{past_tense} {key}.")
            if group is not None:
                with output.show_progress(f"The group {group}"):
                    getattr(scheduler, f"{verb}_{key_type}s")(check_name(group, "group"))
                record_change(scheduler, action=action, target=f"group {group}")
                is_empty = next(inspector.keys.scan_keys(key_type, f"{group}."), None) is None
                suffix = f", which has no {key_type}s yet" if is_empty else ""
                output.print_text(f"{past_tense} the group {group}{suffix}.")
            if select_all:
                with output.show_progress("Every job and trigger"):
                    getattr(scheduler, f"{verb}_all")()
                record_change(scheduler, action=action, target="all")
                output.print_text(f"{past_tense} every job and trigger.")

        return set_paused

    def _build_delete_command(self) -> click.Command:
        key_type = self.key_type
        examples = format_examples(
            f"{key_type} delete {self.example_key}", f"{key_type} delete --group old --yes"
        )

        @click.command("delete", help=self.delete_help, epilog=examples)
        @self._add_selection_options
        @yes_option
        @pass_scheduler
        def delete_selection(
            scheduler: Scheduler, names: tuple[str, ...], group: str | None, is_confirmed: bool
        ) -> None:
            if bool(names) == (group is not None):
                raise click.UsageError(f"Give either {key_type} keys or --group.")
            inspector = Inspector(scheduler)
            keys = (
                resolve_keys(inspector, key_type, names)
                if names
                else list_key_page(inspector, key_type, group)
            )
            if not keys:
                raise make_not_found_error(f"{key_type} in the group", group)
            subject = f"the {key_type} {keys[0]}" if len(keys) == 1 else pluralize(len(keys), key_type)
            output.require_confirmation(f"Delete {subject}? {self.delete_warning}", is_confirmed)
            with output.show_progress("Deleting", len(keys)) as update_progress:
                for batch in batched(keys, _DELETE_BATCH_SIZE):
                    self.delete_keys(scheduler, batch)
                    update_progress(advance=len(batch))
            target = format_truncated_list(keys) if names else f"group {group}"
            record_change(
                scheduler, action=f"delete-{key_type}", target=target, detail=pluralize(len(keys), key_type)
            )
            output.print_text(f"Deleted {subject}.")

        return delete_selection
