"""Finds the times that a cron expression matches: first as wall times, then as instants in a zone."""

from bisect import bisect_left
from datetime import date, tzinfo
from functools import lru_cache

from redquartz_common.timing.cron.fields import (
    DAYS,
    HOURS,
    MINUTES,
    MONTHS,
    SATURDAY,
    SECONDS,
    SUNDAY,
    WEEKDAYS,
    YEARS,
    CronRange,
    Field,
    MonthDay,
    expand_ranges,
    resolve_hash,
)
from redquartz_common.timing.cron.parser import CronSyntax, make_cron_error, parse_cron
from redquartz_common.timing.instants import (
    CALENDAR_CYCLE_YEARS,
    DAY,
    EPOCH_ORDINAL,
    LAST_YEAR,
    SECOND,
    SECONDS_PER_DAY,
    get_month_length,
)
from redquartz_common.timing.rule import Rule, TimesOfDay
from redquartz_common.timing.wall_clock import (
    advance_to_wall_time,
    find_transition,
    get_max_wall_time,
    resolve_wall_time,
    to_wall_time,
)

_MAX_TRANSITIONS = 32
_MAX_CACHED_RESULTS = 32
_MIN_MONTH_LENGTH = 28
_COMMON_AND_LEAP_YEAR = (2023, 2024)


def _resolve_month_day(month_day: MonthDay, first_weekday: int, month_length: int) -> int:
    """Return the day that `month_day` selects. The result is less than 1 if the month has no such day."""
    day = month_day.day if month_day.day > 0 else month_length + month_day.day
    if not 1 <= day <= month_length:
        return 0
    weekday = (first_weekday + day - 1) % 7
    if month_day.is_nearest_weekday and weekday == SATURDAY:
        day += 2 if day == 1 else -1
    elif month_day.is_nearest_weekday and weekday == SUNDAY:
        day += -2 if day == month_length else 1
    return day - month_day.days_earlier


class CronPattern:
    """The wall times that an expression matches, with each H resolved by `seed`."""

    __slots__ = (
        "_day_masks",
        "days",
        "has_fixed_wall_times",
        "months",
        "syntax",
        "times",
        "weekdays",
        "years",
    )

    def __init__(self, syntax: CronSyntax, seed: str | None) -> None:
        def expand_field(field: Field, ranges: tuple[CronRange, ...]) -> tuple[int, ...]:
            if syntax.is_hashed:
                ranges = tuple(resolve_hash(field, cron_range, seed) for cron_range in ranges)
            return expand_ranges(field, ranges)

        self.syntax = syntax
        self.times = TimesOfDay(
            expand_field(HOURS, syntax.hours),
            expand_field(MINUTES, syntax.minutes),
            expand_field(SECONDS, syntax.seconds),
        )
        self.has_fixed_wall_times = not syntax.has_time_wildcard and len(self.times.hours) < HOURS.size
        self.days = expand_field(DAYS, syntax.days)
        self.months = expand_field(MONTHS, syntax.months)
        self.weekdays = expand_field(WEEKDAYS, syntax.weekdays)
        self.years = expand_field(YEARS, syntax.years)
        self._day_masks: dict[int, int] = {}

    def _compute_day_mask(self, first_weekday: int, month_length: int) -> int:
        syntax, all_days = self.syntax, range(1, month_length + 1)
        by_date = {
            *self.days,
            *(_resolve_month_day(d, first_weekday, month_length) for d in syntax.month_days),
        }
        if nth_weekday := syntax.nth_weekday:
            candidates = all_days[(nth_weekday.weekday - first_weekday) % 7 :: 7]
            occurrence = nth_weekday.occurrence
            by_weekday = set(candidates[-1:] if occurrence < 0 else candidates[occurrence - 1 : occurrence])
        else:
            by_weekday = {
                day for weekday in self.weekdays for day in all_days[(weekday - first_weekday) % 7 :: 7]
            }
        days = by_date | by_weekday if syntax.matches_either_day else by_date & by_weekday
        return sum(1 << day for day in days if day in all_days)

    def _get_day_mask(self, first_weekday: int, month_length: int) -> int:
        """Return a mask in which bit n is set if day n of such a month matches. Sunday is weekday 0."""
        cache_key = month_length * 7 + first_weekday
        mask = self._day_masks.get(cache_key)
        if mask is None:
            mask = self._day_masks[cache_key] = self._compute_day_mask(first_weekday, month_length)
        return mask

    def matches_any_date(self) -> bool:
        if self.weekdays and self.days and self.days[0] <= _MIN_MONTH_LENGTH:
            return True  # Every month has that day, and it falls on each weekday in some year.
        lengths = {get_month_length(year, month) for month in self.months for year in _COMMON_AND_LEAP_YEAR}
        return any(self._get_day_mask(weekday, length) for length in lengths for weekday in range(7))

    def find_next_day(self, day_number: int) -> int | None:
        """Return the first matching day number that is at least `day_number`."""
        start = date.fromordinal(day_number + EPOCH_ORDINAL)
        year, start_month, start_day = start.year, start.month, start.day
        months, years = self.months, self.years
        last_year = years[-1] if years else min(year + CALENDAR_CYCLE_YEARS, LAST_YEAR)
        while year <= last_year:
            if years and (allowed_year := years[bisect_left(years, year)]) != year:
                year, start_month, start_day = allowed_year, 1, 1
            for month in months[bisect_left(months, start_month) :]:
                first_ordinal = date(year, month, 1).toordinal()
                min_day = start_day if month == start_month else 1
                if mask := self._get_day_mask(first_ordinal % 7, get_month_length(year, month)) >> min_day:
                    day = min_day + (mask & -mask).bit_length() - 1  # The lowest set bit.
                    return first_ordinal - EPOCH_ORDINAL + day - 1
            year, start_month, start_day = year + 1, 1, 1
        return None

    def find_next_wall_time(self, wall_ms: int) -> int | None:
        """Return the first matching wall time that is at least `wall_ms`."""
        start_day, second_of_day = divmod(-(-wall_ms // SECOND), SECONDS_PER_DAY)
        index = self.times.find_index(second_of_day)
        day = self.find_next_day(start_day if index < self.times.size else start_day + 1)
        if day is None:
            return None
        return day * DAY + self.times.get_second_of_day(index if day == start_day else 0) * SECOND


@lru_cache(maxsize=8192)
def compile_pattern(expression: str) -> CronPattern:
    """Compile `expression` without a seed. Raise InvalidValueError if it is invalid or matches no date."""
    pattern = CronPattern(parse_cron(expression), None)
    if not pattern.matches_any_date():
        raise make_cron_error(
            expression,
            "it never matches, because no month in the month field has a day that the day of month field "
            "names. For the last day of a month, write L.",
        )
    return pattern


class CronRule(Rule):
    """The instants at which a pattern matches in a zone."""

    __slots__ = ("_pattern", "_results", "_zone")

    def __init__(self, pattern: CronPattern, zone: tzinfo) -> None:
        self._pattern = pattern
        self._zone = zone
        # Triggers that share a rule search from the same few seconds.
        self._results: dict[int, int] = {}

    @property
    def has_fixed_wall_times(self) -> bool:
        return self._pattern.has_fixed_wall_times

    def find_next_time(self, after_ms: int, anchor_ms: int) -> int | None:
        after_s = after_ms // SECOND
        next_ms = self._results.get(after_s)
        if next_ms is None:
            next_ms = self.search_next_time(after_ms)
            if next_ms is not None:
                if len(self._results) >= _MAX_CACHED_RESULTS:
                    self._results.clear()
                self._results[after_s] = next_ms
        return next_ms

    def search_next_time(self, after_ms: int) -> int | None:
        """Return the first time after `after_ms`, without the cache."""
        pattern, zone = self._pattern, self._zone
        if pattern.has_fixed_wall_times:
            next_wall_ms = pattern.find_next_wall_time(get_max_wall_time(zone, after_ms) + 1)
            return None if next_wall_ms is None else resolve_wall_time(zone, next_wall_ms)
        instant_ms = after_ms + 1
        # The loop is bounded because an expression may match only the hour that is skipped each spring.
        for _ in range(_MAX_TRANSITIONS):
            wall_ms = to_wall_time(zone, instant_ms)
            next_wall_ms = pattern.find_next_wall_time(wall_ms)
            if next_wall_ms == wall_ms:
                return instant_ms
            if next_wall_ms is not None:
                instant_ms = advance_to_wall_time(zone, instant_ms, next_wall_ms)
                if to_wall_time(zone, instant_ms) == next_wall_ms:
                    return instant_ms
            elif instant_ms < (transition_ms := find_transition(zone, instant_ms // DAY).instant_ms):
                instant_ms = transition_ms  # The transition may repeat the pattern's final match.
            else:
                break
        return None
