"""No script deletes more than a bounded number of a job's triggers."""

from itertools import pairwise

import pytest

from redquartz import CronTrigger, JobDetail, JobExecutionException
from redquartz_common.store.declared_sets import ApplyLock, DeclaredSetStore, JobPrune
from redquartz_common.store.schema.manifest import JobManifest
from redquartz_common.store.session import Session
from tests.support.step_scheduler import StepScheduler
from tests.transfer.test_export import export_namespace, import_content

TRIGGER_COUNT = 900
MAX_DELETIONS_PER_SCRIPT = 310


def unschedule_all():
    raise JobExecutionException("obsolete", unschedule_all_triggers=True)


JOB = JobDetail(unschedule_all, "report", durable=True)


def build_trigger(name):
    return CronTrigger("0 0 1 1 *", name=name)


@pytest.fixture
def scheduler(server, namespace):
    with StepScheduler(server.url, namespace) as scheduler:
        scheduler.raise_errors = False
        scheduler.schedule_job(JOB, [build_trigger(f"t{index}") for index in range(TRIGGER_COUNT)])
        yield scheduler


@pytest.fixture
def trigger_counts(scheduler, server, keys, monkeypatch):
    """The number of stored triggers after each script. The test fails if one deletes too many."""
    counts, call_script = [TRIGGER_COUNT], Session.call

    def call_and_count(*args, **kwargs):
        reply = call_script(*args, **kwargs)
        counts.append(server.client.hlen(keys.triggers))
        return reply

    monkeypatch.setattr(Session, "call", call_and_count)
    yield counts
    assert max(before - after for before, after in pairwise(counts)) <= MAX_DELETIONS_PER_SCRIPT


def test_prune_keeps_pause_states_of_all_batches(scheduler, trigger_counts):
    paused_keys = ["DEFAULT.t0", "DEFAULT.t899"]
    for key in paused_keys:
        scheduler.pause_trigger(key)
    session = scheduler._store.session
    with ApplyLock(session) as lock:
        lock.claim_jobs("app", ["DEFAULT.report"])
        lock.prune_jobs("app", {"DEFAULT.report": JobPrune(JobManifest.parse(b""), ["DEFAULT.t898"])})
    assert trigger_counts[-1] == 0
    assert not scheduler.check_exists(JOB.key)
    assert len(scheduler.get_dead_runs()) == 1
    (tombstone,) = DeclaredSetStore(session).find_tombstones(["DEFAULT.report"]).values()
    assert sorted(map(bytes.decode, tombstone.paused_trigger_keys)) == paused_keys


def test_import_replaces_job_with_many_triggers(scheduler, trigger_counts, server, namespace):
    with StepScheduler(server.url, f"{namespace}-source") as source:
        for name in ("first", "report", "second"):
            source.schedule_job(JobDetail(unschedule_all, name), build_trigger(name))
        import_content(scheduler, export_namespace(source), replace=True)
    assert trigger_counts[-1] == 3


def test_unschedule_all_triggers_keeps_later_trigger(scheduler, trigger_counts, server, keys):
    scheduler.trigger_job(JOB)
    scheduler.finish_run(*scheduler.fetch_runs())
    scheduler.schedule_job(JOB, build_trigger("u"))
    scheduler.run_due()
    assert server.client.hkeys(keys.triggers) == ["DEFAULT.u"]
    assert not server.client.keys(keys.meta.removesuffix("meta") + "unschedule*")
