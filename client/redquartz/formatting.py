"""Formats stored values for display: as JSON values, and as text."""

import dataclasses
import math
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import Enum
from typing import Any

from redquartz_common.model.limit_status import LimitSettings
from redquartz_common.timing import format_duration


def _convert_scalar(value: Any) -> Any:
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return f"base64:{b64encode(value).decode()}"
    return str(value)


def to_json_value(value: Any) -> Any:
    """Convert a stored value, or a dataclass of stored values, to data that strict JSON can represent.

    Times become ISO 8601 strings, durations become seconds and bytes become "base64:...". Sets become
    sorted lists. Keys, decimals, UUIDs, NaN and infinities become strings.
    """
    if isinstance(value, Enum):
        return to_json_value(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(to_json_value(key)): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    if isinstance(value, set | frozenset):
        return sorted(map(to_json_value, value), key=repr)
    if dataclasses.is_dataclass(value):
        return {field.name: to_json_value(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return _convert_scalar(value)


def format_time(instant: datetime, timezone: tzinfo = UTC) -> str:
    """Format `instant` like "2030-01-31 09:00:00 CET", with milliseconds unless they are zero."""
    local_time = instant.astimezone(timezone)
    time_text = local_time.time().isoformat("milliseconds" if local_time.microsecond else "seconds")
    return f"{local_time.date().isoformat()} {time_text} {local_time.tzname() or ''}"


def format_approximate_duration(duration: timedelta) -> str:
    """Format the two largest units of `duration`, like "3h 5m"."""
    magnitude = abs(duration)
    if magnitude >= timedelta(seconds=10):
        magnitude -= timedelta(microseconds=magnitude.microseconds)
    return " ".join(format_duration(magnitude).split()[:2])


def format_relative_time(instant: datetime, now: datetime) -> str:
    """Format the offset of `instant` from `now`, like "in 3h 5m" or "2s ago"."""
    offset = timedelta(seconds=round((instant - now).total_seconds()))
    if not offset:
        return "now"
    offset_text = format_approximate_duration(offset)
    return f"in {offset_text}" if instant > now else f"{offset_text} ago"


def pluralize(count: int, noun: str) -> str:
    """Format `count` with a regular `noun`, like "1 job" or "2,000 jobs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_truncated_list(items: Iterable[object], max_items: int = 3, total_count: int = 0) -> str:
    """Join the first `max_items` distinct items and count the others, like "a, b, c and 4 more".

    Give `total_count` if `items` is itself incomplete.
    """
    names = list(dict.fromkeys(map(str, items)))
    omitted_count = max(total_count, len(names)) - len(names[:max_items])
    return ", ".join(names[:max_items]) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_limit_settings(settings: LimitSettings) -> str:
    """Format the settings that are not None, like "concurrency 2, rate 10/s"."""
    values = {"concurrency": settings.concurrency, "rate": settings.rate}
    if settings.burst not in (None, 1):
        values["burst"] = settings.burst
    return ", ".join(f"{name} {value}" for name, value in values.items() if value) or "no restriction"
