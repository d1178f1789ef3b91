"""Parses the times and data map entries that are given on a command line."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

from redquartz_common.errors import InvalidValueError
from redquartz_common.model.limits import Limit
from redquartz_common.timing import from_ms, parse_duration, parse_time_of_day, resolve_wall_time, to_ms

_DAY_OFFSETS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_TIME_EXAMPLES = (
    "'2030-01-31 09:00', '2030-01-31T09:00+01:00', '09:00', 'yesterday 09:00', '10m ago' or 'in 2h'"
)
_JSON_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")


def _localize_wall_time(wall_time: datetime, timezone: tzinfo) -> datetime:
    """Resolve like a trigger: an ambiguous time to its first occurrence, a skipped one to the gap's end."""
    return from_ms(resolve_wall_time(timezone, to_ms(wall_time.replace(tzinfo=UTC))))


def _parse_date_time(text: str, timezone: tzinfo) -> datetime:
    """Parse ISO 8601, optionally followed by "UTC" or an abbreviation of `timezone`, as commands print it."""
    iso_text, _, abbreviation = text.rpartition(" ")
    if abbreviation.isalpha() and not (wall_time := datetime.fromisoformat(iso_text)).tzinfo:
        candidates = (
            wall_time.replace(tzinfo=zone, fold=fold) for zone in (timezone, UTC) for fold in (0, 1)
        )
        for candidate in candidates:
            if candidate.tzname() == abbreviation:
                return candidate
    instant = datetime.fromisoformat(text)
    return instant if instant.tzinfo else _localize_wall_time(instant, timezone)


def _parse_day_and_time(text: str, timezone: tzinfo, now: datetime, prefer_future: bool) -> datetime:
    def combine_time(day: date, time_text: str) -> datetime:
        return _localize_wall_time(datetime.combine(day, parse_time_of_day(time_text)), timezone)

    today = now.astimezone(timezone).date()
    day_name, _, time_text = text.lower().partition(" ")
    if day_name in _DAY_OFFSETS:
        return combine_time(today + timedelta(days=_DAY_OFFSETS[day_name]), time_text or "00:00")
    instant = combine_time(today, text)
    if (instant > now) == prefer_future:
        return instant
    return combine_time(today + timedelta(days=1 if prefer_future else -1), text)


def _parse_normalized_time(text: str, timezone: tzinfo, now: datetime, prefer_future: bool) -> datetime:
    if text.lower() == "now":
        return now
    if match := re.fullmatch(r"(.+) ago", text, re.IGNORECASE):
        return now - parse_duration(match[1], "the time")
    if match := re.fullmatch(r"in (.+)", text, re.IGNORECASE):
        return now + parse_duration(match[1], "the time")
    if not prefer_future and re.fullmatch(r"([0-9]+ ?(ms|[smhdw]) ?)+", text):
        return now - parse_duration(text, "the time")
    if re.match(r"[0-9]{4}-", text):
        return _parse_date_time(text.upper(), timezone)
    return _parse_day_and_time(text, timezone, now, prefer_future)


def parse_time(
    text: str, option_name: str, timezone: tzinfo, now: datetime, *, prefer_future: bool = False
) -> datetime:
    """Parse the value of a time option. Raises InvalidValueError.

    A time of day without a date is its latest occurrence, or with `prefer_future` its next one.
    Without `prefer_future`, a duration such as "8h" means that long ago.
    """
    try:
        instant = _parse_normalized_time(" ".join(text.split()), timezone, now, prefer_future).astimezone(UTC)
        if 1970 <= instant.year < 9999:
            return instant
    except (ValueError, OverflowError):
        pass
    raise InvalidValueError(f"Cannot read {option_name} {text!r:.80}. Expected a time like {_TIME_EXAMPLES}.")


def _parse_data_value(text: str) -> Any:
    if text.lstrip().startswith(("[", "{", '"')):
        return json.loads(text)
    if _JSON_SCALAR.fullmatch(text):
        value = json.loads(text)
        # Convert only if the conversion is lossless: 007, 1.10 and 1e5 remain strings.
        return value if json.dumps(value) == text else text
    return text


def parse_limit(text: str) -> Limit:
    """Parse NAME,OPTION=VALUE,... where the options are the keyword arguments of Limit."""
    name, *entries = map(str.strip, text.split(","))
    spec: dict[str, Any] = {"name": name}
    if "=" in name or not all("=" in entry for entry in entries):
        raise InvalidValueError(
            f"Expected --limit as NAME,OPTION=VALUE, such as crm,rate=10/s, not {text!r:.80}."
        )
    for entry in entries:
        option, value = map(str.strip, entry.split("=", 1))
        if option in spec:
            raise InvalidValueError(f"The limit {name!r} has {option!r} twice.")
        is_count = option in ("concurrency", "burst") and re.fullmatch("-?[0-9]{1,18}", value)
        spec[option] = int(value) if is_count else value
    return Limit.from_spec(spec)


def parse_data_entries(entries: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE entries. A VALUE that is not JSON is a string."""
    data: dict[str, Any] = {}
    for entry in entries:
        key, separator, text = entry.partition("=")
        if not (key and separator):
            raise InvalidValueError("Expected each data entry as KEY=VALUE, with no space around the = sign.")
        if key in data:
            raise InvalidValueError(f"{key!r} is given twice. For several values, write a JSON list.")
        try:
            data[key] = _parse_data_value(text)
        except (ValueError, RecursionError) as error:
            raise InvalidValueError(
                f"The value of {key!r} starts like JSON but is not ({error}). "
                f"For a string, enclose it in double quotes: {key}='\"[text\"'."
            ) from None
    return data
