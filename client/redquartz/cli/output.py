"""Terminal output. Everything is printed through this module, which masks secrets and escapes controls."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from unicodedata import combining, east_asian_width

import click

from redquartz_common.errors import SchedulerError

# Control characters, line separators, bidirectional overrides, and surrogates from undecodable bytes.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STATE_COLORS = {
    state: color
    for color, states in {
        "green": "succeeded ok normal running active leader",
        "yellow": "skipped interrupted vetoed warning paused blocked retry retrying unknown stopping limited",
        "red": "failed timed_out lost fault error",
    }.items()
    for state in states.split()
}


class StateCell(NamedTuple):
    """A table cell with a state name, which is printed in the state's color."""

    state: str


class _RenderedCell(NamedTuple):
    text: str
    width: int
    """The number of terminal columns, which excludes escape sequences."""


@cache
def _load_mask_text() -> Callable[[str], str]:
    from redquartz_common.redaction import mask_text  # Deferred: `--help` does not need its patterns.

    return mask_text


def sanitize_text(value: object) -> str:
    """Format `value` as one line, with secrets masked and control characters escaped."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], _load_mask_text()(str(value)))


def apply_style(text: str, **style: Any) -> str:
    """Style `text` unless the environment disables color. click strips styles from non-terminal output."""
    is_color_disabled = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if is_color_disabled else click.style(text, **style)


def style_state(state: str) -> str:
    return apply_style(state, fg=_STATE_COLORS.get(state))


def print_text(value: object = "", *, err: bool = False) -> None:
    click.echo("\n".join(sanitize_text(line.expandtabs(4)) for line in str(value).split("\n")), err=err)


def print_heading(title: str) -> None:
    click.echo("\n" + apply_style(title, bold=True))


def format_json(value: Any, indent: int | None = None, ascii_only: bool = False) -> str:
    # Deferred: `--help` and `health` need neither the time zone modules nor the masking patterns.
    from redquartz.formatting import to_json_value
    from redquartz_common.redaction import mask_value

    # The first pass masks values under bytes keys, and the second those inside dataclasses.
    return json.dumps(mask_value(to_json_value(mask_value(value))), indent=indent, ensure_ascii=ascii_only)


def print_json(value: Any, *, single_line: bool = False) -> None:
    click.echo(format_json(value, None if single_line else 2, ascii_only=True))


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text if not combining(char))


def _render_cell(value: object) -> _RenderedCell:
    if isinstance(value, StateCell):
        return _RenderedCell(style_state(value.state), len(value.state))
    if value is None or value == "":
        return _RenderedCell("-", 1)
    text = f"{value:,}" if type(value) is int else sanitize_text(value)
    return _RenderedCell(text, _measure_width(text))


def _align_rows(rows: list[list[_RenderedCell]]) -> Iterator[str]:
    column_widths = [max(cell.width for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.text + " " * (width - cell.width) for cell, width in zip(row, column_widths, strict=True)
        )
        yield "  ".join(cells).rstrip()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty_text: str = "") -> None:
    """Print one line for each row, without truncating cells, so that keys can be copied and grepped."""
    rendered_rows = [list(map(_render_cell, row)) for row in rows]
    if rendered_rows and headers:
        rendered_rows.insert(
            0, [_RenderedCell(apply_style(name.upper(), dim=True), len(name)) for name in headers]
        )
    if rendered_rows or empty_text:
        click.echo("\n".join(_align_rows(rendered_rows)) or empty_text)


def print_fields(*fields: tuple[str, object]) -> None:
    """Print (name, value) pairs, omitting those whose value is None or empty."""
    print_table((), ((f"{name}:", value) for name, value in fields if value not in (None, "")))


def print_paragraph(styled_label: str, text: str, advice: str, indent: int) -> None:
    """Print `text` after a label that is `indent` columns wide. Lines are wrapped only on a terminal."""
    width = max(30, shutil.get_terminal_size().columns - indent) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(sanitize_text(text), width, break_long_words=False, break_on_hyphens=False)
    if advice:  # It is never wrapped, because it can contain a command to copy.
        lines.append(apply_style(f"-> {sanitize_text(advice)}", fg="cyan"))
    click.echo(styled_label + f"\n{' ' * indent}".join(lines))


def require_confirmation(question: str, is_confirmed: bool) -> None:
    """Ask `question` unless `is_confirmed`, and raise SchedulerError on any answer but yes."""
    if is_confirmed:
        return
    try:
        click.confirm(sanitize_text(question), abort=True, err=True)
    except click.Abort:
        raise SchedulerError("Nothing was changed. Pass --yes to skip the confirmation.") from None


@contextmanager
def show_progress(
    description: str, total: float | None = None, is_enabled: bool = True
) -> Iterator[Callable[..., None]]:
    """Show a progress bar if stderr is a terminal. Yields a function with rich's `update` arguments."""
    if not (is_enabled and sys.stderr.isatty()):
        yield lambda **_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as progress:
        task_id = progress.add_task(sanitize_text(description), total=total)
        yield lambda **changes: progress.update(task_id, **changes)
