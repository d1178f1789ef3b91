"""Exports a namespace whose runs advance between the export's reads."""

import io
import random
from contextlib import contextmanager

import pytest

from redquartz import JobDetail, Retry, SimpleTrigger, Workflow, task
from redquartz.transfer.exporter import Export
from redquartz_common.store import backup, run_collector
from redquartz_common.store.open_runs import OpenRunReader
from tests.support.step_scheduler import START, NoOp, StepScheduler, seconds
from tests.transfer.test_export import export_namespace, import_content
from tests.transfer.test_workflows import FAILING_NUMBERS, add_up, build_workflow, double


@task(retry=Retry(attempts=1000, delay="1s", backoff=1))
def double_with_retries(number: int) -> int:
    return double(number)


@task
def fan_out(step_count: int) -> Workflow:
    return build_workflow(step_count)


def build_nested_workflow():
    workflow = Workflow()
    first = workflow.add(double.bind(2))
    parts = [workflow.add(fan_out.using(unique_key=key).bind(first.result)) for key in "aab"]
    workflow.add(add_up.bind([part.result for part in parts]))
    return workflow


@pytest.fixture
def source(server, namespace):
    with StepScheduler(server.url, namespace) as source:
        yield source
    FAILING_NUMBERS.clear()


@pytest.fixture
def target(server, namespace):
    with StepScheduler(server.url, f"{namespace}-copy") as target:
        yield target


@contextmanager
def interleave(scheduler, advance):
    """Call `advance` before each of the scheduler's other requests to Redis."""
    connection, is_advancing = scheduler._store.session.connection, False
    send_request = connection.call

    def advance_and_send(*arguments, **options):
        nonlocal is_advancing
        if not is_advancing:
            is_advancing = True
            advance()
            is_advancing = False
        return send_request(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "call", advance_and_send)
        patch.setattr(backup, "_READ_BATCH_SIZE", 10)
        yield


def advance_run(scheduler):
    for run in list(scheduler.in_flight_runs):
        scheduler.finish_run(run)
    scheduler.fetch_runs()


@pytest.mark.parametrize("has_failures", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_advancing_workflow_finishes_in_copy(source, target, server, keys, seed, has_failures):
    generator = random.Random(seed)
    job = JobDetail(build_nested_workflow, "etl", overlap="wait", durable=True)
    source.add_job(job)
    source.trigger_job(job)
    FAILING_NUMBERS.update([1] if has_failures else [])
    for _ in range(generator.randrange(15)):
        advance_run(source)

    def advance():
        if generator.random() < 0.3:
            advance_run(source)
            source.retry_dead_runs()

    with interleave(source, advance):
        content = export_namespace(source)
    import_content(target, content)
    FAILING_NUMBERS.clear()
    runs = target.run_due()
    target.retry_dead_runs()
    runs += target.run_due()
    assert {run.result for run in runs if run.job_key.name.endswith("add_up")} <= {12, 36}
    assert target.get_open_runs() == target.get_dead_runs() == []
    assert target.get_history(job)[0].outcome == "succeeded"
    assert not server.client.keys(keys.root + "run_journal*")


def test_large_advancing_workflow_finishes_in_copy(source, target):
    handle = source.enqueue(build_workflow(300))
    with interleave(source, lambda: advance_run(source)):
        content = export_namespace(source)
    import_content(target, content)
    results = [run.result for run in target.run_due()]
    assert len(set(results)) == len(results) < 300
    assert target.get_run_handle(handle.run_id).result(0) == 2 * sum(range(300))


def test_cancelled_workflow_ends_in_copy(source, target):
    handle = source.enqueue(build_workflow(300))
    source.cancel_run(handle.run_id)
    import_content(target, export_namespace(source))
    assert "succeeded" not in {record.outcome for record in target.run_due()}
    assert target.get_open_runs() == []


@pytest.mark.parametrize("seed", range(4))
def test_moving_runs_are_in_copy(source, target, seed):
    generator, numbers = random.Random(seed), range(12)
    FAILING_NUMBERS.update(numbers)
    for number in numbers:
        function = double_with_retries if number % 3 else double
        source.enqueue(function.using(priority=5 + number % 2).bind(number))

    def advance():
        source.jump(seconds(generator.random()))
        for run in source.fetch_runs(generator.randrange(6)):
            source.finish_run(run, requeue=generator.random() < 0.2)
        if generator.random() < 0.5:
            source.retry_dead_runs()

    with interleave(source, advance):
        content = export_namespace(source)
    FAILING_NUMBERS.clear()
    import_content(target, content)
    target.retry_dead_runs()
    target.jump(seconds(3600))
    assert sorted(record.result for record in target.run_due()) == [2 * number for number in numbers]


def test_one_off_that_fires_during_export_runs_once_in_copy(source, target):
    for index in range(60):
        source.schedule_job(JobDetail(NoOp, f"job{index:02}"), SimpleTrigger(start=START + seconds(index)))
    with interleave(source, lambda: source.fire_triggers(after=1)):
        content = export_namespace(source)
    import_content(target, content)
    target.jump(seconds(60))
    assert sorted(record.job_key.name for record in target.run_due()) == [f"job{n:02}" for n in range(60)]


def test_expired_journal_is_reported(source, server, keys, monkeypatch):
    monkeypatch.setattr(run_collector, "_RENEWAL_INTERVAL_S", 0)
    export = Export(source)
    (journal_key,) = server.client.smembers(keys.run_journals)
    assert server.client.ttl(journal_key) > 0
    server.client.delete(journal_key)
    export.write(io.BytesIO())
    assert "Runs may be left out" in export.unreadable[0]


def test_workflow_that_opens_during_export_is_open_in_copy(source, target, monkeypatch):
    source.enqueue(fan_out.bind(3))
    scan_deferred_hash = OpenRunReader.scan_deferred_hash

    def scan_and_open_workflow(reader):
        yield from scan_deferred_hash(reader)
        source.fetch_runs()
        advance_run(source)

    monkeypatch.setattr(OpenRunReader, "scan_deferred_hash", scan_and_open_workflow)
    import_content(target, export_namespace(source))
    source_runs, target_runs = (
        {run.run_id: run.state == "workflow" for run in scheduler.get_open_runs()}
        for scheduler in (source, target)
    )
    assert target_runs == source_runs and any(source_runs.values())


def test_follow_up_runs_with_equal_trigger_keys_are_all_imported(source, target, server, namespace):
    """Each namespace numbers its follow-up runs from 1, so an imported run can share a trigger key."""
    FAILING_NUMBERS.add(1)
    source.add_job(JobDetail(double, "second", job_data_map={"number": 1}, durable=True))
    source.add_job(JobDetail(NoOp, "first", durable=True, on_success="second"))
    source.trigger_job("first")
    source.run_due()
    import_content(target, export_namespace(source))
    target.jump(seconds(1))
    target.trigger_job("first")
    target.run_due()
    with StepScheduler(server.url, f"{namespace}-second-copy") as second_target:
        import_content(second_target, export_namespace(target))
        assert len(second_target.get_dead_runs()) == len(target.get_dead_runs()) == 2
