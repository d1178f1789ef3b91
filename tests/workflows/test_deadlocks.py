"""A step fails if it needs a permit that is held until the step has ended."""

import pytest

from redquartz import JobFailedError, Limit, Workflow, task
from redquartz.testing import ManualScheduler
from tests.support.leaks import find_leaked_keys


@pytest.fixture
def manual(server, namespace, keys):
    with ManualScheduler(server.url, namespace) as scheduler:
        scheduler.raise_errors = False
        yield scheduler
        assert find_leaked_keys(server.client, keys) == {}


@task
def descend(unique_keys: list[str | None]) -> Workflow | str:
    if not unique_keys:
        return "done"
    workflow = Workflow()
    workflow.add(descend.using(unique_key=unique_keys[0]).bind(unique_keys[1:]))
    return workflow


@task(limits=Limit("recursion", concurrency=1))
def recurse(depth: int, overlap: str = "allow") -> Workflow | str:
    if not depth:
        return "done"
    workflow = Workflow()
    workflow.add(recurse.using(overlap=overlap).bind(depth - 1))
    return workflow


@pytest.mark.parametrize("unique_keys", [["a"], [None, "b", "a"], ["b", None, "b"]])
def test_step_with_unique_key_of_ancestor_fails(manual, unique_keys):
    handle = manual.enqueue(descend.using(unique_key="a").bind(unique_keys))
    manual.run_due()
    with pytest.raises(JobFailedError, match=f"deadlock: it needs the unique key '{unique_keys[-1]}'"):
        handle.result(0)
    manual.retry_dead_runs()
    manual.run_due()
    (dead_run,) = manual.get_dead_runs()
    assert "deadlock" in dead_run.reason


@pytest.mark.parametrize("overlap", ["wait", "skip", "replace"])
def test_step_with_job_lock_of_ancestor_fails(manual, overlap):
    handle = manual.enqueue(recurse.using(overlap=overlap).bind(1, overlap))
    manual.run_due()
    with pytest.raises(JobFailedError, match=f"deadlock: it needs the job lock.*{handle.run_id}"):
        handle.result(0)


def test_step_may_use_limit_of_ancestor(manual):
    handle = manual.enqueue(recurse.bind(2))
    manual.run_due()
    assert handle.result(0) == "done"


def test_step_waits_for_unique_key_of_other_branch(manual):
    workflow = Workflow()
    workflow.add(descend.using(unique_key="a").bind([None, None, None]))
    workflow.add(descend.bind(["a"]))
    handle = manual.enqueue(workflow)
    manual.run_due()
    assert handle.result(0) == "done"


@task
def hold_keys(unique_keys: list[str | None], sibling_count: int = 0) -> Workflow | str:
    """Like `descend`, after `sibling_count` delayed steps that have unique keys."""
    if not unique_keys:
        return "done"
    workflow = Workflow()
    for index in range(sibling_count):
        workflow.add(descend.using(unique_key=f"{unique_keys}{index}", delay="1h").bind([]))
    workflow.add(hold_keys.using(unique_key=unique_keys[0]).bind(unique_keys[1:]))
    return workflow


@pytest.mark.parametrize(
    ("chains", "sibling_count"),
    [(["ab", "ba"], 0), (["ab", "bc", "ca"], 0), (["a-xb", "b-ya"], 0), (["a-b", "b-a"], 250)],
)
def test_lock_order_cycle_between_workflows_fails_one_step(manual, chains, sibling_count):
    for first_key, *other_keys in chains:
        unique_keys = [None if key == "-" else key for key in other_keys]
        manual.enqueue(hold_keys.using(unique_key=first_key).bind(unique_keys, sibling_count))
    manual.run_due()
    manual.advance("2h")
    assert manual.get_open_runs() == []
    (dead_run,) = manual.get_dead_runs()
    assert "deadlock: it needs the unique key" in dead_run.reason
    manual.retry_dead_runs()
    manual.run_due()
    assert manual.get_dead_runs() == manual.get_open_runs() == []


def test_lock_order_cycle_between_branches_fails(manual):
    workflow = Workflow()
    workflow.add(descend.using(unique_key="a").bind(["b"]))
    workflow.add(descend.using(unique_key="b").bind(["a"]))
    handle = manual.enqueue(workflow)
    manual.run_due()
    with pytest.raises(JobFailedError, match="deadlock"):
        handle.result(0)


@task
def use_key_then_wait(unique_key: str | None) -> Workflow | None:
    if unique_key is None:
        return None
    workflow = Workflow()
    step = workflow.add(use_key_then_wait.using(unique_key=unique_key).bind(None))
    workflow.add(descend.using(delay="1h").bind([]), after=[step])
    return workflow


def test_finished_step_is_not_part_of_cycle(manual):
    first = manual.enqueue(use_key_then_wait.using(unique_key="a").bind("b"))
    manual.run_due()
    second = manual.enqueue(use_key_then_wait.using(unique_key="b").bind("a"))
    manual.advance("3h")
    assert first.result(0) == second.result(0) == "done"
