"""Migration from format 1.

format_1_runs.json is a namespace of release 0.1.0 whose node and workers were killed during five runs: one
with the job lock, one with a stop request, one isolated after two crashes, one that requests no recovery,
and a one-off.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import redis

from redquartz import (
    CronTrigger,
    DeclaredSet,
    FormatError,
    JobDetail,
    ResultsTrimmedError,
    Scheduler,
    job_name,
)
from redquartz_common.store.migration import open_runs
from redquartz_common.store.migration.runner import apply_next_step
from redquartz_common.store.schema.keys import Keys
from redquartz_common.store.session import Session
from tests.store.snapshots import dump_snapshot, restore_snapshot
from tests.support.jobs import Work
from tests.support.leaks import find_leaked_keys
from tests.support.processes import ProcessGroup
from tests.support.scheduling import wait_for_states
from tests.support.servers import HOST, RedisServer
from tests.support.waiting import wait_until

KEYS = Keys("default")
FINISHED_RUN_ID = "MANUAL.7786b2bea1503998@1799333036169"
# Runs that were blocked, paused or without a class are queued until a worker evaluates them again.
EXPECTED_OPEN_RUNS = {
    ("running", "running"): 1,
    ("running", "queued"): 2,
    ("unrecoverable", "running"): 1,
    ("one-off", "running"): 1,
    ("follow-up", "queued"): 1,
    ("retrying", "retry"): 1,
    ("unknown", "queued"): 1,
    ("queued", "queued"): 70,
    ("fired", "queued"): 1,
    ("backfill", "queued"): 2,
    ("suspect", "running"): 1,
    ("cancelled", "running"): 1,
}


@job_name("tests.support.jobs:AddedLater")
class AddedLater(Work):
    pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A separate server, because the snapshot uses the default namespace."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def client(server):
    with redis.Redis(HOST, server.port, protocol=2) as client:
        load_snapshot(client)
        yield client


@pytest.fixture
def scheduler(server, client, journal):
    with Scheduler(server.url) as scheduler:
        yield scheduler


@pytest.fixture
def process_group(server, client, tmp_path, journal):
    with ProcessGroup(server.url, "default", tmp_path) as process_group:
        yield process_group


def set_lease_expiry(client, key, expiry_ms):
    client.zadd(key, dict.fromkeys(client.zrange(key, 0, -1), expiry_ms))


def load_snapshot(client):
    client.flushall()
    restore_snapshot(client, "format_1_runs.json")
    for key in (KEYS.nodes, KEYS.workers):
        set_lease_expiry(client, key, 1)


def count_open_runs(scheduler):
    return Counter((run.job_key.name, str(run.state)) for run in scheduler.get_open_runs(limit=100_000))


def apply_steps(url, max_count=None):
    """Apply migration steps in a new session, and return how many were applied."""
    session, count = Session(url, "default"), 0
    while count != max_count and apply_next_step(session) is not None:
        count += 1
    session.close()
    return count


def read_visible_state(scheduler):
    open_runs = sorted((run.run_id, run.state, run.attempt) for run in scheduler.get_open_runs(limit=1000))
    return open_runs, scheduler.get_dead_runs(), scheduler.get_results(), scheduler.get_job_details()


def test_records_and_declared_set_are_preserved(scheduler):
    assert count_open_runs(scheduler) == EXPECTED_OPEN_RUNS
    assert [record.job_key.name for record in scheduler.get_results()] == [
        "retrying",
        "parent",
        "dead",
        "finished",
    ]
    assert scheduler._store.handles.wait_for_result(FINISHED_RUN_ID, 1).result.record.result == "kept"
    assert "attempt 1 fails" in scheduler.get_history("dead")[0].traceback
    assert "attempt 1 fails" in scheduler.get_history("old-failure")[0].traceback
    assert sum(record.count or 1 for record in scheduler.get_history("compacted")) == 150
    with pytest.raises(ResultsTrimmedError):
        next(scheduler.follow_results("1-0"))
    trigger = CronTrigger("@daily", start=datetime(2100, 1, 1, tzinfo=UTC))
    assert not DeclaredSet("app", [(JobDetail(Work, "declared"), trigger)]).plan(scheduler)


def test_unfinished_runs_complete_once(scheduler, server, journal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gate").touch()
    scheduler.start()
    wait_for_states(scheduler, "follow-up", "paused")
    scheduler.resume_job("follow-up")
    wait_until(lambda: not find_leaked_keys(server.client, KEYS), 60)

    assert Counter(event.job for event in journal.read_events()) == {
        **dict.fromkeys(["one-off", "finished", "follow-up", "retrying", "unknown", "fired"], 1),
        "running": 3,
        "queued": 70,
        "backfill": 2,
    }
    stateful_starts = journal.read_events(job="running")
    assert [(event.count, event.recovering) for event in stateful_starts] == [
        (1, True),
        (2, False),
        (3, False),
    ]
    assert [event.scheduled_ms for event in stateful_starts] == sorted(
        event.scheduled_ms for event in stateful_starts
    )
    assert journal.read_events(job="retrying")[0].attempt == 2
    results = [(record.job_key.name, record.result) for record in scheduler.get_results(limit=1000)]
    assert sorted(result for job, result in results if job == "queued") == list(range(70))
    assert ("one-off", "from trigger") in results
    assert scheduler.get_job_detail("one-off") is scheduler.get_job_detail("fired") is None
    dead_runs = {record.job_key.name: record.outcome for record in scheduler.get_dead_runs()}
    assert dead_runs == {"dead": "failed", "unrecoverable": "lost", "suspect": "lost"}
    assert scheduler.get_history("cancelled")[0].reason == "cancelled"


def test_no_key_of_format_1_is_left(scheduler, server):
    scheduler.get_metadata()
    known_names = tuple(vars(KEYS).values())
    prefixes = tuple(name for name in known_names if name.endswith(":") and name != KEYS.root)
    unknown_keys = [
        key for key in server.client.scan_iter() if key not in known_names and not key.startswith(prefixes)
    ]
    # An idempotency record of format 1 expires within minutes.
    assert [key for key in unknown_keys if not key.startswith(KEYS.root + "receipt:")] == []


def test_dead_run_is_retried_with_its_own_data(scheduler):
    (dead_run,) = scheduler.get_dead_runs()
    scheduler.update_job_data("dead", {"failures": 0})
    scheduler.start()
    assert scheduler.retry_dead_run(dead_run.run_id).outcome(30).reason == "RuntimeError: attempt 1 fails"


def test_migration_resumes_after_any_step(server, client, scheduler):
    step_count = apply_steps(server.url)
    assert step_count > 12
    expected_state = read_visible_state(scheduler)
    for interrupted_count in range(1, step_count):
        load_snapshot(client)
        assert apply_steps(server.url, interrupted_count) == interrupted_count
        assert read_visible_state(scheduler) == expected_state, interrupted_count


def test_concurrent_migrations_apply_each_step_once(server, client, scheduler):
    expected_state = read_visible_state(scheduler)
    expected_retention = client.hgetall(KEYS.retention)
    for _ in range(5):
        load_snapshot(client)
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(apply_steps, [server.url] * 4))
        assert read_visible_state(scheduler) == expected_state
        assert client.hgetall(KEYS.retention) == expected_retention


def test_stream_that_another_process_replaces_between_two_reads(server, client, scheduler, monkeypatch):
    expected_state, read_any_format = read_visible_state(scheduler), open_runs.read_any_format
    load_snapshot(client)

    def read_after_other_migration(session, commands):
        if commands[0][:2] == ("XINFO", "GROUPS") and "suspects:" in commands[0][2]:
            monkeypatch.undo()
            apply_steps(server.url)
        return read_any_format(session, commands)

    monkeypatch.setattr(open_runs, "read_any_format", read_after_other_migration)
    apply_steps(server.url)
    assert open_runs.read_any_format is read_any_format
    assert read_visible_state(scheduler) == expected_state


def test_killed_migrate_command_resumes(client, process_group):
    stream_key = KEYS.queue + "other"
    _, fields = client.xrange(stream_key, count=1)[0]
    with client.pipeline(transaction=False) as pipeline:
        for index in range(20_000):
            pipeline.xadd(stream_key, fields | {b"trigger": b"MANUAL.%016x" % index})
        pipeline.execute()
    expected_triggers = [fields[b"trigger"] for _, fields in client.xrange(stream_key)]

    process = process_group.start("migrate")
    wait_until(lambda: client.xlen(stream_key) < 19_000, 60)
    process.kill()
    assert client.hget(KEYS.meta, "format") == b"1.5"
    assert process_group.run("migrate").returncode == 0
    assert [fields[b"trigger"] for _, fields in client.xrange(stream_key)] == expected_triggers


@pytest.mark.parametrize("lease_key", [KEYS.nodes, KEYS.workers])
def test_client_does_not_migrate_while_old_process_is_alive(client, scheduler, process_group, lease_key):
    set_lease_expiry(client, lease_key, 2**50)
    snapshot = dump_snapshot(client)
    with pytest.raises(FormatError, match="redquartz migrate"):
        scheduler.get_job_keys()
    with pytest.raises(FormatError):
        scheduler.trigger_job("finished")
    assert dump_snapshot(client) == snapshot

    process_group.start_node()
    assert scheduler.check_exists(JobDetail(Work, "finished").key)


def test_newer_format_is_rejected(client, scheduler):
    client.hset(KEYS.meta, "format", 3)
    snapshot = dump_snapshot(client)
    with pytest.raises(FormatError, match="Upgrade"):
        scheduler.get_job_keys()
    assert dump_snapshot(client) == snapshot
