"""Tests the deadlines of a trigger that is deleted before they pass."""

import pytest

from redquartz import JobDetail, SimpleTrigger
from tests.node.test_alert_monitor import HOUR_S, MonitorDriver
from tests.support.step_scheduler import START, NoOp, StepScheduler, seconds


def require_file(path: str) -> None:
    with open(path):
        pass


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("is_retry_successful", [False, True])
def test_failed_one_off_misses_deadline_unless_retry_succeeds(
    manual, server, keys, tmp_path, durable, is_retry_successful
):
    driver, path = MonitorDriver(manual), tmp_path / "input"
    job = JobDetail(require_file, "load", job_data_map={"path": str(path)}, deadline="4h", durable=durable)
    manual.schedule_job(job, SimpleTrigger())
    manual.run_due()
    (dead_run,) = manual.get_dead_runs()
    assert driver.read_new_events() == ["job_failed"]

    if is_retry_successful:
        path.touch()
    manual.retry_dead_runs()
    manual.run_due()
    manual.jump(seconds(3 * HOUR_S))
    assert "deadline_missed" not in driver.read_new_events()

    driver.restart()
    manual.jump(seconds(HOUR_S))
    expected = [] if is_retry_successful else [("deadline_missed", "DEFAULT.load", dead_run.run_id)]
    assert [(alert.event, alert.job, alert.run_id) for alert in driver.read_new_alerts()] == expected
    assert server.client.zcard(keys.deadline_checks) == int(durable)


def test_one_off_that_fails_after_its_deadline_is_reported_once(manual, tmp_path):
    driver = MonitorDriver(manual)
    job = JobDetail(require_file, "load", job_data_map={"path": str(tmp_path / "input")}, deadline="4h")
    manual.schedule_job(job, SimpleTrigger(misfire="fire_all"))
    driver.check()
    manual.jump(seconds(5 * HOUR_S))
    assert driver.read_new_events() == ["deadline_missed"]
    manual.run_due()
    assert driver.read_new_events() == ["job_failed"]


def read_missed_times(driver):
    alerts = driver.read_new_alerts()
    return [alert.scheduled_time for alert in alerts if alert.event == "deadline_missed"]


@pytest.mark.parametrize("is_checked_before", [False, True])
@pytest.mark.parametrize("cause", ["unfired", "unfetched", "overlap", "cancelled", "paused", "succeeded"])
def test_one_off_without_success_misses_deadline(server, namespace, keys, cause, is_checked_before):
    with StepScheduler(server.url, namespace) as scheduler:
        driver, scheduled_time = MonitorDriver(scheduler), START + seconds(10)
        job = JobDetail(NoOp, "load", deadline="4h", overlap="skip")
        scheduler.schedule_job(job, SimpleTrigger(start=scheduled_time, misfire="skip"))
        if is_checked_before:
            driver.check()
        if cause == "overlap":
            scheduler.trigger_job(job)
            scheduler.fetch_runs()
        elif cause == "paused":
            scheduler.pause_job(job)
        scheduler.fire_triggers(after=HOUR_S if cause in ("unfired", "paused") else 10)
        if cause == "unfetched":
            scheduler.jump(seconds(HOUR_S))
        elif cause == "cancelled":
            scheduler.cancel_run(scheduler.get_open_runs(job)[0].run_id)
        elif cause == "paused":
            scheduler.resume_job(job)
        scheduler.run_until_idle()
        assert not scheduler.check_exists(job)
        # The job's key is used again, which starts a new generation of its history.
        scheduler.schedule_job(job, SimpleTrigger(start=START + seconds(9 * HOUR_S)))
        assert read_missed_times(driver) == []

        driver.restart()
        scheduler.jump(seconds(4 * HOUR_S))
        assert read_missed_times(driver) == ([] if cause in ("paused", "succeeded") else [scheduled_time])
        assert server.client.zrange(keys.deadline_checks, 0, -1) == ["DEFAULT.load"]
        assert not server.client.exists(keys.ended_triggers)


def test_earlier_time_of_ended_trigger_misses_deadline(server, namespace):
    with StepScheduler(server.url, namespace) as scheduler:
        driver, job = MonitorDriver(scheduler), JobDetail(NoOp, "load", deadline="4h")
        scheduler.schedule_job(job, SimpleTrigger(interval="1m", repeat_count=1))
        scheduler.fire_triggers()
        scheduler.cancel_run(scheduler.get_open_runs(job)[0].run_id)
        scheduler.jump(seconds(60))
        scheduler.run_until_idle()
        assert read_missed_times(driver) == []
        scheduler.jump(seconds(4 * HOUR_S))
        assert read_missed_times(driver) == [START]


def test_evicted_history_of_successful_one_off_causes_no_alert(manual, server, keys):
    manual.schedule_job(JobDetail(NoOp, "load", deadline="4h"), SimpleTrigger())
    manual.run_due()
    server.client.delete(keys.history + "DEFAULT.load")
    manual.jump(seconds(5 * HOUR_S))
    assert MonitorDriver(manual).read_new_events() == []
