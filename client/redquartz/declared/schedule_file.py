"""Reads TOML schedule files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import rtoml

from redquartz.declared.entry import Entry
from redquartz.declared.entry_parser import JOB_OPTIONS, EntryParser, Table, check_table
from redquartz.declared.problems import raise_if_problems
from redquartz_common.errors import InvalidValueError
from redquartz_common.timing import Calendar
from redquartz_common.validation import check_name

MAX_FILE_BYTES = 16 << 20

_VALUE_ERRORS = (ValueError, OverflowError, RecursionError)


class ScheduleFile(NamedTuple):
    entries: list[Entry]
    calendars: dict[str, Calendar]


def read_text(file: BinaryIO, file_name: str) -> str:
    """Read `file` as UTF-8. Raises InvalidValueError for another encoding or more than MAX_FILE_BYTES."""
    content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InvalidValueError(
            f"{file_name} is larger than the limit of 16 MiB. Split it into several files."
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InvalidValueError(
            f"{file_name}, line {line_number}: this is not UTF-8 text. Save the file as UTF-8."
        ) from None


def _parse_toml(text: str) -> Table:
    try:
        # rtoml keeps CRLF in multi-line strings, so a set's version would depend on the checkout's line ends.
        return rtoml.loads(text.replace("\r\n", "\n"))
    except rtoml.TomlParsingError as error:
        message = "Its keys or values are nested too deeply." if "recursion" in str(error) else str(error)
        raise InvalidValueError(message) from None


def _iterate_job_tables(jobs: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each job's key and table. `[jobs.reports.daily]` means the same as `[jobs."reports.daily"]`."""
    for name, table in jobs.items():
        is_group = (
            isinstance(table, dict)
            and "job" not in table
            and table.keys() - JOB_OPTIONS
            and all(isinstance(value, dict) for value in table.values())
        )
        if is_group:
            yield from _iterate_job_tables(table, f"{prefix}{name}.")
        else:
            yield prefix + name, table


def parse_schedule_file(text: str, file_name: str) -> ScheduleFile:
    """Parse the text of a schedule file. Raises one InvalidValueError that names every invalid entry."""
    if not text.strip():
        # A failed shell redirection leaves an empty file, and applying that would prune every job.
        raise InvalidValueError(
            f"{file_name} is empty. To declare that there are no jobs, write [jobs] in it."
        )
    try:
        document = check_table(_parse_toml(text), "A schedule file", {"jobs", "calendars"})
        job_tables = check_table(document.get("jobs", {}), "jobs")
        calendar_tables = check_table(document.get("calendars", {}), "calendars")
    except ValueError as error:
        raise InvalidValueError(f"{file_name}: {error}") from None

    parser, source = EntryParser(calendar_tables), Path(file_name).name
    schedule_file, problems = ScheduleFile([], {}), []
    for name, table in calendar_tables.items():
        try:
            schedule_file.calendars[check_name(name, "calendar's name")] = parser.parse_calendar(
                table, (name,)
            )
        except _VALUE_ERRORS as error:
            problems.append(f"{file_name}, calendar {name!r:.80}: {error}")
    for key, table in _iterate_job_tables(job_tables):
        try:
            schedule_file.entries.append(parser.parse_entry(key, table, source))
        except _VALUE_ERRORS as error:
            problems.append(f"{file_name}, job {key!r:.80}: {error}")
    raise_if_problems(problems)
    return schedule_file


def load_schedule_file(path: str) -> ScheduleFile:
    try:
        with open(path, "rb") as file:
            return parse_schedule_file(read_text(file, path), path)
    except OSError as error:
        raise InvalidValueError(f"Cannot read {path}: {error.strerror}.") from None
