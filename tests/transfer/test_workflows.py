"""Open and dead workflows continue after an export and an import."""

import pytest

from redquartz import JobDetail, SimpleTrigger, Workflow, task
from tests.support.step_scheduler import StepScheduler
from tests.transfer.test_export import export_namespace, import_content

FAILING_NUMBERS = set()


@task
def double(number: int) -> int:
    if number in FAILING_NUMBERS:
        raise ValueError(number)
    return 2 * number


@task
def add_up(numbers: list[int]) -> int:
    return sum(numbers)


def build_workflow(step_count=3):
    workflow = Workflow()
    workflow.add(add_up.bind([workflow.add(double.bind(number)).result for number in range(step_count)]))
    return workflow


@pytest.fixture
def source(server, namespace):
    with StepScheduler(server.url, namespace) as source:
        yield source


@pytest.fixture
def target(server, namespace):
    with StepScheduler(server.url, f"{namespace}-copy") as target:
        yield target


def run_steps(scheduler, count):
    for _ in range(count):
        scheduler.finish_run(*scheduler.fetch_runs())


@pytest.mark.parametrize("is_job_stored", [False, True])
def test_open_workflow_of_job_continues_once(source, target, is_job_stored):
    job = JobDetail(build_workflow, "etl", overlap="wait", durable=True)
    source.add_job(job)
    if is_job_stored:
        target.add_job(job)
    handle = source.trigger_job(job)
    run_steps(source, 2)
    source.fetch_runs()
    first_export, second_export = export_namespace(source), export_namespace(source)
    for content in (first_export, first_export, second_export):
        import_content(target, content)
    assert [run.state for run in target.get_open_runs(job)] == ["workflow"]
    target.trigger_job(job, {"step_count": 0})  # Waits for the job lock of the imported run.
    names = [run.job_key.name.rpartition(".")[2] for run in target.run_due()]
    assert names == ["double", "double", "add_up", "etl", "add_up"]
    assert target.get_run_handle(handle.run_id).result(0) == 6
    assert target.get_open_runs() == []


def test_one_off_with_open_workflow_is_deleted_after_it(source, target):
    source.schedule_job(JobDetail(build_workflow, "etl"), SimpleTrigger())
    source.fire_triggers()
    run_steps(source, 2)
    import_content(target, export_namespace(source))
    assert target.check_exists("etl")
    assert target.run_due()[-1].result == 6
    assert not target.check_exists("etl")


def test_queued_step_receives_results_of_its_dependencies(source, target):
    handle = source.enqueue(build_workflow())
    run_steps(source, 3)
    import_content(target, export_namespace(source))
    assert [run.result for run in target.run_due()] == [6]
    assert target.get_run_handle(handle.run_id).result(0) == 6


def test_stored_agenda_continues(source, target, server, keys):
    handle = source.enqueue(build_workflow(400))
    assert server.client.exists(keys.workflow_agenda)
    import_content(target, export_namespace(source))
    assert len(target.run_due()) == 401
    assert target.get_run_handle(handle.run_id).result(0) == 2 * sum(range(400))


def test_dead_workflow_retries_only_unfinished_steps(source, target):
    FAILING_NUMBERS.add(1)
    source.enqueue(build_workflow())
    source.run_due()
    FAILING_NUMBERS.clear()
    import_content(target, export_namespace(source))
    target.retry_dead_runs()
    assert [run.result for run in target.run_due()] == [2, 6]


def open_job_workflow(source, queued_run_count=0):
    job = JobDetail(build_workflow, "etl", overlap="wait", durable=True)
    source.add_job(job)
    handle = source.trigger_job(job)
    run_steps(source, 1)
    for _ in range(queued_run_count):
        source.trigger_job(job)
    return job, handle


def test_parent_is_imported_if_job_is_deleted_in_both_namespaces(source, target):
    job, handle = open_job_workflow(source)
    target.add_job(job)
    target.trigger_job(job, {"step_count": 0})
    target.run_due()
    for scheduler in (source, target):
        scheduler.delete_job(job)
    import_content(target, export_namespace(source))
    target.run_due()
    assert target.get_run_handle(handle.run_id).result(0) == 6


def test_parent_is_imported_if_large_job_is_already_stored(source, target):
    job, handle = open_job_workflow(source, queued_run_count=101)
    target.add_job(job)
    import_content(target, export_namespace(source))
    target.run_due()
    assert target.get_run_handle(handle.run_id).result(0) == 6


@pytest.mark.parametrize("replace", [False, True])
def test_repeated_import_restores_parent_once(source, target, replace):
    open_job_workflow(source)
    content = export_namespace(source)
    for _ in range(2):
        import_content(target, content, replace=replace)
        import_content(target, content, replace=replace)
        target.run_due()
        assert target.get_open_runs() == []


def test_import_is_not_repeated_after_another_export(source, target, server, namespace):
    handle = source.enqueue(build_workflow())
    content = export_namespace(source)
    import_content(target, content)
    run_steps(target, 2)
    with StepScheduler(server.url, f"{namespace}-other") as other:
        other.enqueue(build_workflow(1))
        import_content(target, export_namespace(other))
    import_content(target, content)
    assert sorted(run.result for run in target.run_due()) == [0, 0, 4, 6]
    assert target.get_run_handle(handle.run_id).result(0) == 6
