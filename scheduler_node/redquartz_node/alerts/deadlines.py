"""Compares a job's scheduled times with its history, to find those that missed the deadline. There is no I/O.

A check verifies every time that has succeeded so far, and the next check is at the deadline of the first time
that has not. A job that fires often is therefore checked once per deadline, not once per run.
"""

import zlib
from contextlib import suppress
from datetime import timedelta
from enum import Enum, auto
from typing import NamedTuple

from redquartz_common.errors import CorruptRecordError, NotFoundError
from redquartz_common.model.runs import Outcome, RunRecord
from redquartz_common.store.deadlines import DeadlineCursor, DeadlineJob, TriggerProgress
from redquartz_common.store.rules import RuleCache, StoredRule
from redquartz_common.store.schema.history_entry import HistoryLine
from redquartz_common.store.schema.trigger_record import TriggerStatus
from redquartz_common.timing import from_ms, get_zone_data_version, to_duration_ms, to_ms
from redquartz_common.timing.instants import DAY, FIRST_MS, LAST_MS
from redquartz_common.timing.rule import ElapsedRule

_MAX_TIMES_PER_CHECK = 500
_EXEMPT_REASONS = (b"calendar", b"pause", b"queue_pause")
_SUCCEEDED, _SKIPPED = Outcome.SUCCEEDED.encode(), Outcome.SKIPPED.encode()


class MissedTime(NamedTuple):
    trigger: str
    scheduled_ms: int


class CheckResult(NamedTuple):
    next_check_ms: int | None
    """None if the trigger has ended and all its times are decided."""
    missed_times: list[MissedTime]
    """Sorted by time. It has at most the first overdue time of each trigger."""


class _Status(Enum):
    MET = auto()
    """The time succeeded within the deadline, or has no deadline."""
    MISSED = auto()
    PENDING = auto()


def _is_late(record: RunRecord, deadline_at_ms: int) -> bool:
    """Return whether the run ended after `deadline_at_ms`. A compacted record has no end time."""
    duration = record.duration or timedelta()
    return record.fire_time is not None and to_ms(record.fire_time + duration) > deadline_at_ms


class _TriggerCheck:
    """One check of one trigger."""

    def __init__(self, job: DeadlineJob, trigger: TriggerProgress, rule: StoredRule, now_ms: int) -> None:
        self._job = job
        self._trigger = trigger
        self._rule = rule
        self._now_ms = now_ms
        self._successes: dict[int, HistoryLine] = {}
        self._ranges: list[HistoryLine] = []
        encoded_key = trigger.key.encode()
        self._lines = [line for line in job.history if line.trigger == encoded_key]
        for line in self._lines:
            if line.outcome == _SUCCEEDED and not line.until:
                self._successes.setdefault(int(line.scheduled), line)
            elif line.outcome == _SUCCEEDED or (line.outcome == _SKIPPED and line.reason in _EXEMPT_REASONS):
                self._ranges.append(line)
        # Compaction may have dropped successes before this time, so a missing record proves nothing there.
        self._complete_since_ms = FIRST_MS
        if job.last_compacted_success_ms is not None:
            success_times_ms = [int(line.scheduled) for line in job.history if line.outcome == _SUCCEEDED]
            self._complete_since_ms = min([job.last_compacted_success_ms + 1, *success_times_ms])
        if job.ended_ms is not None and not job.history:  # The whole history has been evicted.
            self._complete_since_ms = job.ended_ms + 1
        # The previous check of an ended trigger found no success for this time, which only a retry can add.
        cursor = job.cursors.get(trigger.key) if job.has_own_cursors else None
        self._unsuccessful_ms = cursor and cursor.pending_ms

    def get_cursor(self, max_initial_lag_ms: int) -> DeadlineCursor:
        """Return the stored cursor, or a new one if the trigger's times have changed since it was stored."""
        record = self._trigger.record
        zone_data = get_zone_data_version().encode() if self._rule.depends_on_zone_rules else b""
        fingerprint = zlib.crc32(
            b"%b %d %b %b" % (record.generation_id, record.anchor_ms, zone_data, record.rule)
        )
        is_complete = record.status == TriggerStatus.COMPLETE
        following_ms = LAST_MS if is_complete else record.next_ms
        cursor = self._job.cursors.get(self._trigger.key)
        if cursor and cursor.fingerprint == fingerprint and self._is_in_range(cursor, following_ms):
            return cursor
        min_previous_ms = self._now_ms - self._job.deadline_ms - max_initial_lag_ms
        if self._job.ended_ms is not None and (first_ms := self._find_first_recorded_time(min_previous_ms)):
            return DeadlineCursor(fingerprint, first_ms, first_ms)
        if record.previous_ms and int(record.previous_ms) >= min_previous_ms:
            return DeadlineCursor(fingerprint, int(record.previous_ms), following_ms)
        if record.start_ms and following_ms < min_previous_ms:
            # The trigger was stored with a start in the past, and those times could not meet a deadline.
            following_ms = self._rule.timeline.find_next_time(self._now_ms, record.anchor_ms) or LAST_MS
        return DeadlineCursor(fingerprint, following_ms, following_ms)

    def _find_first_recorded_time(self, min_time_ms: int) -> int | None:
        """Return the trigger's first time in the history from `min_time_ms` on, or else its last one."""
        anchor_ms = self._trigger.record.anchor_ms
        # A trigger of another generation may have had the same key.
        times_ms = [
            time_ms
            for time_ms in (int(line.scheduled) for line in self._lines)
            if self._rule.timeline.find_next_time(time_ms - 1, anchor_ms) == time_ms >= anchor_ms
        ]
        return min(
            (time_ms for time_ms in times_ms if time_ms >= min_time_ms), default=max(times_ms, default=None)
        )

    def _is_in_range(self, cursor: DeadlineCursor, following_ms: int) -> bool:
        """Return false if `cursor` is past a time that is still to come, as after a clock correction."""
        return cursor.pending_ms <= following_ms or following_ms <= self._now_ms

    def _find_covered_end(self, time_ms: int) -> int | None:
        """If a pause or a history range satisfies `time_ms`, return the last instant that it satisfies."""
        for pause in self._trigger.pauses:
            end_ms = self._now_ms if pause.end_ms is None else pause.end_ms - 1
            if pause.start_ms <= time_ms <= end_ms:
                return end_ms
        if time_ms < self._complete_since_ms and time_ms != self._unsuccessful_ms:
            return self._complete_since_ms - 1
        for line in self._ranges:
            last_ms = int(line.until or line.scheduled)
            if not int(line.scheduled) <= time_ms <= last_ms:
                continue
            if line.outcome == _SKIPPED:
                return last_ms
            record = line.to_record(self._job.key)
            if record.covers(from_ms(time_ms)):
                return last_ms if self._has_fixed_step(time_ms, record.interval) else time_ms
        return None

    def _has_fixed_step(self, time_ms: int, interval: timedelta | None) -> bool:
        """Return whether all the trigger's times are `interval` apart."""
        timeline = self._rule.timeline
        next_ms = timeline.find_next_time(time_ms, self._trigger.record.anchor_ms)
        is_same_step = interval is not None and next_ms == time_ms + to_duration_ms(interval)
        return is_same_step and isinstance(timeline.rule, ElapsedRule)

    def _get_status(self, time_ms: int) -> _Status:
        deadline_at_ms = time_ms + self._job.deadline_ms
        line = self._successes.get(time_ms)
        if deadline_at_ms > self._now_ms:
            return _Status.MET if line else _Status.PENDING
        if line is None:
            return _Status.MISSED if self._rule.timeline.is_allowed(time_ms) else _Status.MET
        return _Status.MISSED if _is_late(line.to_record(self._job.key), deadline_at_ms) else _Status.MET

    def _find_following_time(self, cursor: DeadlineCursor, after_ms: int) -> int:
        """Return the first time after `after_ms` that may have a deadline, or LAST_MS if there is none."""
        timeline, anchor_ms = self._rule.timeline, self._trigger.record.anchor_ms
        if after_ms < cursor.min_following_ms:
            return cursor.min_following_ms
        next_ms = timeline.find_next_allowed_time(after_ms, anchor_ms)
        if self._rule.has_calendar and (next_ms is None or next_ms > self._now_ms):
            # The calendar may change, so a future time is not skipped because it is excluded now.
            next_ms = timeline.find_next_time(max(after_ms, self._now_ms), anchor_ms)
        return LAST_MS if next_ms is None else next_ms

    def advance_cursor(self, cursor: DeadlineCursor) -> tuple[DeadlineCursor, list[int]]:
        """Return `cursor` moved past the times that are decided, and those among them that missed."""
        time_ms, missed_times_ms = cursor.pending_ms, []
        for _ in range(_MAX_TIMES_PER_CHECK):
            if time_ms > (self._job.ended_ms or self._now_ms):
                break
            after_ms = None if time_ms in self._successes else self._find_covered_end(time_ms)
            if after_ms is None:
                status, after_ms = self._get_status(time_ms), time_ms
                if status is _Status.PENDING:
                    break
                if status is _Status.MISSED:
                    missed_times_ms.append(time_ms)
                    # The job is in the alert state now, so the other overdue times would change nothing.
                    after_ms = max(time_ms, self._now_ms - self._job.deadline_ms)
            time_ms = self._find_following_time(cursor, after_ms)
        return cursor._replace(pending_ms=time_ms), missed_times_ms


def check_deadline(job: DeadlineJob, rules: RuleCache, now_ms: int, max_initial_lag_ms: int) -> CheckResult:
    """Check every trigger of `job`, and replace `job.cursors` with the advanced ones.

    A new cursor starts at the previous fire, unless its deadline passed over `max_initial_lag_ms` ago.
    """
    cursors, missed_times = {}, []
    for trigger in job.triggers:
        with suppress(CorruptRecordError, NotFoundError):  # The dispatcher reports such a trigger.
            check = _TriggerCheck(job, trigger, rules.get_rule(trigger.record, trigger.key.encode()), now_ms)
            cursors[trigger.key], missed_times_ms = check.advance_cursor(check.get_cursor(max_initial_lag_ms))
            missed_times += [MissedTime(trigger.key, time_ms) for time_ms in missed_times_ms]
    job.cursors = cursors
    missed_times.sort(key=lambda missed: missed.scheduled_ms)
    if job.ended_ms is not None and all(cursor.pending_ms > job.ended_ms for cursor in cursors.values()):
        return CheckResult(None, missed_times)
    # The daily check removes a job that has been deleted.
    next_check_ms = min([now_ms + DAY, *(cursor.pending_ms + job.deadline_ms for cursor in cursors.values())])
    return CheckResult(next_check_ms, missed_times)
