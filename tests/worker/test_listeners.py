"""Listeners, job factories and `follow_results`."""

from datetime import timedelta
from itertools import islice

import pytest

from redquartz import (
    GroupMatcher,
    InvalidValueError,
    Job,
    JobDetail,
    JobFailedError,
    JobListener,
    RedisUnavailableError,
    Scheduler,
    SchedulerListener,
    SimpleTrigger,
    TriggerListener,
)
from tests.support.jobs import AsyncWork, Work
from tests.support.scheduling import make_trigger, offset_now, wait_for_history, wait_for_outcomes
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until

HOUR = 3_600_000


def create_listener(base, events, result=lambda: None):
    """Create a listener that appends each event's name to `events` and returns `result()`."""

    def method(name):
        return lambda self, *arguments: events.append(name) or result()

    return type("Recorder", (base,), {name: method(name) for name in vars(base) if name[0] != "_"})()


@pytest.mark.parametrize("job_type", [Work, AsyncWork])
def test_event_order_and_matchers(running, job_type):
    events, manager = [], running.listener_manager
    manager.add_job_listener(create_listener(JobListener, events), GroupMatcher.equals("events"))
    manager.add_trigger_listener(create_listener(TriggerListener, events), GroupMatcher.equals("events"))
    for name in ("events.job", "other.job"):
        running.schedule_job(JobDetail(job_type, name), SimpleTrigger())
        wait_for_history(running, name)
    assert events == [
        "trigger_fired",
        "veto_job_execution",
        "job_to_be_executed",
        "job_was_executed",
        "trigger_complete",
    ]


def test_veto_is_recorded(running, journal):
    events = []
    running.listener_manager.add_trigger_listener(create_listener(TriggerListener, [], lambda: True))
    running.listener_manager.add_job_listener(create_listener(JobListener, events))
    running.schedule_job(JobDetail(Work, "job"), SimpleTrigger())
    assert wait_for_outcomes(running, "job") == [("vetoed", "")]
    assert (events, journal.read_events()) == (["job_execution_vetoed"], [])


def test_listener_errors_are_ignored(running):
    manager, events = running.listener_manager, []
    manager.add_job_listener(create_listener(JobListener, events, lambda: 1 / 0))
    manager.add_trigger_listener(create_listener(TriggerListener, events, lambda: 1 / 0))
    manager.add_scheduler_listener(create_listener(SchedulerListener, events, lambda: 1 / 0))
    running.schedule_job(JobDetail(Work, "job"), SimpleTrigger(start=offset_now(hours=-1)))
    assert wait_for_outcomes(running, "job") == [("succeeded", "")]
    wait_until(lambda: {"trigger_misfired", "trigger_finalized", "job_was_executed"} <= set(events))


def test_scheduler_listener_events(scheduler):
    events = []
    scheduler.listener_manager.add_scheduler_listener(create_listener(SchedulerListener, events))
    scheduler.schedule_job(JobDetail(Work, "job"), make_trigger(HOUR))
    scheduler.schedule_job(JobDetail(Work, "job"), make_trigger(HOUR))
    scheduler.pause_job("job"), scheduler.resume_triggers("DEFAULT"), scheduler.delete_job("job")
    scheduler.start(), scheduler.standby(), scheduler.shutdown()
    assert " ".join(events) == (
        "job_added job_scheduled job_paused triggers_resumed job_unscheduled job_deleted scheduler_starting "
        "scheduler_started scheduler_in_standby_mode scheduler_shutting_down scheduler_shutdown"
    )


def record_scheduler_event(scheduler, event):
    """Return a list that receives the arguments of each call of the scheduler listener method `event`."""
    calls = []
    listener_class = type(
        "Recorder", (SchedulerListener,), {event: lambda self, *arguments: calls.append(arguments)}
    )
    scheduler.get_listener_manager().add_scheduler_listener(listener_class())
    return calls


@pytest.mark.parametrize(
    ("method_name", "arguments", "event", "expected_arguments"),
    [
        ("resume_job", ["reports.job"], "job_resumed", ("reports.job",)),
        ("pause_jobs", ["reports"], "jobs_paused", ("reports",)),
        ("resume_jobs", [GroupMatcher.any_job_group()], "jobs_resumed", ("reports",)),
        ("pause_trigger", ["hourly.trigger"], "trigger_paused", ("hourly.trigger",)),
        ("resume_trigger", ["hourly.trigger"], "trigger_resumed", ("hourly.trigger",)),
        ("pause_triggers", ["hourly"], "triggers_paused", ("hourly",)),
        ("pause_all", [], "triggers_paused", (None,)),
        ("resume_all", [], "triggers_resumed", (None,)),
        ("unschedule_job", ["hourly.trigger"], "job_unscheduled", ("hourly.trigger",)),
        ("clear", [], "scheduling_data_cleared", ()),
    ],
)
def test_scheduler_listener_arguments(scheduler, method_name, arguments, event, expected_arguments):
    scheduler.schedule_job(JobDetail(Work, "reports.job"), make_trigger(HOUR, name="hourly.trigger"))
    calls = record_scheduler_event(scheduler, event)
    getattr(scheduler, method_name)(*arguments)
    assert calls == [expected_arguments]


def test_job_interrupted_is_emitted_only_for_a_running_job(running, journal, gate):
    calls = record_scheduler_event(running, "job_interrupted")
    running.add_job(JobDetail(Work, "job", durable=True))
    assert (running.interrupt("job"), calls) == (False, [])
    running.trigger_job("job", {"gate": str(gate), "interruptible": True})
    journal.wait_for_events()
    assert (running.interrupt("job"), calls) == (True, [("DEFAULT.job",)])


def test_trigger_in_error_names_the_corrupt_trigger(scheduler, server, keys):
    calls = record_scheduler_event(scheduler, "trigger_in_error")
    scheduler.schedule_job(JobDetail(Work, "job"), SimpleTrigger(name="corrupt"))
    server.client.hset(keys.triggers, "DEFAULT.corrupt", b"garbage")
    scheduler.start(worker=False)
    ((key, message),) = wait_until(lambda: calls)
    assert (key.name, "trigger" in message) == ("corrupt", True)


def test_scheduler_error_reports_an_outage(tmp_path):
    with RedisServer(tmp_path) as server, Scheduler(server.url) as scheduler:
        calls = record_scheduler_event(scheduler, "scheduler_error")
        scheduler.start(worker=False)
        wait_until(lambda: scheduler.get_metadata().leader)
        server.kill()
        message, error = wait_until(lambda: calls)[0]
        server.start()
    assert isinstance(error, RedisUnavailableError)
    assert message == str(error)


@pytest.mark.parametrize(
    ("listener_type", "base", "event"),
    [
        ("job", JobListener, "job_to_be_executed"),
        ("trigger", TriggerListener, "trigger_fired"),
        ("scheduler", SchedulerListener, "job_added"),
    ],
)
def test_removed_listener_is_not_called(running, listener_type, base, event):
    manager, removed_events, remaining_events = running.get_listener_manager(), [], []
    removed_listener = create_listener(base, removed_events)
    for listener in (removed_listener, create_listener(base, remaining_events)):
        getattr(manager, f"add_{listener_type}_listener")(listener)
    getattr(manager, f"remove_{listener_type}_listener")(removed_listener)
    running.schedule_job(JobDetail(Work, "job"), SimpleTrigger())
    wait_for_history(running, "job")
    assert event in remaining_events
    assert removed_events == []


def test_job_run_time_is_the_duration_after_execution(running):
    run_times = []

    class RunTimeListener(JobListener):
        def job_was_executed(self, context, error):
            run_times.extend((context.job_run_time, context.job_run_time))

    running.listener_manager.add_job_listener(RunTimeListener())
    running.schedule_job(JobDetail(Work, "job", job_data_map={"sleep": 0.05}), SimpleTrigger())
    wait_for_history(running, "job")
    assert run_times[0] == run_times[1] >= timedelta(seconds=0.05)


class NeedsDatabase(Job):
    def __init__(self, database):
        self.database = database

    def execute(self, context):
        return self.database


def test_job_factory_injects_arguments(running):
    running.add_job(JobDetail(NeedsDatabase, "job", durable=True))
    with pytest.raises(JobFailedError, match="factory"):
        running.trigger_job("job").result(20)
    running.set_job_factory(lambda job_class, context: job_class("postgres"))
    assert running.trigger_job("job").result(20) == "postgres"


def test_follow_results(process_group, scheduler):
    process_group.start_worker()
    scheduler.add_job(JobDetail(Work, "job", durable=True))
    scheduler.trigger_job("job", {"result": "before"}).result(20)
    results = scheduler.follow_results()
    for number in range(3):
        scheduler.trigger_job("job", {"result": number}).result(20)
    first, *rest = islice(results, 3)
    assert [record.result for record in (first, *rest)] == [0, 1, 2]
    assert next(scheduler.follow_results(after=first.position)) == rest[0]
    assert [record.result for record in scheduler.get_results(limit=2)] == [2, 1]


@pytest.mark.parametrize(("result", "outcome"), [(1, "vetoed"), ("frozen", "vetoed"), (0, "succeeded")])
def test_truthy_result_vetoes(running, result, outcome):
    running.listener_manager.add_trigger_listener(create_listener(TriggerListener, [], lambda: result))
    running.schedule_job(JobDetail(Work, "job"), SimpleTrigger())
    assert wait_for_outcomes(running, "job") == [(outcome, "")]


async def return_true(*_):
    return True


@pytest.mark.parametrize(
    ("base", "event"),
    [
        (JobListener, "job_was_executed"),
        (TriggerListener, "veto_job_execution"),
        (SchedulerListener, "job_added"),
    ],
)
def test_async_listener_is_rejected(scheduler, base, event):
    add = getattr(
        scheduler.listener_manager, f"add_{base.__name__.removesuffix('Listener').lower()}_listener"
    )
    with pytest.raises(InvalidValueError, match=f"Mine.{event} is async"):
        add(type("Mine", (base,), {event: return_true})())


def test_wrapped_async_listener_is_logged(running, caplog):
    running.listener_manager.add_trigger_listener(create_listener(TriggerListener, [], return_true))
    running.schedule_job(JobDetail(Work, "job"), SimpleTrigger())
    assert wait_for_outcomes(running, "job") == [("succeeded", "")]
    assert "never awaited" in caplog.text
