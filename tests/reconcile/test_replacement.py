"""A trigger that replaces another neither repeats nor drops scheduled times."""

from datetime import timedelta

import pytest

from redquartz import CronTrigger, InvalidValueError, JobDetail, SimpleTrigger, WeeklyCalendar
from redquartz.reconcile.definitions import TriggerDefinition
from redquartz.reconcile.plan import JobRequest
from redquartz.reconcile.write import plan_requests
from tests.support.step_scheduler import START, NoOp, seconds

HOUR = timedelta(hours=1)


def process_order(number):
    return number


def poll(context):
    if context.previous_fire_time is None:
        context.scheduler.reschedule_job(context.trigger.key, SimpleTrigger())


def make_hourly_trigger(name):
    return CronTrigger("@hourly", name=name, start=START, misfire="fire_all")


def list_run_hours(runs):
    return [(run.scheduled_fire_time - START) / HOUR for run in runs]


def test_rename_keeps_position(step_scheduler):
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), make_hourly_trigger("old"))
    assert list_run_hours(step_scheduler.advance(2.5 * HOUR)) == [0, 1, 2]
    step_scheduler.jump(HOUR)
    step_scheduler.reschedule_job("old", make_hourly_trigger("new"))
    assert list_run_hours(step_scheduler.advance(HOUR)) == [3, 4]


def test_rename_conflicts_with_concurrent_fire(step_scheduler):
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), make_hourly_trigger("old"))
    request = JobRequest(
        "DEFAULT.job",
        None,
        [TriggerDefinition.create(make_hourly_trigger("new"))],
        replace=True,
        removed_keys=["DEFAULT.old"],
    )
    (plan,) = plan_requests(step_scheduler._store, [request])
    step_scheduler.run_due()
    assert step_scheduler._store.writer.write_jobs([plan.write]) == {"DEFAULT.job"}


def test_rename_clears_throttling(step_scheduler):
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), SimpleTrigger(interval="10s", name="old"))
    step_scheduler.fire_triggers(), step_scheduler.fire_triggers(10), step_scheduler.fire_triggers(10)
    step_scheduler.pause_queue("default")
    step_scheduler.reschedule_job("old", SimpleTrigger(interval="10s", name="new"))
    step_scheduler.resume_queue("default")
    assert step_scheduler.advance(seconds(20))[-1].scheduled_fire_time == START + seconds(40)


def test_run_reschedules_own_one_off(step_scheduler):
    step_scheduler.schedule_job(JobDetail(poll, "job"), SimpleTrigger())
    assert len({run.scheduled_fire_time for run in step_scheduler.advance(seconds(1))}) == 2
    assert step_scheduler.get_job_keys() == []


@pytest.mark.parametrize("start", [None, START + HOUR])
def test_queued_one_off_does_not_get_replacement_data(step_scheduler, start):
    job = JobDetail(process_order, "job")
    step_scheduler.schedule_job(job, SimpleTrigger(job_data_map={"number": 1}))
    step_scheduler.fire_triggers()
    step_scheduler.schedule_job(job, SimpleTrigger(start=start, job_data_map={"number": 2}), replace=True)
    assert [run.result for run in step_scheduler.advance(2 * HOUR)] == [2]
    assert [record.reason for record in step_scheduler.get_fates("job", START)] == ["deleted"]
    assert step_scheduler.get_job_keys() == []


@pytest.mark.parametrize(
    ("rule", "expected", "reasons"),
    [("0 9,17 * * *", [9, 17], ["", ""]), ("0 8,17 * * *", [17], ["", "replaced"])],
)
@pytest.mark.parametrize("jitter", [None, "30m"])
def test_changed_rule_keeps_shared_overdue_time(step_scheduler, rule, expected, reasons, jitter):
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), CronTrigger("0 9 * * *", jitter=jitter))
    step_scheduler.jump(9 * HOUR + seconds(2))
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), CronTrigger(rule, jitter=jitter), replace=True)
    assert list_run_hours(step_scheduler.advance(10 * HOUR)) == expected
    assert [record.reason for record in step_scheduler.get_history("job")] == reasons


def test_backfill_rejects_paused_times(step_scheduler):
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), CronTrigger("@hourly", misfire="skip"))
    step_scheduler.pause_job("job")
    step_scheduler.jump(3.5 * HOUR)
    with pytest.raises(InvalidValueError, match="once it is resumed"):
        step_scheduler.backfill("job#1", START, START + 3 * HOUR)
    step_scheduler.resume_job("job")
    step_scheduler.run_due()
    assert step_scheduler.backfill("job#1", START, START + 3 * HOUR) == 4


def test_edited_unnamed_trigger_matches_at_any_index(step_scheduler):
    job = JobDetail(NoOp, "job")
    step_scheduler.schedule_job(job, [CronTrigger("0 5 * * *"), CronTrigger("0 2 * * *")])
    step_scheduler.jump(2 * HOUR + seconds(30))
    step_scheduler.schedule_job(job, CronTrigger("0 2 * * *", description="edited"), replace=True)
    assert list_run_hours(step_scheduler.advance(4 * HOUR)) == [2]


def test_renamed_hashed_rule_uses_new_seed(step_scheduler):
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), CronTrigger("0 H H * * ?", name="a"))
    renamed = CronTrigger("0 H H * * ?", name="c")
    step_scheduler.reschedule_job("a", renamed)
    assert [run.scheduled_fire_time for run in step_scheduler.advance(48 * HOUR)] == renamed.fire_times(
        START, 2
    )


@pytest.mark.parametrize("name", ["old", "new"])
def test_one_off_replacing_rule_records_skipped_times(step_scheduler, name):
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), make_hourly_trigger("old"))
    step_scheduler.advance(1.5 * HOUR)
    step_scheduler.jump(2 * HOUR)
    with pytest.raises(InvalidValueError, match="would never fire"):
        step_scheduler.reschedule_job("old", SimpleTrigger(start=START, name=name))
    step_scheduler.reschedule_job("old", SimpleTrigger(name=name))
    assert list_run_hours(step_scheduler.advance(HOUR)) == [3.5]
    assert [record.reason for record in step_scheduler.get_fates("job", START + 2 * HOUR)] == ["replaced"]


def test_overdue_time_survives_excluded_day(step_scheduler):
    step_scheduler.add_calendar("c", WeeklyCalendar(["tue"]))
    step_scheduler.schedule_job(JobDetail(NoOp, "job"), CronTrigger("0 9 * * *", calendar="c"))
    step_scheduler.jump(34 * HOUR)
    step_scheduler.reschedule_job("job#1", CronTrigger("0 8,9 * * *", calendar="c"))
    assert list_run_hours(step_scheduler.run_due()) == [9]


@pytest.mark.parametrize(("replace", "extra_run_count"), [(True, 1), (False, 0)])
def test_storing_running_one_off_again(step_scheduler, replace, extra_run_count):
    job = JobDetail(NoOp, "job")
    step_scheduler.schedule_job(job, SimpleTrigger())
    step_scheduler.fire_triggers()
    (run,) = step_scheduler.fetch_runs()
    step_scheduler.schedule_job(job, SimpleTrigger(), replace=replace)
    step_scheduler.finish_run(run)
    assert len(step_scheduler.advance(HOUR)) == extra_run_count
    assert step_scheduler.get_job_keys() == []


def test_new_trigger_with_past_end_is_rejected(step_scheduler):
    trigger = CronTrigger("@hourly", start=START - 48 * HOUR, end=START - 24 * HOUR)
    with pytest.raises(InvalidValueError, match="would never fire"):
        step_scheduler.schedule_job(JobDetail(NoOp, "job"), trigger)
    assert step_scheduler.get_job_keys() == []


def test_storing_waiting_one_off_again_adds_no_run(step_scheduler):
    for number in (1, 2):
        job = JobDetail(process_order, "job", job_data_map={"number": number})
        step_scheduler.schedule_job(job, SimpleTrigger(), replace=True)
        step_scheduler.fire_triggers()
    assert [run.result for run in step_scheduler.advance(HOUR)] == [2]
