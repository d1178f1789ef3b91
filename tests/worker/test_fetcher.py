"""Race conditions of the commit-and-fetch protocol, executed step by step."""

import pytest

from redquartz import Outcome, Retry
from redquartz_common import serialization
from redquartz_common.errors import RedisUnavailableError
from redquartz_common.store import workers
from redquartz_common.store.reports import ReportAction
from redquartz_common.store.session import Session
from redquartz_worker.attempt import SUCCESS, AttemptOutcome
from tests.failure.support import create_fetcher, start_run
from tests.support.jobs import Counter, Work
from tests.support.leaks import find_leaked_keys


@pytest.fixture
def session(server, namespace):
    session = Session(server.url, namespace)
    yield session
    session.close()


@pytest.fixture
def fetcher(server, namespace):
    return lambda name: create_fetcher(server.url, namespace, name)


def fetch_runs(fetcher):
    return fetcher.commit_and_fetch([], [], 10).runs


def mark_finished(run, outcome=SUCCESS):
    run.outcome = outcome
    return run


def test_delayed_request_after_reclaim_has_no_effect(scheduler, session, fetcher, monkeypatch):
    start_run(scheduler, Work, "job")
    slow = fetcher("slow")
    (run,) = map(mark_finished, fetch_runs(slow))
    delayed = []

    def delay(*arguments, **options):
        delayed.append((arguments, options))
        raise RedisUnavailableError("No reply.")

    with monkeypatch.context() as patch, pytest.raises(RedisUnavailableError):
        patch.setattr(workers, "commit_and_fetch", delay)
        slow.commit_and_fetch([run], [run], 0)
    workers.reclaim_runs(session, "slow", crash_reason=None)
    assert slow.commit_and_fetch([run], [run], 0) is None
    slow.register_worker()
    ((arguments, options),) = delayed
    with pytest.raises(workers.WritesLostError):
        workers.commit_and_fetch(*arguments, **options)

    assert scheduler.get_history("job") == []
    assert [run.recovering for run in scheduler.get_open_runs()] == [True]


def test_reregistered_worker_commits_nothing(scheduler, session, fetcher):
    start_run(scheduler, Work, "job")
    slow = fetcher("slow")
    (run,) = map(mark_finished, fetch_runs(slow))
    workers.reclaim_runs(session, "slow", crash_reason=None)
    slow.register_worker()
    slow.commit_and_fetch([run], [run], 0)
    assert scheduler.get_history("job") == []


def test_redelivery_after_lost_writes_commits_once(scheduler, server, keys, fetcher):
    first, second = fetcher("first"), fetcher("second")
    fetch_runs(first), fetch_runs(second)
    start_run(scheduler, Work, "job")
    names = [keys.queue + "default", keys.worker + "first", keys.active_queues]
    replica = {name: server.client.dump(name) for name in names}
    (forgotten,) = map(mark_finished, fetch_runs(first))
    for name, value in replica.items():
        server.client.restore(name, 0, value, replace=True)
    (again,) = map(mark_finished, fetch_runs(second))

    first.commit_and_fetch([forgotten], [forgotten], 0)
    second.commit_and_fetch([again], [again], 0)
    assert [record.worker for record in scheduler.get_history("job")] == ["second"]


def test_repeated_commit_keeps_later_map_edit(scheduler, proxy, namespace):
    start_run(scheduler, Counter, "job")
    fetcher = create_fetcher(proxy.url, namespace, "fetcher")
    (run,) = fetch_runs(fetcher)
    run.final_map = serialization.encode_map({"count": 1})
    mark_finished(run)
    proxy.drop_next_reply(b"reports")
    with pytest.raises(RedisUnavailableError):
        fetcher.commit_and_fetch([run], [run], 0)
    scheduler.update_job_data("job", {"count": 5})

    assert fetcher.commit_and_fetch([run], [run], 0).conflicting_runs == []
    assert scheduler.get_job_detail("job").job_data_map == {"count": 5}


def test_failure_during_cancel_is_not_retried(scheduler, server, keys, fetcher):
    handle = start_run(scheduler, Work, "job", retry=Retry(3), overlap="wait")
    owner = fetcher("owner")
    (run,) = fetch_runs(owner)
    assert scheduler.interrupt("job")
    owner.commit_and_fetch([mark_finished(run, AttemptOutcome(ReportAction.RETRY, Outcome.FAILED))], [run], 0)
    assert handle.outcome(0).outcome is Outcome.INTERRUPTED
    assert find_leaked_keys(server.client, keys) == {}
