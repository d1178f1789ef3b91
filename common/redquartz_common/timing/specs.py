"""Rebuilds triggers and calendars from their stored specs, validating every field."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.timing.calendars import (
    AnnualCalendar,
    Calendar,
    CronCalendar,
    DailyCalendar,
    HolidayCalendar,
    MonthlyCalendar,
    WeeklyCalendar,
)
from redquartz_common.timing.instants import ONE_MS, from_ms
from redquartz_common.timing.triggers.base import Trigger
from redquartz_common.timing.triggers.calendar_interval import CalendarIntervalTrigger
from redquartz_common.timing.triggers.cron import CronTrigger
from redquartz_common.timing.triggers.daily_interval import DailyTimeIntervalTrigger
from redquartz_common.timing.triggers.recurrence import RecurrenceTrigger
from redquartz_common.timing.triggers.simple import SimpleTrigger

_TRIGGER_CLASSES: dict[str, type[Trigger]] = {
    trigger_class.kind: trigger_class
    for trigger_class in (
        SimpleTrigger,
        CronTrigger,
        CalendarIntervalTrigger,
        DailyTimeIntervalTrigger,
        RecurrenceTrigger,
    )
}
_CALENDAR_CLASSES: dict[str, type[Calendar]] = {
    calendar_class.kind: calendar_class
    for calendar_class in (
        AnnualCalendar,
        HolidayCalendar,
        WeeklyCalendar,
        MonthlyCalendar,
        DailyCalendar,
        CronCalendar,
    )
}
_CORRUPT_SPEC_ERRORS = (TypeError, ValueError, LookupError, OverflowError, RecursionError)


def _make_spec_error(type_name: str, error: Exception) -> InvalidValueError:
    if isinstance(error, InvalidValueError):
        return error
    return InvalidValueError(
        f"The stored {type_name} is corrupt, or was written by a newer release ({error!r:.200}). "
        "Store it again."
    )


def build_calendar(spec: Mapping[str, Any]) -> Calendar:
    """Build a calendar from the result of `Calendar.spec`. Raise InvalidValueError for any other value."""
    try:
        arguments = {**spec}
        if "base" in arguments:
            arguments["base"] = build_calendar(arguments["base"])
        return _CALENDAR_CLASSES[arguments.pop("kind")].from_stored_arguments(arguments)
    except _CORRUPT_SPEC_ERRORS as error:
        raise _make_spec_error("calendar", error) from None


def build_trigger(
    spec: Mapping[str, Any],
    *,
    key: TriggerKey | str | None = None,
    job_key: JobKey | str | None = None,
    job_data_map: Mapping[str, Any] | None = None,
    next_fire_time: datetime | None = None,
    previous_fire_time: datetime | None = None,
    anchor_ms: int | None = None,
) -> Trigger:
    """Build a trigger from the result of `Trigger.spec` and its stored state.

    Raise InvalidValueError if `spec` is any other value.
    """
    try:
        arguments = {**spec, "name": key, "job": job_key}
        for name in ("start", "end"):
            if name in arguments:
                arguments[name] = from_ms(arguments[name])
        for name in ("misfire_threshold", "jitter"):
            if name in arguments:
                arguments[name] *= ONE_MS
        if isinstance(arguments.get("calendar"), dict):
            arguments["calendar"] = build_calendar(arguments["calendar"])
        trigger = _TRIGGER_CLASSES[arguments.pop("kind")].from_stored_arguments(arguments)
    except _CORRUPT_SPEC_ERRORS as error:
        raise _make_spec_error("trigger", error) from None
    if job_data_map:
        trigger.job_data_map = JobDataMap(job_data_map)
    trigger.next_fire_time = next_fire_time
    trigger.previous_fire_time = previous_fire_time
    trigger.anchor_ms = anchor_ms
    return trigger
