import random
from datetime import timedelta

import pytest

from redquartz import CronTrigger, Outcome, ResultsTrimmedError, SimpleTrigger
from redquartz_common.store.compaction import compact_lines
from redquartz_common.store.maintenance import Maintenance
from redquartz_common.store.retention import EvictionStatus, compute_retention_limit, evict_records
from redquartz_common.store.schema.history_entry import HistoryLine
from redquartz_common.timing import from_ms
from tests.store.support import START, make_job, report_failure, report_success

MEGABYTE = 1 << 20


def set_limit(driver, max_bytes):
    while not Maintenance(driver.session).run_requested(max_bytes):
        continue


def count_retained_bytes(driver):
    return sum(driver.get_retention_status().used_bytes.values())


@pytest.mark.parametrize(
    ("max_memory", "other_data", "expected"),
    [(0, 9, 256), (4096, 0, 256), (64, 4, 16), (64, 48, 8), (64, 70, 1)],
)
def test_limit_shrinks_as_redis_fills(max_memory, other_data, expected):
    info = {"maxmemory": max_memory * MEGABYTE, "used_memory": (other_data + 3) * MEGABYTE}
    assert compute_retention_limit(info, 3 * MEGABYTE) == expected * MEGABYTE


def test_large_results_stay_within_the_limit_and_evict_no_dead_run(driver, worker):
    set_limit(driver, 2 * MEGABYTE)
    driver.enqueue_call(make_job("charge"))
    worker.drain(report_failure)
    results = driver.follow_results()
    handles = [driver.enqueue_call(make_job()) for _ in range(100)]
    worker.drain(lambda run: report_success(run, "x" * 65536))
    assert count_retained_bytes(driver) < 2 * MEGABYTE
    assert handles[-1].done() and not handles[0].done()
    assert len(driver.get_dead_runs()) == len(driver.get_failures()) == 1
    assert driver.get_retention_status().results_complete_since is not None
    with pytest.raises(ResultsTrimmedError):
        next(results)


def test_dead_runs_are_dropped_from_the_job_with_most(driver, worker, caplog):
    set_limit(driver, MEGABYTE)
    driver.enqueue_call(make_job("charge"), {"order": 7})
    for _ in range(40):
        driver.enqueue_call(make_job("convert"), {"document": "x" * 50_000})
    worker.drain(report_failure)
    set_limit(driver, MEGABYTE)
    kept_count = len(driver.get_dead_runs(job="convert"))
    assert len(driver.get_dead_runs(job="charge")) == 1 and 10 < kept_count < 21
    assert driver.get_retention_status().dropped_dead_run_count == 40 - kept_count
    assert "dead run(s) of DEFAULT.convert" in caplog.text


def test_histories_shrink_and_clear_frees_everything(driver, worker, server):
    driver.schedule_jobs(
        (make_job(f"job{index}"), SimpleTrigger(start=START, interval="1s")) for index in range(50)
    )
    for _ in range(15):
        driver.fire(1)
        worker.drain(count=50)
    driver.enqueue_call(make_job())
    worker.drain(report_failure)
    history_bytes = driver.get_retention_status().used_bytes["history"]
    set_limit(driver, 60_000)
    assert driver.get_retention_status().used_bytes["history"] < history_bytes
    assert count_retained_bytes(driver) <= 60_000 and len(driver.get_dead_runs()) == 1
    assert driver._store.history.get_last_success_time("DEFAULT.job7") == driver.now
    driver.clear()
    assert count_retained_bytes(driver) == 0 and server.client.keys(driver.keys.history + "*") == []


def test_compacted_history_covers_only_times_that_ran(driver, worker):
    driver.schedule_job(make_job("other"), CronTrigger("0 * * * *"))
    days = [START - timedelta(days=count) for count in range(21)]
    assert (
        driver.backfill("other#1", days[20], days[19]) + driver.backfill("other#1", days[9], days[1]) == 218
    )
    worker.drain(count=10)
    Maintenance(driver.session).run_requested()
    assert len(driver.get_history("other")) < 70
    assert (
        driver.get_fates("other", days[14])
        == driver.get_fates("other", days[20] + timedelta(minutes=30))
        == []
    )
    assert [record.outcome for record in driver.get_fates("other", days[19])] == [Outcome.SUCCEEDED]


@pytest.mark.parametrize("seed", range(20))
def test_compaction_preserves_the_outcome_of_every_time(seed):
    generator = random.Random(seed)
    outcomes = {
        time: generator.choice([b"succeeded"] * 8 + [b"failed"])
        for time in range(60)
        if generator.random() < 0.8
    }
    times = sorted(outcomes, key=lambda time: time + 3 * generator.random())
    lines = []
    for time in times:
        lines.append(HistoryLine(outcomes[time], b"%d" % (time * 1000), b"DEFAULT.job#1").pack())
        if generator.random() < 0.2:
            lines = compact_lines(lines, 80, 0).lines
    records = [HistoryLine.parse(line).to_record("DEFAULT.job") for line in compact_lines(lines, 80, 0).lines]
    assert len(records) < len(times)
    for half_seconds in range(120):
        expected = [outcomes[half_seconds // 2].decode()] if half_seconds / 2 in outcomes else []
        assert [
            record.outcome for record in records if record.covers(from_ms(half_seconds * 500))
        ] == expected


def test_compaction_drops_successes_before_failures():
    lines = [
        HistoryLine(b"failed" if index == 0 else b"succeeded", b"0", b"MANUAL.%d" % index).pack()
        for index in range(9)
    ]
    assert compact_lines(lines, 3, 0).lines == [lines[0], *lines[-2:]]


def test_dead_runs_do_not_exceed_the_limit_while_histories_wait_to_be_shrunk(driver, worker):
    driver.schedule_jobs((make_job(f"job{index}"), SimpleTrigger(start=START)) for index in range(1000))
    while driver.fire() or worker.drain():
        continue
    for _ in range(40):
        driver.enqueue_call(make_job("convert"), {"document": "x" * 50_000})
    worker.drain(report_failure)
    assert driver.get_retention_status().used_bytes["history"] > MEGABYTE // 8
    statuses = [
        evict_records(driver.session, max_bytes=MEGABYTE, can_shrink_history=True).status for _ in range(9)
    ]
    assert statuses[-1] is EvictionStatus.SHRINK_HISTORY
    assert MEGABYTE // 2 < driver.get_retention_status().used_bytes["dead"] < MEGABYTE


def test_histories_are_not_shrunk_until_the_total_exceeds_the_limit(driver, worker):
    driver.schedule_jobs(
        (make_job(f"job{index}"), SimpleTrigger(start=START, interval="1s")) for index in range(200)
    )
    for _ in range(10):
        while driver.fire() or worker.drain(count=100):
            continue
        driver.advance(1)
    evict_records(driver.session, max_bytes=1, can_shrink_history=False)
    total_bytes = count_retained_bytes(driver)
    assert evict_records(driver.session, max_bytes=total_bytes).status is EvictionStatus.DONE
    assert evict_records(driver.session, max_bytes=total_bytes - 1).status is EvictionStatus.SHRINK_HISTORY
