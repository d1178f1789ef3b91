"""Converts the tables of a schedule file, or equal JSON objects, to jobs, triggers and calendars.

This module checks the structure. The values are validated by the constructors that receive them.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from redquartz.declared.decorator import JobOptions
from redquartz.declared.entry import Entry
from redquartz.reconcile.definitions import JobDefinition, TriggerDefinition
from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import InvalidValueError, suggest
from redquartz_common.keys import JobKey
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.limits import Limit
from redquartz_common.model.policies import Retry
from redquartz_common.redaction import mask_value
from redquartz_common.timing import (
    AnnualCalendar,
    Calendar,
    CalendarIntervalTrigger,
    CronCalendar,
    CronTrigger,
    DailyCalendar,
    DailyTimeIntervalTrigger,
    HolidayCalendar,
    MonthlyCalendar,
    RecurrenceTrigger,
    SimpleTrigger,
    Trigger,
    TriggerOptions,
    WeeklyCalendar,
    parse_duration,
    parse_timezone,
)

Table = dict[str, Any]

JOB_OPTIONS = {"job", "triggers", *JobOptions.__annotations__} - {"name", "group"}
RETRY_OPTIONS = {"attempts", "delay", "backoff", "max_delay", "jitter", "on"}
TRIGGER_TYPES = ("cron", "every", "interval", "rrule", "at", "once")
WINDOW_OPTIONS = {"start_time", "end_time", "days"}
_TYPE_SPECIFIC_OPTIONS = {"repeat_count", "unit", "skip_day_if_hour_does_not_exist", *WINDOW_OPTIONS}
TRIGGER_OPTIONS = {*TRIGGER_TYPES, *_TYPE_SPECIFIC_OPTIONS, *TriggerOptions.__annotations__} - {"job"}
COMMON_CALENDAR_OPTIONS = {"base", "tz", "description"}

_MONTHS_OR_YEARS = re.compile(r"\s*(?P<count>[0-9]{1,9})\s*(?P<unit>month|year)s?\s*", re.IGNORECASE)
_SECONDS_PER_UNIT = {"hour": 3600, "minute": 60, "second": 1}


def check_table(value: object, label: str, options: Set[str] | None = None) -> Table:
    """Return `value` if it is a table with no keys other than `options`. `label` names it in errors."""
    if not isinstance(value, dict):
        raise InvalidValueError(f"{label} must be a table, not {mask_value(value)!r:.60}.")
    if options is not None and not value.keys() <= options:
        name = next(name for name in value if name not in options)
        hint = suggest(str(name).lower(), options) or f" Its options are {', '.join(sorted(options))}."
        raise InvalidValueError(f"{label} has no option {name!r:.60}.{hint}")
    return value


def _get_type(table: Table, type_names: Collection[str], label: str) -> str:
    """Return the one key of `table` that is in `type_names`."""
    names = [name for name in table if name in type_names]
    if len(names) != 1:
        actual = f", but has {' and '.join(names)}" if names else ""
        raise InvalidValueError(f"{label} needs exactly one of {', '.join(type_names)}{actual}.")
    return names[0]


def _pop_options(options: Table, *names: str) -> Table:
    return {name: options.pop(name) for name in names if name in options}


def _parse_instant(value: object, zone: object, option_name: str) -> datetime:
    """Parse a time with a UTC offset, or a wall time in `zone`."""
    if isinstance(value, str):
        text = value.strip()
        try:
            value = (
                date.fromisoformat(text) if len(text) <= len("YYYY-MM-DD") else datetime.fromisoformat(text)
            )
        except ValueError:
            value = text
    if not isinstance(value, datetime):
        raise InvalidValueError(
            f"{option_name} must be a date with a time, such as 2030-01-31T09:00:00Z, not {str(value)!r:.60}."
        )
    if value.tzinfo is not None:
        return value
    if zone is None:
        raise InvalidValueError(
            f"{option_name} ({value}) has no time zone. Add tz, or end it with Z for UTC."
        )
    earlier, later = (value.replace(tzinfo=parse_timezone(zone), fold=fold) for fold in (0, 1))
    if earlier.utcoffset() != later.utcoffset():
        raise InvalidValueError(
            f"{option_name} ({value}) is skipped or repeated when the clocks change in {zone}. "
            f"Give its offset, as in {earlier.isoformat()}."
        )
    return earlier


def _split_into_units(duration: object) -> tuple[int, str]:
    """Express `duration` as a count of the largest unit that divides it."""
    seconds, remainder = divmod(parse_duration(duration, "every"), timedelta(seconds=1))
    if remainder:
        raise InvalidValueError("Within a daily window, every must be whole seconds.")
    return next((seconds // size, unit) for unit, size in _SECONDS_PER_UNIT.items() if seconds % size == 0)


def _select_interval_trigger(interval: Any, options: Table) -> tuple[Callable[..., Trigger], Table]:
    """Return the class and arguments for `every`, and remove the options of that class from `options`."""
    unit = options.pop("unit", None)
    if unit is None and isinstance(interval, str) and (match := _MONTHS_OR_YEARS.fullmatch(interval)):
        interval, unit = int(match["count"]), match["unit"]
    if options.keys() & WINDOW_OPTIONS:
        if unit is None:
            interval, unit = _split_into_units(interval)
        arguments = _pop_options(options, *WINDOW_OPTIONS, "repeat_count")
        return DailyTimeIntervalTrigger, {"interval": interval, "unit": unit, **arguments}
    if unit is not None:
        arguments = _pop_options(options, "skip_day_if_hour_does_not_exist")
        return CalendarIntervalTrigger, {"interval": interval, "unit": unit, **arguments}
    return SimpleTrigger, {
        "interval": parse_duration(interval, "every"),
        **_pop_options(options, "repeat_count"),
    }


def _select_trigger_class(type_name: str, value: Any, options: Table) -> tuple[Callable[..., Trigger], Table]:
    """Return the class and the type-specific arguments of a trigger that is written `type_name = value`."""
    if type_name == "cron":
        return CronTrigger, {"expression": value}
    if type_name == "rrule":
        return RecurrenceTrigger, {"rule": value}
    if type_name == "at":
        if "start" in options:
            raise InvalidValueError("at is the trigger's start. Give only one of them.")
        return SimpleTrigger, {"start": _parse_instant(value, options.get("tz"), "at").astimezone(UTC)}
    if type_name == "once":
        if value is not True:
            raise InvalidValueError("once can only be true. To fire at a given time, use at.")
        return SimpleTrigger, {}
    return _select_interval_trigger(value, options)


def _create_daily_calendar(window: object, **options: Any) -> Calendar:
    if not isinstance(window, list) or len(window) != 2:
        raise InvalidValueError(f'daily must be two times, such as ["22:00", "06:00"], not {window!r:.60}.')
    return DailyCalendar(*window, **options)


class _CalendarType(NamedTuple):
    create: Callable[..., Calendar]
    options: Set[str] = frozenset()


CALENDAR_TYPES = {
    "weekly": _CalendarType(WeeklyCalendar),
    "monthly": _CalendarType(MonthlyCalendar),
    "annual": _CalendarType(AnnualCalendar),
    "holidays": _CalendarType(HolidayCalendar),
    "country": _CalendarType(HolidayCalendar.for_country, {"subdivision", "years"}),
    "daily": _CalendarType(_create_daily_calendar, {"invert"}),
    "cron": _CalendarType(CronCalendar),
}
_ALL_CALENDAR_OPTIONS = COMMON_CALENDAR_OPTIONS.union(
    CALENDAR_TYPES, *(calendar_type.options for calendar_type in CALENDAR_TYPES.values())
)


def _parse_retry(value: object) -> Retry:
    return Retry(
        **check_table({"attempts": value} if isinstance(value, int) else value, "retry", RETRY_OPTIONS)
    )


def _parse_limits(value: object) -> list[Limit]:
    tables = value if isinstance(value, list) else [value]
    return [Limit.from_spec(check_table(table, "A limit")) for table in tables]


def _parse_job_options(options: Table) -> JobDetail:
    """Create a job with `options`, a placeholder key and no data map."""
    class_name = options.pop("job", None)
    if not isinstance(class_name, str):
        raise InvalidValueError('It needs job, the name of its code, such as job = "app.jobs:Report".')
    if "retry" in options:
        options["retry"] = _parse_retry(options["retry"])
    if "limits" in options:
        options["limits"] = _parse_limits(options["limits"])
    return JobDetail(class_name, "template", **options)


class EntryParser:
    """Parses the tables of one file. `calendar_tables` are the calendars that `base` can name."""

    def __init__(self, calendar_tables: Mapping[str, Any]) -> None:
        self._calendar_tables = calendar_tables
        # Thousands of entries can share their options and triggers, so both are cached by their text.
        self._job_templates: dict[str, JobDefinition] = {}
        self._triggers: dict[str, TriggerDefinition] = {}

    def parse_calendar(self, table: object, derived_names: tuple[str, ...] = ()) -> Calendar:
        """Parse a calendar. `derived_names` are the calendars that are based on it, to detect a cycle."""
        options = dict(check_table(table, "A calendar", _ALL_CALENDAR_OPTIONS))
        type_name = _get_type(options, CALENDAR_TYPES, "A calendar")
        calendar_type, value = CALENDAR_TYPES[type_name], options.pop(type_name)
        check_table(options, f"A {type_name} calendar", {*COMMON_CALENDAR_OPTIONS, *calendar_type.options})
        base = options.get("base")
        if isinstance(base, str):
            if base in derived_names:
                raise InvalidValueError(f"The calendar {base!r} is its own base.")
            if base not in self._calendar_tables:
                raise InvalidValueError(
                    f"base names {base!r}, which is not in this file.{suggest(base, self._calendar_tables)}"
                )
            options["base"] = self.parse_calendar(self._calendar_tables[base], (*derived_names, base))
        elif base is not None:
            options["base"] = self.parse_calendar(base, derived_names)
        return calendar_type.create(value, **options)

    def parse_trigger(self, table: object) -> Trigger:
        options = dict(check_table(table, "A trigger", TRIGGER_OPTIONS))
        type_name = _get_type(options, TRIGGER_TYPES, "A trigger")
        value = options.pop(type_name)
        for name in options.keys() & {"start", "end"}:
            options[name] = _parse_instant(options[name], options.get("tz"), name)
        if isinstance(options.get("calendar"), dict):
            options["calendar"] = self.parse_calendar(options["calendar"])
        trigger_class, arguments = _select_trigger_class(type_name, value, options)
        for name in sorted(options.keys() & _TYPE_SPECIFIC_OPTIONS):
            raise InvalidValueError(f"{name} cannot be used with {type_name} = {str(value)!r:.60}.")
        return trigger_class(**arguments, **options)

    def _parse_triggers(self, tables: object) -> list[TriggerDefinition]:
        if not isinstance(tables, list):
            raise InvalidValueError('triggers must be a list, such as [{ cron = "0 9 * * *" }].')
        definitions = []
        for number, table in enumerate(tables, 1):
            cache_key = repr(table)
            if cache_key not in self._triggers:
                try:
                    self._triggers[cache_key] = TriggerDefinition.create(self.parse_trigger(table))
                except InvalidValueError as error:
                    raise InvalidValueError(f"Trigger {number}: {error}") from None
            definitions.append(self._triggers[cache_key])
        return definitions

    def parse_entry(self, key: str, table: object, source: str) -> Entry:
        options = dict(check_table(table, "A job", JOB_OPTIONS))
        triggers = self._parse_triggers(options.pop("triggers", []))
        data = options.pop("job_data_map", None)
        options.setdefault("durable", not triggers)
        cache_key = repr(options)
        template = self._job_templates.get(cache_key)
        if template is None:
            template = self._job_templates[cache_key] = JobDefinition(_parse_job_options(options))
        if not isinstance(data, dict | None):
            raise InvalidValueError(f"job_data_map must be a table, not {type(data).__qualname__}.")
        job = template.job.with_identity(JobKey(key), JobDataMap(data or ()))
        return Entry(JobDefinition(job, template.options), triggers, source)


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, RecursionError) as error:
        raise InvalidValueError(str(error)) from None


def parse_job_entry(key: str, table: object) -> tuple[JobDetail, list[Trigger]]:
    """Convert one job entry, given as a dictionary, to a job and its triggers. Raises InvalidValueError."""
    with _convert_errors():
        entry = EntryParser({}).parse_entry(key, table, "")
    return entry.job, list(entry.triggers.values())


def parse_trigger_entry(table: object) -> Trigger:
    """Convert one item of an entry's `triggers` to a trigger. Raises InvalidValueError."""
    with _convert_errors():
        return EntryParser({}).parse_trigger(table)


def parse_calendar_entry(table: object) -> Calendar:
    """Convert one calendar entry to a calendar. Its `base` must be a table. Raises InvalidValueError."""
    with _convert_errors():
        return EntryParser({}).parse_calendar(table)
