"""Counts the fires in each minute of the next 24 hours, from the rule of every trigger."""

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from redquartz.client import Client
from redquartz.inspection.inspector import Inspector
from redquartz_common.errors import CorruptRecordError, InvalidValueError, NotFoundError
from redquartz_common.iterables import batched
from redquartz_common.model.runs import TriggerState
from redquartz_common.store.rules import RuleCache, StoredRule
from redquartz_common.store.schema.trigger_record import TriggerRecord, TriggerStatus
from redquartz_common.timing import CronTrigger, SimpleTrigger, Timeline, compute_jitter_offset, from_ms

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
MINUTE_COUNT = 24 * 60
MAX_VISITED_FIRES = 200_000
"""The number of fires of one trigger that are visited, if no formula counts them."""
PEAK_COUNT = 8
_JOBS_PER_PEAK = 3
_BATCH_SIZE = 200
_MAX_CACHED_TIME_LISTS = 64


@dataclass(slots=True)
class _FirePattern:
    """The number of fires in each minute that has any, and the job of each trigger that fires like that."""

    minutes: Sequence[int]
    fire_counts: Sequence[int]
    jobs: list[str] = field(default_factory=list)

    def get_fire_count(self, minute: int) -> int:
        index = bisect_left(self.minutes, minute)
        return self.fire_counts[index] if index < len(self.minutes) and self.minutes[index] == minute else 0


@dataclass(frozen=True, slots=True)
class Peak:
    time: datetime
    fire_count: int
    jobs: list[str]
    """The jobs that fire most often in that minute."""


@dataclass(slots=True)
class Forecast:
    computed_at: datetime
    start: datetime
    """The start of the minute of `computed_at`."""
    fires_per_minute: list[int] = field(default_factory=lambda: [0] * MINUTE_COUNT)
    peaks: list[Peak] = field(default_factory=list)
    trigger_count: int = 0
    """The number of triggers that fire within the 24 hours."""
    overdue_count: int = 0
    """The number of triggers with missed times. Missed times are not counted."""
    truncated_triggers: list[str] = field(default_factory=list)
    """The triggers whose fires after the first MAX_VISITED_FIRES are not counted."""
    patterns: list[_FirePattern] = field(default_factory=list, repr=False)

    def count_fires_by_job(self, minute: int) -> Counter[str]:
        """Count the fires of each job in the minute with the index `minute`."""
        fire_counts: Counter[str] = Counter()
        for pattern in self.patterns:
            if fire_count := pattern.get_fire_count(minute):
                for job in pattern.jobs:
                    fire_counts[job] += fire_count
        return fire_counts


def _walk_times(timeline: Timeline, after_ms: int, end_ms: int, anchor_ms: int) -> list[int]:
    """List the allowed times between `after_ms` and `end_ms`, at most MAX_VISITED_FIRES + 1 of them."""
    times: list[int] = []
    while len(times) <= MAX_VISITED_FIRES:
        time_ms = timeline.find_next_allowed_time(after_ms, anchor_ms)
        if time_ms is None or time_ms >= end_ms:
            break
        if timeline.is_allowed(time_ms):
            times.append(time_ms)
        after_ms = time_ms
    return times


def _list_cron_times(timeline: Timeline, after_ms: int, end_ms: int, utc_offset_ms: int) -> list[int]:
    """List the times of an endless cron rule while the UTC offset is constant.

    Every hour in which such a rule fires has the same minutes and seconds, so one full hour is walked.
    """
    times: list[int] = []
    offsets_in_hour: list[int] = []
    while (time_ms := timeline.find_next_time(after_ms, 0)) is not None and time_ms < end_ms:
        hour_start_ms = time_ms - (time_ms + utc_offset_ms) % HOUR_MS
        offsets = offsets_in_hour or [
            walked_ms - hour_start_ms
            for walked_ms in _walk_times(timeline, after_ms, hour_start_ms + HOUR_MS, 0)
        ]
        if hour_start_ms > after_ms:
            offsets_in_hour = offsets
        times += [hour_start_ms + offset for offset in offsets]
        after_ms = hour_start_ms + HOUR_MS - 1
    return times[: bisect_left(times, end_ms)]


def _count_progression(offsets_ms: range) -> dict[int, int]:
    """Count the members of `offsets_ms` in each minute, without visiting each one."""
    if offsets_ms.step >= MINUTE_MS or not offsets_ms:
        return {offset_ms // MINUTE_MS: 1 for offset_ms in offsets_ms}
    fire_counts, previous_total = {}, 0
    for minute in range(offsets_ms[0] // MINUTE_MS, offsets_ms[-1] // MINUTE_MS + 1):
        total = len(range(offsets_ms.start, min(offsets_ms.stop, (minute + 1) * MINUTE_MS), offsets_ms.step))
        fire_counts[minute], previous_total = total - previous_total, total
    return fire_counts


class _ForecastBuilder:
    def __init__(self, now_ms: int) -> None:
        self._now_ms = now_ms
        self._start_ms = now_ms - now_ms % MINUTE_MS
        self._end_ms = self._start_ms + MINUTE_COUNT * MINUTE_MS
        self._forecast = Forecast(from_ms(now_ms), from_ms(self._start_ms))
        self._patterns_by_content: dict[Hashable, _FirePattern] = {}
        self._patterns_by_times: dict[Hashable, _FirePattern] = {}
        self._time_lists: dict[Hashable, Sequence[int]] = {}

    def add_trigger(self, key: str, record: TriggerRecord, rule: StoredRule) -> None:
        is_overdue = record.due_ms < self._start_ms
        self._forecast.overdue_count += is_overdue
        after_ms = self._now_ms if is_overdue else record.next_ms - 1
        # The anchor of a cron rule only bounds its first time, which `after_ms` already does.
        anchor_ms = 0 if isinstance(rule.trigger, CronTrigger) else record.anchor_ms
        pattern = self._find_pattern(key, rule, after_ms, anchor_ms)
        if pattern.minutes:
            pattern.jobs.append(record.job.decode())
            self._forecast.trigger_count += 1

    def build_forecast(self) -> Forecast:
        forecast = self._forecast
        forecast.patterns = list(self._patterns_by_content.values())
        totals = forecast.fires_per_minute
        for pattern in forecast.patterns:
            trigger_count = len(pattern.jobs)
            for minute, fire_count in zip(pattern.minutes, pattern.fire_counts, strict=True):
                totals[minute] += fire_count * trigger_count
        busy_minutes = [minute for minute, total in enumerate(totals) if total]
        for minute in sorted(busy_minutes, key=lambda minute: -totals[minute])[:PEAK_COUNT]:
            jobs = [job for job, _ in forecast.count_fires_by_job(minute).most_common(_JOBS_PER_PEAK)]
            forecast.peaks.append(Peak(forecast.start + timedelta(minutes=minute), totals[minute], jobs))
        return forecast

    def _find_pattern(self, key: str, rule: StoredRule, after_ms: int, anchor_ms: int) -> _FirePattern:
        times = self._get_times(rule, after_ms, anchor_ms)
        if isinstance(times, range) and not rule.jitter_ms:
            return self._find_progression_pattern(times)
        if len(times) > MAX_VISITED_FIRES:
            self._forecast.truncated_triggers.append(key)
            times = times[:MAX_VISITED_FIRES]
        if rule.jitter_ms:
            return self._count_times([ms + compute_jitter_offset(key, ms, rule.jitter_ms) for ms in times])
        identity = rule, after_ms, anchor_ms
        if identity not in self._patterns_by_times:
            self._patterns_by_times[identity] = self._count_times(times)
        return self._patterns_by_times[identity]

    def _find_progression_pattern(self, times: range) -> _FirePattern:
        # Rounding down to this unit moves no time into another minute, and lets triggers share a pattern.
        unit_ms = math.gcd(times.step, MINUTE_MS)
        first_offset_ms = (times.start - self._start_ms) // unit_ms * unit_ms
        offsets_ms = range(first_offset_ms, first_offset_ms + len(times) * times.step, times.step)
        if offsets_ms not in self._patterns_by_times:
            self._patterns_by_times[offsets_ms] = self._intern_pattern(_count_progression(offsets_ms))
        return self._patterns_by_times[offsets_ms]

    def _count_times(self, times: Sequence[int]) -> _FirePattern:
        start_ms = self._start_ms
        return self._intern_pattern(Counter([(time_ms - start_ms) // MINUTE_MS for time_ms in times]))

    def _intern_pattern(self, fire_counts: Mapping[int, int]) -> _FirePattern:
        minutes = array("H", sorted(minute for minute in fire_counts if 0 <= minute < MINUTE_COUNT))
        counts = array("I", [fire_counts[minute] for minute in minutes])
        content = minutes.tobytes(), counts.tobytes()
        return self._patterns_by_content.setdefault(content, _FirePattern(minutes, counts))

    def _get_times(self, rule: StoredRule, after_ms: int, anchor_ms: int) -> Sequence[int]:
        identity = rule, after_ms, anchor_ms
        if identity not in self._time_lists:
            if len(self._time_lists) >= _MAX_CACHED_TIME_LISTS:
                self._time_lists.clear()
            self._time_lists[identity] = self._list_times(rule, after_ms, anchor_ms)
        return self._time_lists[identity]

    def _list_times(self, rule: StoredRule, after_ms: int, anchor_ms: int) -> Sequence[int]:
        trigger, timeline = rule.trigger, rule.timeline
        if isinstance(trigger, SimpleTrigger) and trigger.interval_ms and trigger.calendar is None:
            first_ms = timeline.find_next_time(after_ms, anchor_ms)
            if first_ms is None:
                return []
            last_ms = self._end_ms - 1
            if not trigger.is_endless:
                last_ms = timeline.find_latest_allowed_time(first_ms, last_ms, anchor_ms) or 0
            return range(first_ms, last_ms + 1, trigger.interval_ms)
        if isinstance(trigger, CronTrigger) and trigger.is_endless:
            first_offset, last_offset = (
                from_ms(time_ms).astimezone(trigger.tz).utcoffset() or timedelta()
                for time_ms in (after_ms - 3 * HOUR_MS, self._end_ms + 3 * HOUR_MS)
            )
            if first_offset == last_offset:
                utc_offset_ms = first_offset // timedelta(milliseconds=1)
                return _list_cron_times(timeline, after_ms, self._end_ms, utc_offset_ms)
        return _walk_times(timeline, after_ms, self._end_ms, anchor_ms)


def _scan_firing_triggers(scheduler: Client) -> Iterator[tuple[str, TriggerRecord | None]]:
    """Iterate over all triggers. The record is None for one that is paused, throttled or in error."""
    for keys in batched(Inspector(scheduler).keys.scan_keys("trigger"), _BATCH_SIZE):
        for key, snapshot in zip(keys, scheduler._store.catalog.get_trigger_statuses(keys), strict=True):
            record = snapshot.record
            is_active = snapshot.state in (TriggerState.NORMAL, TriggerState.BLOCKED)
            yield key, record if is_active and record and record.status == TriggerStatus.NORMAL else None


def compute_forecast(scheduler: Client, on_progress: Callable[[int], None] | None = None) -> Forecast:
    """Count the fires that are still to come, calling `on_progress` with the number of triggers read."""
    now_ms = scheduler._store.session.get_time_ms()
    builder, rules = _ForecastBuilder(now_ms), RuleCache(scheduler._store.catalog.get_calendar)
    for read_count, (key, record) in enumerate(_scan_firing_triggers(scheduler), 1):
        if record is not None and record.next_ms < now_ms + MINUTE_COUNT * MINUTE_MS:
            # A trigger whose rule cannot be compiled does not fire.
            with suppress(CorruptRecordError, InvalidValueError, NotFoundError):
                builder.add_trigger(key, record, rules.get_rule(record, key.encode()))
        if on_progress is not None:
            on_progress(read_count)
    return builder.build_forecast()
