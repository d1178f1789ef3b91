"""`redquartz export` and `redquartz import`."""

import json
import os
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import click

from redquartz.audit import record_change
from redquartz.cli import output
from redquartz.cli.connection import pass_scheduler
from redquartz.cli.errors import ExitCode
from redquartz.cli.garbage_collection import suspend_garbage_collection
from redquartz.cli.options import format_examples, yes_option
from redquartz.declared.schedule_file import read_text
from redquartz.formatting import pluralize
from redquartz.scheduler import Scheduler
from redquartz.transfer.crontab import convert
from redquartz.transfer.exporter import Export
from redquartz.transfer.importer import Import

_BYTES_PER_READ = 1 << 16
_MAX_HEADER_BYTES = 4096
_UNREADABLE_EXPORT_ERRORS = (OSError, ValueError, LookupError, TypeError, RecursionError)


@contextmanager
def _write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Replace `path` when the block succeeds. Only the owner can read it, as data maps contain secrets."""
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary_path, path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


@contextmanager
def _open_output(file_name: str) -> Iterator[BinaryIO]:
    path = Path(file_name)
    try:
        if file_name == "-" or (path.exists() and not path.is_file()):
            with click.open_file(file_name, "wb") as stream:
                yield stream  # type: ignore[misc]
        else:
            with _write_atomically(path.resolve()) as file:
                yield file
    except OSError as error:
        if error.strerror is None or isinstance(error, BrokenPipeError):
            raise
        raise click.ClickException(f"Cannot write {file_name}: {error.strerror}.") from None


def _is_export_or_empty(file_name: str) -> bool:
    try:
        with open(file_name, "rb") as file:
            header = file.readline(_MAX_HEADER_BYTES)
        return not header or json.loads(header)["type"] == "redquartz"
    except _UNREADABLE_EXPORT_ERRORS:
        return False


def _contains_jobs(file_name: str) -> bool:
    with suppress(*_UNREADABLE_EXPORT_ERRORS), open(file_name, "rb") as file:
        return any(json.loads(line)["type"] == "job" for line in file)
    return False


def _confirm_overwrite(scheduler: Scheduler, file_name: str, is_confirmed: bool) -> None:
    if not _is_export_or_empty(file_name):
        output.require_confirmation(f"{file_name} exists and is not an export. Overwrite it?", is_confirmed)
    elif not scheduler.get_job_keys(limit=1) and _contains_jobs(file_name):
        question = (
            f"The namespace {scheduler.namespace!r} has no jobs, and {file_name} has some. Overwrite it?"
        )
        output.require_confirmation(question, is_confirmed)


@click.command("export", epilog=format_examples("export backup.jsonl", "export | gzip > backup.jsonl.gz"))
@click.argument("file_name", default="-", metavar="[FILE]")
@yes_option
@pass_scheduler
@suspend_garbage_collection()
def export_namespace(scheduler: Scheduler, file_name: str, is_confirmed: bool) -> None:
    """Write the whole namespace as JSON Lines, to FILE or to standard output."""
    if file_name != "-" and os.path.isfile(file_name):
        _confirm_overwrite(scheduler, file_name, is_confirmed)
    status = scheduler.get_metadata()
    export = Export(scheduler)
    with _open_output(file_name) as file, output.show_progress("Exporting", export.size) as update_progress:
        export.write(file, lambda count: update_progress(advance=count))
    output.print_text(f"Exported {pluralize(export.job_count, 'job')}.", err=True)
    if status.nodes or any(worker.alive for worker in status.workers):
        output.print_text("Nodes or workers are running. For an exact copy, stop them first.", err=True)
    for message in export.unreadable:
        output.print_text(f"Error: {message}", err=True)
    if export.unreadable:
        raise SystemExit(ExitCode.FAILURE)


def _convert_crontab(file: BinaryIO, tz: str | None, is_system: bool | None) -> None:
    if tz is None:
        raise click.UsageError("--crontab needs --tz: the time zone of the machine that it ran on.")
    source_name = "crontab" if file.name == "<stdin>" else os.path.abspath(file.name)
    conversion = convert(read_text(file, source_name), source_name, tz, is_system)
    sys.stdout.buffer.write(conversion.text.encode())
    for message in (*conversion.notes, *conversion.left_out):
        output.print_text(message, err=True)
    if conversion.left_out:
        raise SystemExit(ExitCode.FAILURE)


def _read_lines_with_progress(file: BinaryIO) -> Generator[bytes, None, None]:
    with output.show_progress("Validating", os.fstat(file.fileno()).st_size or None) as update_progress:
        while lines := file.readlines(_BYTES_PER_READ):
            update_progress(advance=sum(map(len, lines)))
            yield from lines


@suspend_garbage_collection()
def _import_file(scheduler: Scheduler, file: BinaryIO, replace: bool) -> None:
    with closing(_read_lines_with_progress(file)) as lines:
        content = Import(lines, "The input" if file.name == "<stdin>" else file.name)
    with output.show_progress("Importing", content.size) as update_progress:
        content.write(scheduler, replace, lambda count: update_progress(advance=count))
    if content.added or content.replaced:
        record_change(
            scheduler,
            action="import",
            target=file.name,
            detail=f"{content.added:,} new, {content.replaced:,} replaced",
        )
    output.print_text(
        f"Imported {pluralize(content.added + content.replaced, 'job')}: {content.added:,} new, "
        f"{content.replaced:,} replaced; {content.unchanged:,} already there."
    )


@click.command(
    "import",
    epilog=format_examples(
        "import backup.jsonl --namespace copy",
        "import --crontab /etc/crontab --tz Europe/Berlin > schedule.toml",
    ),
)
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--replace", is_flag=True, help="Overwrite jobs and calendars that are already stored.")
@click.option("--crontab", type=click.File("rb"), help="Print this crontab as a schedule file instead.")
@click.option("--tz", metavar="ZONE", help="The time zone of the crontab's times.")
@click.option(
    "--system/--no-system", "is_system", default=None, help="Whether the crontab's lines name a user."
)
@pass_scheduler
def import_namespace(
    scheduler: Scheduler,
    file: BinaryIO | None,
    replace: bool,
    crontab: BinaryIO | None,
    tz: str | None,
    is_system: bool | None,
) -> None:
    """Store an export, from FILE or standard input. A file with any error changes nothing."""
    if crontab is not None:
        if file is not None or replace:
            raise click.UsageError("--crontab stores nothing, so it takes neither FILE nor --replace.")
        _convert_crontab(crontab, tz, is_system)
    elif tz is not None or is_system is not None:
        raise click.UsageError("--tz and --system require --crontab FILE.")
    elif file is None and sys.stdin.isatty():
        raise click.UsageError("Give the FILE that `redquartz export` wrote, or --crontab FILE.")
    else:
        _import_file(scheduler, file or sys.stdin.buffer, replace)
