"""Starting and shutting down, factories, and the embedded server."""

import subprocess
import sys
import threading

import pytest

from redquartz import JobDetail, Scheduler, SchedulerError, SimpleTrigger, StdSchedulerFactory
from tests.support.jobs import Counter, Work
from tests.support.processes import ROOT, build_environment
from tests.support.scheduling import make_trigger, wait_for_outcomes
from tests.support.waiting import wait_until


def test_shutdown_waits_for_running_jobs(running, server, namespace, journal, gate):
    running.schedule_job(JobDetail(Work, "job", job_data_map={"gate": str(gate)}), SimpleTrigger())
    journal.wait_for_events()
    shutdown_thread = threading.Thread(target=running.shutdown, args=[True])
    shutdown_thread.start()
    with Scheduler(server.url, namespace) as other:
        wait_until(lambda: other.get_metadata().leader is None)
        assert shutdown_thread.is_alive()
        gate.touch()
        shutdown_thread.join()
        assert [record.outcome for record in other.get_history("job")] == ["succeeded"]
    with pytest.raises(SchedulerError, match="cannot start again"):
        running.start()


def test_start_delayed(scheduler):
    scheduler.schedule_job(JobDetail(Work, "job"), SimpleTrigger())
    scheduler.start_delayed(0.2)
    assert wait_for_outcomes(scheduler, "job") == [("succeeded", "")] and scheduler.is_started()


def test_wait_returns_when_job_shuts_down(server, namespace):
    program = f"""
from redquartz import *
class Stop(Job):
    def execute(self, context):
        print("ran")
        context.scheduler.shutdown(wait_for_jobs_to_complete=True)
scheduler = Scheduler({server.url!r}, {namespace!r})
scheduler.schedule_job(JobDetail(Stop), SimpleTrigger(start=DateBuilder.future_date(1, "second")))
scheduler.start()
scheduler.wait()
"""
    process = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, env=build_environment(), capture_output=True, timeout=60
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, b"ran\n", b"")


def test_embedded_scheduler_persists_data(tmp_path, journal):
    for count in (1, 2):
        with Scheduler.embedded(tmp_path / "data") as scheduler:
            scheduler.add_job(JobDetail(Counter, "job", durable=True))
            scheduler.start()
            assert scheduler.trigger_job("job").result(20) == count


def test_default_scheduler_is_shared(caplog):
    with StdSchedulerFactory.get_default_scheduler() as first:
        assert StdSchedulerFactory().get_scheduler() is first
        first.schedule_job(JobDetail(Work, "job"), make_trigger(1000))
    assert caplog.text.count("throwaway") == 1
    with StdSchedulerFactory.get_default_scheduler() as second:
        assert second.get_job_keys() == []


def test_get_all_schedulers_omits_those_that_are_shut_down(server, namespace):
    factory = StdSchedulerFactory(server.url, namespace)
    with factory.get_scheduler() as scheduler:
        assert scheduler in factory.get_all_schedulers()
        assert not scheduler.is_shutdown()
    assert scheduler.is_shutdown()
    assert scheduler not in factory.get_all_schedulers()


def test_quartz_accessors_describe_the_scheduler(running, namespace):
    wait_until(lambda: running.get_meta_data().leader)
    assert running.get_meta_data().leader == running.get_scheduler_instance_id()
    assert running.get_scheduler_name() == running.as_async().get_scheduler_name() == namespace
    assert running.as_async().get_listener_manager() is running.listener_manager


def test_factory_uses_environment(server, namespace, scheduler, monkeypatch):
    monkeypatch.setenv("REDQUARTZ_URL", server.url)
    monkeypatch.setenv("REDQUARTZ_NAMESPACE", namespace)
    with StdSchedulerFactory().get_scheduler() as configured:
        configured.schedule_job(JobDetail(Work, "job"), make_trigger(1000))
    assert scheduler.check_exists("job")
