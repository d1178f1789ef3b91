"""Tests how a stored next time follows new zone rules, and how it is rewound after a clock correction."""

from datetime import timedelta

import pytest

from redquartz.reconcile.definitions import TriggerDefinition
from redquartz_common.store.leader_state import ClockStep
from redquartz_common.store.rules import StoredRule
from redquartz_common.store.schema.trigger_record import TriggerRecord
from redquartz_common.timing import (
    CalendarIntervalTrigger,
    CronTrigger,
    DailyTimeIntervalTrigger,
    RecurrenceTrigger,
    SimpleTrigger,
    from_ms,
    to_ms,
)
from redquartz_common.timing.instants import DAY, HOUR, MINUTE, SECOND
from redquartz_node.clock_monitor import StepDetector, classify_step, requires_rewind
from redquartz_node.positions import apply_zone_rules, rewind_position
from tests.timing.reference import parse_datetime

KEY = b"DEFAULT.job#1"
START = parse_datetime("2031-01-01")
# Istanbul is UTC+3. These zones stand for earlier rules that were wrong by an hour, in January.
ZONE, OLD_WESTERN_RULES, OLD_EASTERN_RULES = "Europe/Istanbul", "Europe/Athens", "Asia/Dubai"


def parse_ms(text):
    return to_ms(parse_datetime(f"2031-01-{text}"))


def create_record(trigger, now_ms):
    """Return the rule and the record of `trigger`, which has fired every time from START to `now_ms`."""
    rule, record = (
        StoredRule(trigger, "", None),
        TriggerDefinition.create(trigger).create_record("job", to_ms(START)),
    )
    previous_ms = rule.timeline.find_latest_allowed_time(0, now_ms, record.anchor_ms)
    record.previous_ms = b"" if previous_ms is None else b"%d" % previous_ms
    rule.set_next_time(record, KEY, now_ms, rule.timeline.find_next_time(now_ms, record.anchor_ms))
    return rule, record


def move_to_new_rules(create_trigger, old_zone, now, has_offset=True):
    now_ms = parse_ms(now)
    _, record = create_record(create_trigger(tz=old_zone), now_ms)
    record = TriggerRecord.parse(record.pack())
    if not has_offset:
        record.utc_offset_s = b""
    rule = StoredRule(create_trigger(tz=ZONE), "", None)
    apply_zone_rules(rule, KEY, record, now_ms)
    stored = record.pack()
    apply_zone_rules(rule, KEY, record, now_ms)
    assert record.pack() == stored
    return record


DAILY_AT_NINE = [
    lambda tz: CronTrigger("0 9 * * *", tz=tz),
    lambda tz: RecurrenceTrigger("FREQ=DAILY;BYHOUR=9;BYMINUTE=0;BYSECOND=0", tz=tz),
    lambda tz: DailyTimeIntervalTrigger(24, "hour", start_time="09:00", tz=tz),
]


@pytest.mark.parametrize("create_trigger", DAILY_AT_NINE)
@pytest.mark.parametrize("has_offset", [True, False])
@pytest.mark.parametrize(
    ("old_zone", "now", "expected_next", "expected_due"),
    [
        (OLD_WESTERN_RULES, "15T01:00", "15T06:00", "15T06:00"),
        # The corrected time has passed and the stored one has not, so it runs now.
        (OLD_WESTERN_RULES, "15T06:30", "15T06:00", "15T06:30"),
        (OLD_EASTERN_RULES, "15T01:00", "15T06:00", "15T06:00"),
        # Today's run has happened under the old rules, and is not repeated at 06:00.
        (OLD_EASTERN_RULES, "15T05:30", "16T06:00", "16T06:00"),
    ],
)
def test_daily_time_runs_once(create_trigger, has_offset, old_zone, now, expected_next, expected_due):
    record = move_to_new_rules(create_trigger, old_zone, now, has_offset)
    assert (record.next_ms, record.due_ms) == (parse_ms(expected_next), parse_ms(expected_due))


@pytest.mark.parametrize(
    ("expression", "old_zone", "now", "expected_next"),
    [
        # The stored instant is also a time under the new rules, but another one.
        ("0 9,10 * * *", OLD_WESTERN_RULES, "15T01:00", "15T06:00"),
        ("0 9,10 * * *", OLD_EASTERN_RULES, "15T05:30", "15T07:00"),
        # 10:00 is now the instant at which 09:00 ran, so it keeps its old instant.
        ("0 9,10 * * *", OLD_WESTERN_RULES, "15T07:30", "15T08:00"),
        ("*/5 * * * *", OLD_WESTERN_RULES, "15T07:31", "15T07:35"),
        ("*/5 * * * *", OLD_EASTERN_RULES, "15T07:31", "15T07:35"),
        ("*/15 9-17 * * *", OLD_WESTERN_RULES, "15T01:00", "15T06:00"),
        ("*/15 9-17 * * *", OLD_EASTERN_RULES, "15T01:00", "15T06:00"),
        ("*/15 9 * * *", OLD_EASTERN_RULES, "15T05:20", "15T06:30"),
    ],
)
def test_frequent_times_are_neither_repeated_nor_lost(expression, old_zone, now, expected_next):
    record = move_to_new_rules(lambda tz: CronTrigger(expression, tz=tz), old_zone, now)
    assert record.next_ms == parse_ms(expected_next)


@pytest.mark.parametrize("old_zone", [OLD_WESTERN_RULES, OLD_EASTERN_RULES])
@pytest.mark.parametrize(
    "create_trigger",
    [lambda tz: SimpleTrigger(interval="1d", tz=tz), lambda tz: CalendarIntervalTrigger(1, "day", tz=tz)],
)
def test_times_that_are_relative_to_the_anchor_do_not_move(create_trigger, old_zone):
    assert move_to_new_rules(create_trigger, old_zone, "15T12:00").next_ms == parse_ms("16T00:00")


@pytest.mark.parametrize(
    ("trigger", "step_ms", "expected_next"),
    [
        (SimpleTrigger(interval="1h"), -10 * DAY, "15T13:00"),
        (CronTrigger("0 2 * * *"), -10 * DAY, "16T02:00"),
        (CronTrigger("0 2 1 2 *"), -10 * DAY, None),
        # The 13:00 run happened early, and no other time was passed over.
        (CronTrigger("0 13 * * *"), -HOUR, "16T13:00"),
    ],
)
def test_rewind_resumes_at_the_corrected_time(trigger, step_ms, expected_next):
    now_ms = parse_ms("15T12:30")
    rule, record = create_record(trigger, now_ms - step_ms)
    old_next_ms = record.next_ms
    rewind_position(rule, KEY, record, now_ms, step_ms)
    assert record.next_ms == record.due_ms == (parse_ms(expected_next) if expected_next else old_next_ms)


def test_rewind_moves_only_an_anchor_that_the_wrong_clock_set():
    now_ms = to_ms(START) - 10 * DAY + MINUTE
    rule, record = create_record(SimpleTrigger(interval="1h"), to_ms(START))
    rewind_position(rule, KEY, record, now_ms, -10 * DAY)
    assert from_ms(record.next_ms) == START - timedelta(days=10) + timedelta(hours=1)

    rule, record = create_record(SimpleTrigger(start=START, interval="1h"), to_ms(START) + 5 * HOUR)
    rewind_position(rule, KEY, record, now_ms, -10 * DAY)
    assert (from_ms(record.next_ms), record.previous_ms) == (START, b"")


def test_monitor_detects_steps_but_not_drift(caplog):
    detector = StepDetector(last_known_ms=0)
    readings = [(DAY, 0), (DAY + 1500, 500), (31 * DAY + 2000, 1000), (DAY + 2500, 1500)]
    assert [detector.detect_step(*reading) for reading in readings] == [0, 0, 30 * DAY, -30 * DAY]
    assert [record.event for record in caplog.records] == ["clock_step", "clock_step"]
    assert StepDetector(last_known_ms=31 * DAY).detect_step(DAY, 0) == -30 * DAY


@pytest.mark.parametrize(
    ("step_ms", "local_skew_ms", "previous", "expected"),
    [
        (-HOUR, DAY, ClockStep(0, HOUR, False), True),
        (-30 * DAY, 0, None, True),
        # Redis's clock has become wrong, so a rewind would repeat a month of runs.
        (-30 * DAY, 30 * DAY, None, False),
        (-HOUR, 0, None, False),
        (-HOUR, 0, ClockStep(0, HOUR, True), False),
        (-10 * SECOND, 0, ClockStep(0, 10 * SECOND, False), False),
        (30 * DAY, 0, ClockStep(0, -30 * DAY, False), False),
    ],
)
def test_only_a_correction_rewinds(step_ms, local_skew_ms, previous, expected):
    assert requires_rewind(classify_step(step_ms, 100 * DAY, 100 * DAY + local_skew_ms, previous)) is expected
