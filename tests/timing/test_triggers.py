"""Tests the options, stored specs and edge cases of each trigger type."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import msgpack
import pytest

from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.timing import (
    CalendarIntervalTrigger,
    CronTrigger,
    DailyTimeIntervalTrigger,
    Misfire,
    RecurrenceTrigger,
    SimpleTrigger,
    WeeklyCalendar,
    build_trigger,
    compute_jitter_offset,
    to_ms,
)
from tests.timing.reference import parse_datetime

START = parse_datetime("2027-01-04T09:00")
HOURLY_FACTORIES = [
    lambda **options: SimpleTrigger(interval="1h", **options),
    lambda **options: CronTrigger("0 * * * *", **options),
    lambda **options: CalendarIntervalTrigger(1, "hour", **options),
    lambda **options: DailyTimeIntervalTrigger(1, "hour", **options),
    lambda **options: RecurrenceTrigger("FREQ=HOURLY;BYMINUTE=0", **options),
]
for_each_trigger_type = pytest.mark.parametrize(
    "create_trigger", HOURLY_FACTORIES, ids=lambda create_trigger: create_trigger().kind
)


def format_fire_times(trigger, time_format, count=10, after="2000-01-01"):
    return " ".join(
        f"{time.astimezone(trigger.tz):{time_format}}"
        for time in trigger.fire_times(parse_datetime(after), count)
    )


@for_each_trigger_type
@pytest.mark.parametrize("end", ["11:00", "11:30"])
def test_start_and_end_are_inclusive(create_trigger, end):
    trigger = create_trigger(start=START, end=parse_datetime(f"2027-01-04T{end}"))
    assert format_fire_times(trigger, "%H:%M") == "09:00 10:00 11:00"
    assert trigger.final_fire_time == parse_datetime("2027-01-04T11:00")
    assert create_trigger(start=START).final_fire_time is None


@for_each_trigger_type
def test_start_is_rounded_up(create_trigger):
    start = START + timedelta(microseconds=1)
    assert create_trigger(start=start).fire_times(parse_datetime("2027-01-01"), 1)[0] > start


@for_each_trigger_type
def test_datetime_limits(create_trigger):
    trigger = create_trigger(start=START, end=datetime.max.replace(tzinfo=UTC), tz="Pacific/Kiritimati")
    assert trigger.fire_times(datetime.min.replace(tzinfo=UTC), 1) == [START]
    assert trigger.fire_times(datetime.max.replace(tzinfo=UTC)) == []
    assert trigger.final_fire_time.year == 9997


@for_each_trigger_type
def test_spec_round_trip(create_trigger):
    trigger = create_trigger(
        name="g.t", job="g.j", description="d", start=START, end=parse_datetime("2028-01-01"),
        tz="asia/tokyo", job_data_map={"a": 1}, priority=9, calendar=WeeklyCalendar(), misfire="skip",
        misfire_threshold="5s", jitter="2m",
    )  # fmt: skip
    spec = msgpack.unpackb(msgpack.packb(trigger.spec()))
    stored = build_trigger(spec, key=TriggerKey("t", "g"), job_key=JobKey("g.j"), job_data_map={"a": 1})
    assert (stored, hash(stored), repr(stored)) == (trigger, hash(trigger), repr(trigger))
    assert (stored.jitter, stored.misfire_threshold) == (timedelta(minutes=2), timedelta(seconds=5))
    assert stored.misfire is Misfire.SKIP
    assert stored != build_trigger(spec, key="g.t", job_key="g.j", job_data_map={"a": True})
    assert spec.keys() - trigger.get_rule_spec().keys() == {
        "description",
        "priority",
        "misfire",
        "misfire_threshold",
        "jitter",
    }


def test_spec_omits_defaults():
    assert [
        create_trigger(tz="UTC", priority=5, jitter="0s", misfire_threshold="1m", name="n").spec()
        for create_trigger in HOURLY_FACTORIES
    ] == [
        {"kind": "simple", "interval": 3_600_000},
        {"kind": "cron", "expression": "0 * * * *"},
        {"kind": "calendar_interval", "interval": 1, "unit": "hour"},
        {"kind": "daily_interval", "interval": 1, "unit": "hour"},
        {"kind": "recurrence", "rule": "FREQ=HOURLY;BYMINUTE=0"},
    ]


def test_start_defaults_to_store_time():
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    (once,) = SimpleTrigger().fire_times()
    assert before <= once <= datetime.now(UTC)
    spec = SimpleTrigger(interval="1h", repeat_count=2).spec()
    assert build_trigger(spec).fire_times(START, 1) == [parse_datetime("2027-01-04T10:00")]
    stored = build_trigger(spec, anchor_ms=to_ms(START))
    assert (format_fire_times(stored, "%H"), stored.start, stored.spec()) == ("09 10 11", None, spec)


@pytest.mark.parametrize(
    ("create_trigger", "expected_message"),
    [
        (lambda: SimpleTrigger(start=START.replace(tzinfo=None)), "tzinfo=UTC"),
        (lambda: SimpleTrigger(start=START, end=START - timedelta(1)), "before start"),
        (lambda: SimpleTrigger(interval=5), "'5s'"),
        (lambda: SimpleTrigger(interval="0s"), "at least 1ms"),
        (lambda: SimpleTrigger(repeat_count=3), "needs an interval"),
        (lambda: SimpleTrigger(interval="1s", repeat_count=-2), "repeat_count"),
        (lambda: SimpleTrigger(group="g"), "needs a name"),
        (lambda: SimpleTrigger(job=3), "JobKey"),
        (lambda: SimpleTrigger(priority=True), "priority"),
        (lambda: SimpleTrigger(job_data_map={"f": object()}), "['f']"),
        (lambda: SimpleTrigger(misfire="skipp"), "Did you mean 'skip'"),
        (lambda: SimpleTrigger(calendar=["x"]), "calendar"),
        (lambda: CronTrigger("@daily", misfire=Misfire.RESUME), "only a SimpleTrigger"),
        (lambda: CalendarIntervalTrigger(0, "day"), "interval"),
        (lambda: CalendarIntervalTrigger(1, "mnth"), "Did you mean 'month'"),
        (lambda: DailyTimeIntervalTrigger(25, "hour"), "1 to 24"),
        (lambda: DailyTimeIntervalTrigger(1, "day"), "CalendarIntervalTrigger"),
        (lambda: DailyTimeIntervalTrigger(1, "hour", days=[]), "days is empty"),
        (lambda: RecurrenceTrigger("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=31"), "never matches"),
        (lambda: RecurrenceTrigger("FREQ=DAYLY"), "Did you mean 'DAILY'"),
        (lambda: RecurrenceTrigger("FREQ=DAILY;INTERVAL=0"), "INTERVAL"),
        (lambda: RecurrenceTrigger("FREQ=WEEKLY;BYDAY=2MO"), "FREQ=MONTHLY"),
        (lambda: RecurrenceTrigger("FREQ=DAILY;COUNT=2;UNTIL=20300101"), "both"),
        (lambda: RecurrenceTrigger("FREQ=DAILY;COUNT=20000"), "use UNTIL"),
        (lambda: RecurrenceTrigger("DTSTART:20270101T000000Z\nRRULE:FREQ=DAILY"), "Pass it as start"),
    ],
)
def test_error_message(create_trigger, expected_message):
    with pytest.raises(InvalidValueError) as error:
        create_trigger()
    assert expected_message in str(error.value)


def test_month_end_is_clamped_without_drift():
    monthly = CalendarIntervalTrigger(1, "month", start=parse_datetime("2027-01-31"))
    assert format_fire_times(monthly, "%m-%d", 4) == "01-31 02-28 03-31 04-30"
    yearly = CalendarIntervalTrigger(2, "years", start=parse_datetime("2028-02-29"))
    assert format_fire_times(yearly, "%y-%m-%d", 3) == "28-02-29 30-02-28 32-02-29"


@pytest.mark.parametrize(
    ("skip", "expected"), [(False, "02 02:15 03 02:30 04 02:15"), (True, "02 02:15 04 02:15 05 02:15")]
)
def test_half_hour_gap_affects_one_day(skip, expected):
    trigger = CalendarIntervalTrigger(
        1,
        "day",
        start=parse_datetime("2027-10-02T02:15+10:30"),
        tz="Australia/Lord_Howe",
        skip_day_if_hour_does_not_exist=skip,
    )
    assert format_fire_times(trigger, "%d %H:%M", 3) == expected


def test_counted_window_across_midnight():
    trigger = DailyTimeIntervalTrigger(
        2,
        "hour",
        start_time="22:00",
        end_time="02:00",
        days="fri",
        repeat_count=3,
        start=START,
        tz="Asia/Tokyo",
    )
    assert format_fire_times(trigger, "%a %d %H") == "Fri 08 22 Sat 09 00 Sat 09 02 Fri 15 22"
    assert trigger.final_fire_time == parse_datetime("2027-01-15T22:00+09:00")


def test_window_includes_repeated_last_hour():
    trigger = DailyTimeIntervalTrigger(1, "hour", tz="America/Santiago")
    assert format_fire_times(trigger, "%H", 4, "2027-04-04T00:30") == "22 23 23 00"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1", "01-29 02-26 03-31"),
        ("rrule:freq=monthly;byday=su,1tu;", "01-05 01-10 01-17"),
        ("FREQ=WEEKLY;BYDAY=SU,MO;BYSETPOS=2", "01-10 01-17 01-24"),
        ("FREQ=YEARLY;BYWEEKNO=2", "01-11 01-10 01-08"),
        ("FREQ=MONTHLY;BYMONTHDAY=31;COUNT=2", "01-31 03-31"),
        ("FREQ=DAILY;UNTIL=20270105", "01-04 01-05"),
        ("FREQ=DAILY;UNTIL=20270105T090000Z", "01-04 01-05"),
        ("FREQ=DAILY;UNTIL=20270105T090000", "01-04"),
        ("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", ""),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=TU", ""),
        ("FREQ=MONTHLY;BYDAY=MO;BYSETPOS=9", ""),
        ("FREQ=MINUTELY;BYSECOND=1;BYSETPOS=2", ""),
    ],
)
def test_recurrence(rule, expected):
    assert format_fire_times(RecurrenceTrigger(rule, start=START, tz="Europe/Berlin"), "%m-%d", 3) == expected


def test_recurrence_search_skips_periods():
    trigger = RecurrenceTrigger("FREQ=SECONDLY;INTERVAL=10;BYDAY=TU", start=parse_datetime("1900-01-01"))
    assert trigger.fire_times(parse_datetime("9000-01-01"), 1) == [parse_datetime("9000-01-07")]


def test_describe():
    assert [create_trigger().describe() for create_trigger in HOURLY_FACTORIES] == [
        "Every 1h",
        "Every hour",
        "Every hour",
        "Every hour from 00:00:00 to 23:59:59, every day",
        "Every hour, at minute 0",
    ]
    trigger = RecurrenceTrigger("FREQ=MONTHLY;BYDAY=-1FR;COUNT=3", tz="Europe/Berlin", start=START)
    assert trigger.describe() == (
        "Every month, on the last Friday, 3 times in all (Europe/Berlin), starting 2027-01-04 10:00:00 CET"
    )


def test_jitter_range_and_stability():
    assert {compute_jitter_offset("a.b", ms, 3) for ms in range(100)} == {0, 1, 2, 3}
    assert compute_jitter_offset("a.b", 5, 0) == 0
    assert compute_jitter_offset("a.b", 1_800_000_000_000, 60_000) == 786


def test_import_loads_no_slow_dependency():
    code = "import sys, redquartz_common.timing; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"croniter", "dateutil", "holidays", "cron_descriptor", "redis"} & set(loaded.split())


@pytest.mark.parametrize(("interval", "unit"), [(24, "hour"), (1440, "minute"), (86400, "second")])
@pytest.mark.parametrize(("start_time", "end_time"), [("00:00", "23:59:59"), ("22:00", "21:30")])
def test_24_hour_step_fires_once_on_25_hour_day(interval, unit, start_time, end_time):
    trigger = DailyTimeIntervalTrigger(
        interval, unit, start_time=start_time, end_time=end_time, tz="Europe/Paris"
    )
    actual = format_fire_times(trigger, "%d %H:%M", 3, "2031-10-24T21:00")
    assert actual == f"25 {start_time} 26 {start_time} 27 {start_time}"
