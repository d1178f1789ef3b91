"""Tests that builders produce the same values as constructors, and validate each call."""

from datetime import UTC, datetime, time, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from redquartz.builders import CalendarIntervalScheduleBuilder as Interval
from redquartz.builders import CronScheduleBuilder as Cron
from redquartz.builders import DailyTimeIntervalScheduleBuilder as Daily
from redquartz.builders import DateBuilder, JobBuilder, RecurrenceScheduleBuilder, TriggerBuilder
from redquartz.builders import SimpleScheduleBuilder as Simple
from redquartz_common.errors import InvalidValueError
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.limits import Limit
from redquartz_common.model.policies import Overlap, Retry
from redquartz_common.timing import (
    CalendarIntervalTrigger,
    CronTrigger,
    DailyTimeIntervalTrigger,
    DayOfWeek,
    IntervalUnit,
    RecurrenceTrigger,
    SimpleTrigger,
    TriggerOptions,
)
from tests.timing.reference import parse_datetime


def test_job_builder():
    retry = Retry(attempts=3)
    built = (
        JobBuilder.new_job()
        .of_type("app:Report")
        .with_identity("daily", "reports")
        .with_description("d")
        .using_job_data("a", None)
        .using_job_data({"b": 2})
        .store_durably()
        .request_recovery(False)
        .persist_job_data_after_execution()
        .disallow_concurrent_execution()
        .in_queue("q")
        .with_timeout("5m")
        .with_deadline("4h")
        .run_isolated()
        .with_limits(Limit("crm", concurrency=2))
        .with_fairness_key("b")
        .with_retry(retry)
        .on_success("x.y")
        .on_failure("x.z", "x.w")
        .build()
    )
    assert built == JobDetail(
        "app:Report", "reports.daily", description="d", job_data_map={"a": None, "b": 2}, durable=True,
        requests_recovery=False, stateful=True, overlap="wait", queue="q", timeout="5m", retry=retry,
        on_success=["x.y"], on_failure=["x.z", "x.w"], deadline="4h", isolated=True,
        limits=[Limit("crm", concurrency=2)], fairness_key="b",
    )  # fmt: skip


def test_overlap_methods_replace_each_other():
    builder = JobBuilder.create("app:Report").with_identity("daily")
    assert builder.with_overlap("skip").build().overlap is Overlap.SKIP
    assert builder.disallow_concurrent_execution(False).build().overlap is Overlap.ALLOW


@pytest.mark.parametrize("create_builder", [partial(JobBuilder.create, "app:Report"), TriggerBuilder.create])
def test_set_job_data_replaces_the_map_with_a_copy(create_builder):
    entries = {"new": 2}
    builder = create_builder().with_identity("daily").using_job_data("old", 1).set_job_data(entries)
    entries["later"] = 3
    assert builder.build().job_data_map == {"new": 2}


def test_trigger_builder():
    job, start, end = (
        JobDetail("app:Report", "g.j"),
        parse_datetime("2027-01-01"),
        parse_datetime("2028-01-01"),
    )
    built = (
        TriggerBuilder.create()
        .with_identity("t", "g")
        .for_job(job)
        .with_description("d")
        .with_priority(7)
        .start_at(start)
        .end_at(end)
        .modified_by_calendar("c")
        .using_job_data("a", 1)
        .with_jitter("1s")
        .with_misfire_threshold("2s")
        .with_cron_schedule("@daily")
        .build()
    )
    assert built == CronTrigger(
        "@daily", name="g.t", job="g.j", description="d", priority=7, start=start, end=end, calendar="c",
        job_data_map={"a": 1}, jitter="1s", misfire_threshold="2s",
    )  # fmt: skip
    assert TriggerBuilder.new_trigger().start_at(start).start_now().for_job(
        "j", "g"
    ).build() == SimpleTrigger(job=job)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Simple.simple_schedule().with_interval_in_seconds(5), SimpleTrigger(interval="5s", repeat_count=0)),
        (
            Simple.create().with_repeat_count(2).with_interval_in_milliseconds(20),
            SimpleTrigger(interval="20ms", repeat_count=2),
        ),
        (Simple.repeat_minutely_forever(5), SimpleTrigger(interval="5m")),
        (Simple.repeat_hourly_for_total_count(3, 2), SimpleTrigger(interval="2h", repeat_count=2)),
        (Cron.daily_at_hour_and_minute(9, 5), CronTrigger("0 5 9 ? * *")),
        (
            Cron.weekly_on_day_and_hour_and_minute(DayOfWeek.TUESDAY, 9, 0).in_time_zone("asia/tokyo"),
            CronTrigger("0 0 9 ? * TUE", tz="Asia/Tokyo"),
        ),
        (
            Cron.at_hour_and_minute_on_given_days_of_week(9, 0, "Sunday", "mon"),
            CronTrigger("0 0 9 ? * MON,SUN"),
        ),
        (Cron.monthly_on_day_and_hour_and_minute(31, 0, 1), CronTrigger("0 1 0 31 * ?")),
        (
            Interval.calendar_interval_schedule().with_interval_in_months(6),
            CalendarIntervalTrigger(6, "month"),
        ),
        (
            Interval.create()
            .preserve_hour_of_day_across_daylight_savings(True)
            .skip_day_if_hour_does_not_exist(),
            CalendarIntervalTrigger(1, "day", skip_day_if_hour_does_not_exist=True),
        ),
        (
            Daily.create()
            .with_interval_in_minutes(90)
            .on_monday_through_friday()
            .starting_daily_at(time(22))
            .ending_daily_after_count(3),
            DailyTimeIntervalTrigger(90, "minute", days="mon-fri", start_time="22:00", end_time="01:00"),
        ),
        (
            Daily.create().on_days_of_the_week({DayOfWeek.MONDAY}, "sun").with_repeat_count(4),
            DailyTimeIntervalTrigger(1, "minute", days="sun,mon", repeat_count=4),
        ),
        (RecurrenceScheduleBuilder.create("FREQ=DAILY"), RecurrenceTrigger("FREQ=DAILY")),
        (RecurrenceScheduleBuilder.recurrence_schedule("FREQ=WEEKLY"), RecurrenceTrigger("FREQ=WEEKLY")),
        (Simple.repeat_hourly_forever(), SimpleTrigger(interval="1h")),
        (Simple.repeat_secondly_for_total_count(2, 30), SimpleTrigger(interval="30s", repeat_count=1)),
        (Simple.repeat_minutely_for_total_count(4, 5), SimpleTrigger(interval="5m", repeat_count=3)),
        (Simple.create().with_interval(timedelta(days=2)).repeat_forever(), SimpleTrigger(interval="48h")),
        (Interval.create().with_interval(3, IntervalUnit.MONTH), CalendarIntervalTrigger(3, "month")),
        (Interval.create().with_interval_in_seconds(7), CalendarIntervalTrigger(7, "second")),
        (Interval.create().with_interval_in_days(3), CalendarIntervalTrigger(3, "day")),
        (Interval.create().with_interval_in_weeks(2), CalendarIntervalTrigger(2, "week")),
        (Interval.create().with_interval_in_years(4), CalendarIntervalTrigger(4, "year")),
        (
            Daily.daily_time_interval_schedule().on_saturday_and_sunday().ending_daily_at("17:30"),
            DailyTimeIntervalTrigger(1, "minute", days="sat,sun", end_time="17:30"),
        ),
        (Daily.create().on_saturday_and_sunday().on_every_day(), DailyTimeIntervalTrigger(1, "minute")),
    ],
)
def test_schedules(schedule, expected):
    assert TriggerBuilder.create().with_schedule(schedule).build() == expected


@pytest.mark.parametrize(
    ("instruction", "policy"),
    [
        ("ignore_misfires", "fire_all"),
        ("do_nothing", "skip"),
        ("fire_and_proceed", "fire_once"),
        ("fire_now", "fire_once"),
        ("now_with_existing_count", "resume"),
        ("now_with_remaining_count", "fire_once"),
        ("next_with_existing_count", "skip"),
        ("next_with_remaining_count", "skip"),
    ],
)
def test_misfire_instructions(instruction, policy):
    schedule = Simple.repeat_secondly_forever().with_misfire("skip" if policy != "skip" else "fire_all")
    assert getattr(schedule, f"with_misfire_handling_instruction_{instruction}")().build().misfire == policy


@pytest.mark.parametrize(
    "call",
    [
        lambda: JobBuilder.create().build(),
        lambda: JobBuilder.create().with_timeout(5),
        lambda: JobBuilder.create().using_job_data("a", object()),
        lambda: JobBuilder.create().using_job_data("a"),
        lambda: TriggerBuilder.create().start_at(parse_datetime("2027-01-01").replace(tzinfo=None)),
        lambda: TriggerBuilder.create().with_schedule("@daily"),
        lambda: Cron.cron_schedule("0 0 31 2 *"),
        lambda: Cron.daily_at_hour_and_minute(24, 0),
        lambda: Cron.weekly_on_day_and_hour_and_minute(3, 9, 0),
        lambda: Cron.cron_schedule("@daily").with_misfire("resume"),
        lambda: Simple.repeat_secondly_for_total_count(0),
        lambda: Simple.create().with_interval_in_seconds(0),
        lambda: Interval.create().preserve_hour_of_day_across_daylight_savings(False),
        lambda: Daily.create().with_interval_in_hours(1).ending_daily_after_count(25),
        lambda: Daily.create().on_days_of_the_week(2),
        lambda: DateBuilder.date_of(0, 0, 0, 30, 2, 2027),
        lambda: DateBuilder.new_date().at_minute(60),
        lambda: DateBuilder.future_date(10**6, "year"),
        lambda: DateBuilder.even_hour_date(parse_datetime("2027-01-01").replace(tzinfo=None)),
    ],
)
def test_invalid_value_raises_immediately(call):
    with pytest.raises(InvalidValueError):
        call()


@pytest.mark.parametrize(
    ("round_date", "expected"),
    [
        (DateBuilder.even_hour_date, "09:00:00"),
        (DateBuilder.even_hour_date_before, "08:00:00"),
        (DateBuilder.even_minute_date, "08:53:00"),
        (DateBuilder.even_minute_date_before, "08:52:00"),
        (DateBuilder.even_second_date, "08:52:41"),
        (DateBuilder.even_second_date_before, "08:52:40"),
        (lambda date: DateBuilder.next_given_minute_date(date, 4), "08:56:00"),
        (lambda date: DateBuilder.next_given_minute_date(date, 17), "09:00:00"),
        (lambda date: DateBuilder.next_given_minute_date(date, 0), "09:00:00"),
        (lambda date: DateBuilder.next_given_second_date(date, 15), "08:52:45"),
    ],
)
def test_rounding_uses_local_time(round_date, expected):
    date = datetime(2027, 1, 4, 8, 52, 40, 500, tzinfo=ZoneInfo("Asia/Kathmandu"))
    assert round_date(date).isoformat() == f"2027-01-04T{expected}+05:45"


def test_date_builder_resolves_transitions():
    gap = DateBuilder.new_date_in_timezone("America/New_York").in_year(2027).in_month_on_day(3, 14)
    assert gap.at_hour_minute_and_second(2, 30, 0).build().isoformat() == "2027-03-14T03:00:00-04:00"
    repeat = DateBuilder.date_of(1, 30, 0, 7, 11, 2027, tz="America/New_York")
    assert repeat.isoformat() == "2027-11-07T01:30:00-04:00"
    assert DateBuilder.even_hour_date(repeat).isoformat() == "2027-11-07T01:00:00-05:00"
    assert DateBuilder.translate_time(
        parse_datetime("2027-01-04T09:00"), "UTC", "Asia/Tokyo"
    ) == parse_datetime("2027-01-04T00:00")


def test_date_builder_sets_single_fields():
    builder = DateBuilder.new_date_in_time_zone("Asia/Tokyo").in_year(2031).in_month(2).on_day(3)
    assert (
        builder.at_hour_of_day(4).at_minute(5).at_second(6).build().isoformat() == "2031-02-03T04:05:06+09:00"
    )
    assert builder.in_time_zone("Europe/Berlin").build().isoformat() == "2031-02-03T04:05:06+01:00"


@pytest.mark.parametrize(
    ("get_date", "unit_s"),
    [
        (DateBuilder.even_hour_date_after_now, 3600),
        (DateBuilder.even_minute_date_after_now, 60),
        (DateBuilder.even_second_date_after_now, 1),
    ],
)
def test_even_date_after_now_is_the_next_multiple(get_date, unit_s):
    before, date, after = datetime.now(UTC), get_date(), datetime.now(UTC)
    assert before < date <= after + timedelta(seconds=unit_s)
    assert date.timestamp() % unit_s == 0


def test_dates_from_now():
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    today, tomorrow = DateBuilder.today_at(9), DateBuilder.tomorrow_at(9, 30)
    hours, week = DateBuilder.future_date(2, "hours"), DateBuilder.future_date(1, "week")
    year, minute = DateBuilder.future_date(12, "month"), DateBuilder.even_minute_date_after_now()
    after = datetime.now(UTC)
    assert (today.time(), tomorrow.time()) == (time(9), time(9, 30))
    assert {today.date(), tomorrow.date() - timedelta(1)} <= {before.date(), after.date()}
    assert before <= hours - timedelta(hours=2) <= week - timedelta(7) <= after
    assert 365 <= (year - before).days <= 366
    assert before < minute <= after + timedelta(minutes=1)


@pytest.mark.parametrize(
    "create_trigger",
    [
        SimpleTrigger,
        partial(SimpleTrigger, interval="90s"),
        partial(SimpleTrigger, interval="90s", repeat_count=3),
        partial(CronTrigger, "0 9 * * MON"),
        partial(CalendarIntervalTrigger, 2, "month", skip_day_if_hour_does_not_exist=True),
        partial(DailyTimeIntervalTrigger, 2, "hour", start_time="09:00", days=["mon"], repeat_count=4),
        partial(RecurrenceTrigger, "FREQ=WEEKLY"),
    ],
)
def test_from_trigger_copies_all_options(create_trigger):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    options = {"name": "a.b", "job": "c.d", "description": "words", "job_data_map": {"n": 1}, "priority": 7}
    options.update(start=start, end=start + timedelta(days=99), tz="Asia/Tokyo", calendar="holidays")
    options.update(misfire="skip", misfire_threshold="5s", jitter="2s")
    assert options.keys() | {"group"} == TriggerOptions.__annotations__.keys()
    assert TriggerBuilder.from_trigger(create_trigger()).build() == create_trigger()
    trigger = create_trigger(**options)
    changed = TriggerBuilder.from_trigger(trigger).using_job_data("n", 2).build()
    assert (changed, trigger) == (
        create_trigger(**options | {"job_data_map": {"n": 2}}),
        create_trigger(**options),
    )


def test_reschedule_with_builder(scheduler):
    scheduler.schedule_job(JobDetail("a:B", "job"), CronTrigger("0 9 * * *", priority=7))
    (stored,) = scheduler.get_triggers_of_job("job")
    scheduler.reschedule_job(
        stored.key, TriggerBuilder.from_trigger(stored).with_cron_schedule("0 8 * * *").build()
    )
    (changed,) = scheduler.get_triggers_of_job("job")
    assert (changed.key, changed.expression, changed.priority) == (stored.key, "0 8 * * *", 7)


def test_from_job_copies_all_options():
    options = {"description": "words", "job_data_map": {"n": 1}, "queue": "mail", "durable": True}
    options.update(requests_recovery=False, overlap="skip", timeout="5m", retry=Retry(3), stateful=True)
    options.update(on_success="x.y", on_failure=["z"], deadline="4h", isolated=True)
    options.update(limits=[Limit("crm", rate="10/s")], fairness_key="n")
    builder = JobBuilder.from_job(JobDetail("a:B", "c.d", **options))
    assert builder.build() == JobDetail("a:B", "c.d", **options)
    assert builder.with_identity("e", "f").build() == JobDetail("a:B", "f.e", **options)


def test_get_fire_time_after():
    start, hour = datetime(2030, 1, 1, tzinfo=UTC), timedelta(hours=1)
    trigger = SimpleTrigger(start=start, interval=hour, repeat_count=1)
    actual = [trigger.get_fire_time_after(start + hour * hours) for hours in (-1, 0, 1)]
    assert actual == [start, start + hour, None]
