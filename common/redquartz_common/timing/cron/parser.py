"""Parses a cron expression in the Unix or the Quartz dialect."""

import re
from functools import lru_cache
from typing import NamedTuple

from redquartz_common.errors import InvalidValueError, suggest
from redquartz_common.timing.cron.fields import (
    DAY_NAMES,
    DAYS,
    HOURS,
    MINUTES,
    MONTHS,
    SECONDS,
    WEEKDAYS,
    YEARS,
    CronRange,
    Field,
    FieldError,
    MonthDay,
    NthWeekday,
    expand_ranges,
    parse_month_day,
    parse_nth_weekday,
    parse_range,
)

_ALIASES = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_SYSTEMD_ALIASES = {
    "MINUTELY": "* * * * *",
    "HOURLY": "@hourly",
    "DAILY": "@daily",
    "WEEKLY": "0 0 * * MON",  # Cron's @weekly is Sunday.
    "MONTHLY": "@monthly",
    "QUARTERLY": "0 0 1 1,4,7,10 *",
    "SEMIANNUALLY": "0 0 1 1,7 *",
    "YEARLY": "@yearly",
    "ANNUALLY": "@yearly",
}
_SYSTEMD_PATTERN = re.compile(r"^ONCALENDAR|[0-9*]:[0-9*]|\w\.\.\w|[0-9*]-[0-9*]+[-~][0-9*]|\*[-~][0-9*]")
_WEEKDAY_NUMBER_PATTERN = re.compile(r"(?<![/#0-9])[0-9]+")
_FIELD_COUNT_HINT = (
    "Unix cron has 5 (minute hour day month weekday) and Quartz has 6 or 7 "
    "(second minute hour day month weekday [year])."
)


class _FieldTexts(NamedTuple):
    """The fields of an expression in Quartz's order. `year` is empty if it was omitted."""

    second: str
    minute: str
    hour: str
    day: str
    month: str
    weekday: str
    year: str = ""

    def format_with(self, **replacements: str) -> str:
        """Format the expression with some of its fields replaced."""
        return " ".join(self._replace(**replacements)).strip()


class CronSyntax(NamedTuple):
    """A parsed expression, normalized so that both dialects have the same representation."""

    is_unix: bool
    seconds: tuple[CronRange, ...]
    minutes: tuple[CronRange, ...]
    hours: tuple[CronRange, ...]
    days: tuple[CronRange, ...]
    month_days: tuple[MonthDay, ...]
    months: tuple[CronRange, ...]
    weekdays: tuple[CronRange, ...]
    nth_weekday: NthWeekday | None
    years: tuple[CronRange, ...]
    """Empty for every year."""
    matches_either_day: bool
    """Whether a date needs to match only one of the two day fields."""
    has_time_wildcard: bool
    """Whether the minute or hour field has a * or a step."""
    is_hashed: bool


def _make_field_count_error(fields: list[str]) -> InvalidValueError:
    """Build the error for a wrong number of fields, which is how systemd's syntax is detected."""
    text = " ".join(fields)
    equivalent = _SYSTEMD_ALIASES.get(text.removeprefix("ONCALENDAR="))
    if equivalent:
        return InvalidValueError(f"it is systemd's OnCalendar syntax, not cron's. Write {equivalent!r}.")
    if len(fields) < 5 and _SYSTEMD_PATTERN.search(text):
        return InvalidValueError(
            "it looks like systemd's OnCalendar syntax, which is not supported. Write cron fields (minute "
            "hour day month weekday): 'Mon..Fri *-*-* 09:30:00' is '30 9 * * MON-FRI'."
        )
    return InvalidValueError(
        f"it has {len(fields)} field{'' if len(fields) == 1 else 's'}. {_FIELD_COUNT_HINT}"
    )


def _split_fields(expression: str) -> list[str]:
    """Split `expression` into five to seven upper-case fields, expanding an alias."""
    fields = expression.upper().split()
    first_field = fields[0] if fields else ""
    for character in () if expression.isascii() else expression:
        if not (character.isascii() or character.isspace()):
            raise InvalidValueError(f"it contains the non-ASCII character {character!r}. Retype it in ASCII.")
    if first_field in ("@REBOOT", "@EVERY"):
        raise InvalidValueError(
            f"{first_field.lower()} is not a time of day. Use SimpleTrigger() to run once, "
            "or SimpleTrigger(interval='5m') to repeat."
        )
    if first_field.startswith(("TZ=", "CRON_TZ=")):
        raise InvalidValueError("the zone is not part of the expression. Pass it as tz.")
    if first_field.startswith(("CRON(", "'", '"')):
        raise InvalidValueError("remove the quotes or cron(...) around the fields.")
    if first_field.startswith("@"):
        if first_field not in _ALIASES or len(fields) > 1:
            aliases = [alias.lower() for alias in _ALIASES]
            hint = suggest(first_field.lower()[:20], aliases)
            raise InvalidValueError(
                f"an alias must be the only field, and one of {', '.join(aliases)}.{hint}"
            )
        return _ALIASES[first_field].split()
    if not 5 <= len(fields) <= 7:
        raise _make_field_count_error(fields)
    return fields


def _format_with_day_names(texts: _FieldTexts, sunday_number: int) -> str:
    def get_day_name(match: re.Match[str]) -> str:
        return DAY_NAMES[(int(match[0]) - sunday_number) % 7][:3].upper()

    return texts.format_with(weekday=_WEEKDAY_NUMBER_PATTERN.sub(get_day_name, texts.weekday))


def _check_dialect(texts: _FieldTexts, is_unix: bool) -> None:
    """Reject an expression that mixes dialects, or whose weekday numbers depend on the dialect."""
    if is_unix:
        if "?" in texts:
            raise InvalidValueError(
                "five fields are Unix cron, which has no '?'. Write * instead or, if this is Quartz, "
                f"add the missing field: {_FIELD_COUNT_HINT}"
            )
    elif not texts.year and (texts.month == "?" or (texts.hour == "?" and texts.day != "?")):
        raise InvalidValueError(
            "the '?' is one field too early, as in AWS's dialect, which has no seconds field. "
            f"Write '0 {texts.format_with()}'."
        )
    elif texts.day == texts.weekday == "?":
        raise FieldError(WEEKDAYS, "'?' cannot be used when the day of month is '?' too. Write * in one.")
    elif "?" not in texts and _WEEKDAY_NUMBER_PATTERN.search(texts.weekday):
        raise FieldError(
            WEEKDAYS,
            "a number is ambiguous with six or seven fields and no '?': 1 is Sunday to Quartz and Monday to "
            f"Unix. Use names: '{_format_with_day_names(texts, 1)}' for Quartz's meaning, "
            f"or '{_format_with_day_names(texts, 0)}' for Unix's.",
        )


# Distinct expressions share most of their fields.
@lru_cache(maxsize=4096)
def _parse_ranges(field: Field, text: str, is_unix: bool) -> tuple[CronRange, ...]:
    items = (item for item in text.split(",") if field is not DAYS or not parse_month_day(item))
    return tuple(dict.fromkeys(parse_range(field, item, is_unix, is_list_item="," in text) for item in items))


def _parse_fields(fields: list[str]) -> CronSyntax:
    is_unix = len(fields) == 5
    texts = _FieldTexts("0", *fields) if is_unix else _FieldTexts(*fields)
    _check_dialect(texts, is_unix)
    day = "*" if texts.day == "?" else texts.day
    weekday = {"?": "*", "L": "SAT"}.get(texts.weekday, texts.weekday)

    seconds = _parse_ranges(SECONDS, texts.second, is_unix)
    minutes = _parse_ranges(MINUTES, texts.minute, is_unix)
    hours = _parse_ranges(HOURS, texts.hour, is_unix)
    days = _parse_ranges(DAYS, day, is_unix)
    months = _parse_ranges(MONTHS, texts.month, is_unix)
    nth_weekday = parse_nth_weekday(weekday, is_unix)
    weekdays = () if nth_weekday else _parse_ranges(WEEKDAYS, weekday, is_unix)
    return CronSyntax(
        is_unix=is_unix,
        seconds=seconds,
        minutes=minutes,
        hours=hours,
        days=days,
        month_days=tuple(dict.fromkeys(filter(None, map(parse_month_day, day.split(","))))),
        months=months,
        weekdays=weekdays,
        nth_weekday=nth_weekday,
        years=() if texts.year in ("", "*") else _parse_ranges(YEARS, texts.year, is_unix),
        matches_either_day=not day.startswith(("*", "/")) and not weekday.startswith(("*", "/")),
        has_time_wildcard=any(character in texts.minute + texts.hour for character in "*/"),
        is_hashed=any(item.is_hashed for item in seconds + minutes + hours + days + months + weekdays),
    )


def make_cron_error(expression: str, reason: object) -> InvalidValueError:
    return InvalidValueError(f"Invalid cron expression {expression!r:.120}: {reason}")


@lru_cache(maxsize=8192)
def parse_cron(expression: str) -> CronSyntax:
    """Parse `expression`. Raise InvalidValueError, naming the field and the correction, if it is invalid."""
    try:
        return _parse_fields(_split_fields(expression))
    except InvalidValueError as error:
        raise make_cron_error(expression, error) from None


def _format_day_intersection(texts: _FieldTexts, syntax: CronSyntax) -> str:
    """Format a schedule that fires only on the dates that match both day fields."""
    if syntax.nth_weekday or syntax.is_hashed:
        return f"'{texts.format_with(day='?')}' with a MonthlyCalendar that excludes the other days"
    weekdays = expand_ranges(WEEKDAYS, syntax.weekdays)
    occurrence = {"1-7": 1, "8-14": 2, "15-21": 3, "22-28": 4}.get(texts.day)
    if occurrence and len(weekdays) == 1:
        nth_weekday = f"{DAY_NAMES[weekdays[0]][:3].upper()}#{occurrence}"
        return f"'{texts.format_with(day='?', weekday=nth_weekday)}'"
    excluded_days = [name[:3].lower() for weekday, name in enumerate(DAY_NAMES) if weekday not in weekdays]
    return f"'{texts.format_with(weekday='?')}' with calendar=WeeklyCalendar({excluded_days})"


def check_day_fields(expression: str) -> None:
    """Reject an expression of six or seven fields that restricts both day fields.

    This check is separate from `parse_cron`, because stored expressions of that form remain valid: they
    match a date that satisfies either field.
    """
    syntax = parse_cron(expression)
    if syntax.is_unix or not syntax.matches_either_day:
        return
    texts = _FieldTexts(*_split_fields(expression))
    raise make_cron_error(
        expression,
        "it restricts both the day of month and the day of week, which is ambiguous with six or seven "
        "fields: Spring requires both to match, Unix cron requires either, and Quartz rejects it. "
        f"For both, use {_format_day_intersection(texts, syntax)}. For either, use two triggers, "
        f"'{texts.format_with(weekday='?')}' and '{texts.format_with(day='?')}', or five fields.",
    )
