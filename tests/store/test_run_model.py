"""Seeded mixes of every operation on runs, checked against a model of the open and finished runs."""

import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest

from redquartz import (
    InvalidValueError,
    JobDetail,
    Limit,
    Misfire,
    NotFoundError,
    Overlap,
    SchedulerError,
    SimpleTrigger,
    Workflow,
    task,
)
from redquartz_common.model.runs import Origin, Outcome, RunState
from redquartz_common.store import fast_paths, retention, workers
from redquartz_common.store.reports import ReportAction, SuccessReport
from redquartz_common.store.schema.constants import DEFAULT_RETENTION_BYTES, LIST_SEPARATOR
from redquartz_common.store.schema.history_entry import RETRYING_NOTE, SUFFIX_NOTE
from redquartz_common.store.schema.job_record import get_job_options, get_job_template
from redquartz_common.store.schema.permits import Blocker, BlockerType, resolve_routing
from redquartz_common.store.schema.run_record import RunId
from redquartz_common.timing import to_ms
from tests.store.invariants import StoredState, check_invariants
from tests.store.support import (
    CLASS_NAME,
    LEASE_MS,
    ScriptDriver,
    export_namespace,
    get_data,
    make_report,
    prune_job,
    report_failure,
    report_success,
    report_workflow,
    wait_for_next_millisecond,
)
from tests.support.leaks import find_leaked_keys

SEED_COUNT, OPERATION_COUNT = 4, 150
MAX_LIMIT_CONCURRENCY = 2
LIMITS = [Limit("tenant", concurrency=1, key="tenant"), Limit("rate", concurrency=2, rate="1/s")]
QUEUES = ["default", "other"]
RARE_CLASS_NAME = "app:rare"

# Replaces the keys that start with ARGV[2] by copies of those that start with ARGV[1], if that is given.
COPY_KEYS = """
for _, key in ipairs(redis.call('KEYS', ARGV[2] .. '*')) do redis.call('DEL', key) end
for _, key in ipairs(ARGV[1] ~= '' and redis.call('KEYS', ARGV[1] .. '*') or {}) do
  redis.call('COPY', key, ARGV[2] .. string.sub(key, #ARGV[1] + 1))
end
"""


@task(name="plain_task")
def run_plain_task(tenant): ...


@task(name="limited_task", limits=LIMITS, fairness_key="tenant", queue="other")
def run_limited_task(tenant): ...


@task(name="exclusive_task", overlap=Overlap.WAIT, requests_recovery=False)
def run_exclusive_task(tenant): ...


TASKS = [run_plain_task, run_limited_task, run_exclusive_task]
CLASS_NAMES = [CLASS_NAME, *(f"{__name__}:{function.__name__}" for function in TASKS)]
JOB_NAMES = ["a", "b", "c"]
ALL_NAMES = [*JOB_NAMES, "plain_task", "limited_task", "exclusive_task"]


class RunModel:
    def __init__(self, server, namespace, seed):
        self.server, self.client, self.namespace = server, server.client, namespace
        self.random = random.Random(seed)
        self.choose = self.random.choice
        self.open_ids, self.finished_ids, self.succeeded_steps = set(), set(), set()
        self.last_result_id = "0-0"
        self.connect()

    def connect(self):
        self.driver = ScriptDriver(self.server.url, self.namespace)
        self.session, self.keys = self.driver.session, self.driver.keys
        self.runs_by_worker = {self.add_worker(name): [] for name in ("first", "second")}

    def add_worker(self, name):
        return self.driver.add_worker(name, classes=CLASS_NAMES + [RARE_CLASS_NAME] * (name == "first"))

    def has_chance(self, probability):
        return self.random.random() < probability

    # Clients

    def store_job(self):
        choose, name = self.choose, self.choose(JOB_NAMES)
        job = JobDetail(
            choose([CLASS_NAME, CLASS_NAME, RARE_CLASS_NAME]),
            name,
            durable=self.has_chance(0.4),
            overlap=choose(list(Overlap)),
            queue=choose(QUEUES),
            requests_recovery=self.has_chance(0.7),
            limits=choose([[], [], LIMITS[:1], LIMITS]),
            on_failure=choose([[], ["c"]]) if name != "c" else [],
        )
        trigger = SimpleTrigger(
            name=name + choose("xy"),
            interval=choose([None, "3s", "20s"]),
            priority=choose([5, 5, 9]),
            misfire=choose(list(Misfire)),
            misfire_threshold="5s",
        )
        self.driver.schedule_job(job, trigger, replace=True)

    def generate_call(self, tasks=TASKS, **options):
        variants = [{}, {}, {}, {"priority": 1}, {"priority": 9}, {"queue": "other"}]
        variant = self.choose(variants if "debounce" in options else [*variants, {"delay": "4s"}])
        return self.choose(tasks).using(**variant, **options).bind(self.choose("xy"))

    def generate_workflow(self):
        """Its steps need no lock or unique key, which an ancestor could hold."""
        workflow, steps = Workflow(), []
        for _ in range(self.choose([0, 1, 2, 4])):
            dependencies = [step for step in steps if self.has_chance(0.5)]
            call = self.generate_call(TASKS[:2])
            steps.append(workflow.add(call, after=dependencies, always=self.has_chance(0.2)))
        return workflow

    def enqueue_call(self):
        options = self.choose([{}, {}, {"unique_key": "key"}, {"unique_key": "key", "debounce": "2s"}])
        self.accept(self.driver.enqueue(self.generate_call(**options)))

    def start_workflow(self):
        self.accept(self.driver.enqueue(self.generate_workflow()))

    def trigger_job(self):
        self.accept(self.driver.trigger_job(self.choose(JOB_NAMES), {"tenant": self.choose("xy")}))

    def accept(self, handle):
        assert handle.run_id not in self.finished_ids
        self.open_ids.add(handle.run_id)

    def choose_trigger(self):
        return self.choose(JOB_NAMES) + self.choose("xy")

    def backfill(self):
        self.driver.backfill(self.choose_trigger(), self.driver.now - timedelta(seconds=7), self.driver.now)

    def fire(self):
        self.driver.fire(self.choose([0, 1, 3, 30]))

    def pause(self):
        if self.has_chance(0.7):
            self.driver.pause_job(self.choose(ALL_NAMES))
        else:
            self.driver.pause_queue(self.choose(QUEUES))

    def resume(self):
        self.driver.resume_queue(self.choose(QUEUES))
        self.driver.resume_job(self.choose(ALL_NAMES))

    def delete_definition(self):
        driver, name = self.driver, self.choose(ALL_NAMES)
        self.choose(
            [
                lambda: driver.delete_job(name),
                lambda: prune_job(driver, name),
                lambda: driver.unschedule_job(self.choose_trigger()),
            ]
        )()

    def configure(self):
        self.driver.set_queue_limit(self.choose(QUEUES), self.choose([None, 2]))
        self.driver.set_limit("tenant", concurrency=self.choose([1, MAX_LIMIT_CONCURRENCY]))
        with suppress(SchedulerError):
            self.driver.delete_queue(self.choose(QUEUES))

    def cancel_run(self):
        if runs := self.driver.get_open_runs():
            assert self.driver.cancel_run(self.choose(runs).run_id)

    def retry_or_delete_dead_run(self):
        if dead_runs := self.driver.get_dead_runs():
            run_id = self.choose(dead_runs).run_id
            if self.has_chance(0.8):
                self.accept(self.driver.retry_dead_run(run_id))
            else:
                assert self.driver.delete_dead_run(run_id)

    def evict(self, max_bytes=4000):
        while (
            retention.evict_records(self.session, max_bytes=max_bytes, can_shrink_history=False).status
            != "done"
        ):
            continue
        retention.evict_records(self.session, max_bytes=DEFAULT_RETENTION_BYTES)

    def clear(self):
        self.driver.clear()
        self.open_ids &= {run.run_id for run in self.driver.get_open_runs()}

    def restore_into_empty_namespace(self):
        content, now = export_namespace(self.driver), self.driver.now
        self.driver.shutdown()
        self.client.eval(COPY_KEYS, 0, "", self.keys.root)
        self.connect()
        self.driver.advance((now - self.driver.now).total_seconds())
        content.write(self.driver, False, lambda count: None)

    # Workers

    def generate_report(self, run):
        stored, job = run.parse(), get_job_template(get_job_options(run.job_record))
        if run.all_fields is not None and stored.limits is None and (job.limits or job.fairness_key):
            return make_report(run, ReportAction.ROUTE, **resolve_routing(job, get_data(run))._asdict())
        success = report_success(run, self.choose([None, 1]))
        follow_up = {"outcome": Outcome.SUCCEEDED, "follow_up_jobs": ["DEFAULT.b", "DEFAULT.c"]}
        return self.choose(
            [
                *[lambda: success] * 6,
                *[lambda: report_failure(run, unschedules_trigger=self.has_chance(0.1))] * 2,
                *[lambda: report_workflow(self.driver, run, self.generate_workflow())] * 2,
                lambda: make_report(run, **follow_up),
                lambda: report_failure(run, action=ReportAction.RETRY, delay_ms=self.choose([0, 5000])),
                lambda: make_report(run, ReportAction.POSTPONE, delay_ms=2000, paused_limit="tenant"),
                lambda: make_report(run, ReportAction.REQUEUE),
            ]
        )()

    def describe_state(self):
        """Describe the store without the entry ids and positions, which depend on real time."""
        state, keys = StoredState(self.driver, self.client), self.keys
        results = self.client.xrange(keys.results, "(" + self.last_result_id)
        return (
            sorted((run.summary.run_id, run.summary.state, run.summary.queue) for run in state.runs),
            sorted((fields["trigger"], fields["scheduled"], fields["outcome"]) for _, fields in results),
            {permit: len(holders) for permit, holders in state.get_sets(keys.permit).items()},
            state.get_counters(keys.run_counts),
            [sorted(self.client.hkeys(key)) for key in (keys.jobs, keys.triggers, keys.handles)],
        )

    def run_on_both_paths(self, request):
        """Run `request` with the general paths and, from the same state, with the fast paths."""
        backup_prefix, observations = "backup:" + self.keys.root, []
        self.client.eval(COPY_KEYS, 0, self.keys.root, backup_prefix)
        for is_enabled in (False, True):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(fast_paths, "is_enabled", is_enabled)
                self.client.eval(COPY_KEYS, 0, backup_prefix, self.keys.root)
                runs = request()
            deliveries = [(run.parse().run_id, run.data or b"", run.stored_map, run.permits) for run in runs]
            observations.append((deliveries, self.describe_state()))
        self.client.eval(COPY_KEYS, 0, "", backup_prefix)
        assert observations[0] == observations[1]
        return runs

    def run_timers(self, worker, reports=()):
        worker.commit(*reports)
        while worker.reply.next_timer_ms is not None and worker.reply.next_timer_ms <= to_ms(self.driver.now):
            worker.commit()
        return []

    def fetch(self):
        worker, count = self.choose(list(self.runs_by_worker)), self.choose([1, 3, 10])
        self.run_timers(worker)
        wait_for_next_millisecond()

        def request():
            worker.sequence_number = sequence_number
            return worker.fetch(count)

        sequence_number = worker.sequence_number
        for run in self.run_on_both_paths(request):
            self.runs_by_worker[worker].append(run)
            stored = run.parse()
            assert (
                stored.origin is not Origin.STEP
                or stored.trigger.rpartition(".")[0] not in self.succeeded_steps
            )

    def pop_runs(self):
        worker, runs = self.choose(list(self.runs_by_worker.items()))
        finished_runs = [run for run in runs if self.has_chance(0.7)]
        runs[:] = [run for run in runs if run not in finished_runs]
        return worker, finished_runs

    def commit(self):
        worker, runs = self.pop_runs()
        reports_by_run = [(run, self.generate_report(run)) for run in runs]
        # A script commits the fast path's reports first.
        reports_by_run.sort(key=lambda pair: type(pair[1]) is not SuccessReport)

        def request():
            worker.sequence_number = sequence_number
            reports = [
                report_success(run, (report.result and 1) or None)
                if type(report) is SuccessReport
                else report
                for run, report in reports_by_run
            ]
            return self.run_timers(worker, reports)

        sequence_number = worker.sequence_number
        self.run_on_both_paths(request)

    def commit_while_redis_is_full(self):
        worker, runs = self.pop_runs()
        reports = list(map(self.generate_report, runs))
        self.client.config_set("maxmemory", 1)
        try:
            self.runs_by_worker[worker] += worker.commit_and_fetch(reports, 3)
        finally:
            self.client.config_set("maxmemory", 0)

    def lose_reply(self):
        worker, runs = self.pop_runs()
        reports = list(map(self.generate_report, runs))
        worker.commit_and_fetch(reports, 3)
        in_flight_refs = [run.entry_ref for run in (*runs, *self.runs_by_worker[worker])]
        self.runs_by_worker[worker] += worker.commit_and_fetch(reports, 3, in_flight_refs=in_flight_refs)

    def crash(self):
        worker = self.choose(list(self.runs_by_worker))
        for run in self.runs_by_worker.pop(worker):
            if self.has_chance(0.7):
                worker.mark_started(run)
        worker.crash()
        self.runs_by_worker[self.add_worker(worker.name)] = []

    # Checks

    def read_outcomes(self):
        for entry_id, fields in self.client.xrange(self.keys.results, "(" + self.last_result_id):
            self.last_result_id, notes = entry_id, fields["timing"].encode().split()
            if RETRYING_NOTE in notes or fields.get("until"):
                continue
            suffix = next(
                (note.removeprefix(SUFFIX_NOTE).decode() for note in notes if note.startswith(SUFFIX_NOTE)),
                None,
            )
            run_id = RunId(fields["trigger"], int(fields["scheduled"]), suffix)
            assert str(run_id) not in self.finished_ids, "a run has two outcomes"
            self.finished_ids.add(str(run_id))
            if run_id.origin is Origin.STEP and fields["outcome"] == Outcome.SUCCEEDED:
                self.succeeded_steps.add(run_id.trigger.rpartition(".")[0])

    def check(self):
        self.read_outcomes()
        state = StoredState(self.driver, self.client)
        check_invariants(state)
        open_ids = {run.summary.run_id for run in state.runs}
        assert not open_ids & self.finished_ids, "a finished run is open"
        assert not self.open_ids - open_ids - self.finished_ids, "a run has no outcome and is not open"
        self.open_ids = open_ids
        owned_runs = [(worker.name, run) for worker, runs in self.runs_by_worker.items() for run in runs]
        assert sorted((name, run.entry_ref) for name, run in owned_runs) == sorted(
            (run.summary.worker, run.summary.address) for run in state.list_runs(RunState.RUNNING)
        )
        permits = [
            permit
            for _, run in owned_runs
            if run.permits
            for permit in run.permits.decode().split(LIST_SEPARATOR)
        ]
        for permit, count in Counter(permits).items():
            assert count <= (MAX_LIMIT_CONCURRENCY if Blocker.parse(permit).type == BlockerType.LIMIT else 1)

    def apply_random_operation(self):
        weights = {
            self.fetch: 16, self.commit: 16, self.enqueue_call: 14, self.fire: 8, self.store_job: 7,
            self.trigger_job: 5, self.retry_or_delete_dead_run: 5, self.resume: 5, self.start_workflow: 3,
            self.cancel_run: 3, self.pause: 3, self.delete_definition: 3, self.lose_reply: 3, self.crash: 3,
            self.commit_while_redis_is_full: 2, self.configure: 2, self.backfill: 2, self.evict: 1,
            self.restore_into_empty_namespace: 1, self.clear: 0.5,
        }  # fmt: skip
        (operation,) = self.random.choices(list(weights), list(weights.values()))
        print(operation.__name__)  # pytest shows the sequence that failed.
        self.driver.advance(0.001)
        wait_for_next_millisecond()
        with suppress(NotFoundError, *[InvalidValueError] * (operation == self.backfill)):
            operation()

    def finish_all_runs(self):
        """Resume what is stored, and let every run succeed. Nothing else may be needed to end them."""
        driver, (worker, _) = self.driver, sorted(self.runs_by_worker, key=lambda worker: worker.name)
        driver.unschedule_jobs(driver.get_trigger_keys())
        driver.resume_all()
        for queue in QUEUES:
            driver.resume_queue(queue)
        for owner, runs in self.runs_by_worker.items():
            owner.commit(*(make_report(run, ReportAction.REQUEUE) for run in runs))
            runs.clear()
        for _ in range(200):
            driver.advance(10)
            worker.drain(count=10)
            if not driver.get_open_runs(limit=1):
                break
        workers.renew_leases(
            self.session, [], lease_ms=LEASE_MS, interval_ms=1000, selection=worker.selection
        )


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_every_run_gets_one_outcome_and_nothing_leaks(server, namespace, seed):
    model = RunModel(server, namespace, seed)
    try:
        for _ in range(OPERATION_COUNT):
            model.apply_random_operation()
            model.check()
        model.finish_all_runs()
        model.check()
        assert model.driver.get_open_runs() == []
        assert find_leaked_keys(server.client, model.keys) == {}

        model.driver.clear()
        keys = model.keys
        assert server.client.keys(keys.history + "*") == []
        assert not server.client.exists(keys.handles, keys.workflows, keys.last, keys.limit_running_counts)
        assert sum(model.driver.get_retention_status().used_bytes.values()) == 0
        # A staged workflow that was never opened expires.
        assert all(server.client.ttl(key) > 0 for key in server.client.keys(keys.workflow + "*"))
    finally:
        model.driver.shutdown()
