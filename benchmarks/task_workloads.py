"""Workloads of tasks, limits and workflows."""

import asyncio
import time
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from benchmarks.environment import Environment, Figures, compute_percentile, iterate_batches
from benchmarks.peers import measure
from benchmarks.tasks import count_run, record_start, sleep_briefly
from redquartz import Limit, Workflow

TASK_MODULE = "benchmarks.tasks"
_TENANT_COUNT = 100


def enqueue_calls(environment: Environment, calls: Iterable[Any]) -> None:
    for batch in iterate_batches(calls, 10_000):
        environment.scheduler.enqueue_many(batch)


def measure_enqueue(environment: Environment) -> Figures:
    task = count_run.using(scheduler=environment.scheduler)
    return measure.measure_call_rate(task.enqueue, 2 * environment.duration_scale)


def measure_aenqueue(environment: Environment, concurrency: int = 1) -> Figures:
    task = count_run.using(scheduler=environment.scheduler)
    return asyncio.run(
        measure.measure_awaited_call_rate(task.aenqueue, 2 * environment.duration_scale, concurrency)
    )


def measure_enqueue_many(environment: Environment) -> Figures:
    """Measure batches, including the construction of their calls, as for the peers."""
    return measure.measure_call_rate(
        lambda _: environment.scheduler.enqueue_many([count_run.bind(n) for n in range(measure.BATCH_SIZE)]),
        2 * environment.duration_scale,
        items_per_call=measure.BATCH_SIZE,
    )


def measure_task_drain(environment: Environment, count: int, task: Any = count_run) -> Figures:
    """Measure one worker process on a backlog of `count` calls."""
    enqueue_calls(environment, (task.bind(index % _TENANT_COUNT) for index in range(count)))
    environment.start_worker(module=TASK_MODULE, wait=False)
    return environment.measure_drain_rate(count)


def measure_delayed_calls(environment: Environment, count: int) -> Figures:
    """Measure the memory of `count` delayed calls, and the delay of one-second triggers while they wait."""
    initial_bytes, task = environment.get_redis_bytes(), count_run.using(delay="1h")
    enqueue_calls(environment, (task.bind(index) for index in range(count)))
    bytes_per_call = (environment.get_redis_bytes() - initial_bytes) / max(count, 1)
    environment.start_worker(TASK_MODULE)
    environment.start_node()
    environment.store_canaries()
    environment.wait_for_samples(50 * environment.duration_scale)
    delays = [sample.delay_ms for sample in environment.counters.read_samples()]
    return {
        "bytes": bytes_per_call,
        "p50_ms": compute_percentile(delays, 50),
        "p99_ms": compute_percentile(delays, 99),
    }


def measure_second_tenant_delay(environment: Environment, backlog: int) -> Figures:
    """Measure from enqueue to start for one tenant, while another tenant's 5 ms calls occupy every slot."""
    busy_task = sleep_briefly.using(fairness_key="tenant")
    enqueue_calls(environment, (busy_task.bind(1) for _ in range(backlog)))
    environment.start_worker(module=TASK_MODULE)
    environment.wait_for_runs(min(1000, backlog // 10))
    probe_task = record_start.using(fairness_key="tenant", scheduler=environment.scheduler)
    for _ in range(20):
        probe_task.enqueue(2, time.time()).result(60)
    delays = [sample.delay_ms for sample in environment.counters.read_samples()]
    return {
        "p50_ms": compute_percentile(delays, 50),
        "max_ms": max(delays),
        "remaining_backlog": backlog - environment.counters.get_run_count(),
    }


def measure_rate_limit(environment: Environment, starts_per_second: int) -> Figures:
    task = count_run.using(limits=[Limit("api", rate=f"{starts_per_second}/s")])
    enqueue_calls(environment, (task.bind(index) for index in range(10 * starts_per_second)))
    environment.start_worker(module=TASK_MODULE)
    return environment.measure_sustained_rate(3, warm_up_s=0.5)


def measure_drain_beside_keys(
    environment: Environment, count: int, key_count: int, calls_per_key: int
) -> Figures:
    """Measure unlimited calls in a queue where a rate limit holds back all but the first call of each key."""
    limited_task = count_run.using(limits=[Limit("hourly", rate="1/1h", key="tenant")])
    enqueue_calls(
        environment, (limited_task.bind(index // calls_per_key) for index in range(calls_per_key * key_count))
    )
    environment.start_worker(module=TASK_MODULE)
    environment.wait_for_runs(key_count)
    environment.scheduler.pause_queue("default")
    enqueue_calls(environment, (count_run.bind(index % _TENANT_COUNT) for index in range(count)))
    environment.scheduler.resume_queue("default")
    return environment.measure_drain_rate(count, previous_run_count=key_count)


def measure_independent_calls(environment: Environment, count: int) -> Figures:
    """Measure from the construction of the first call to the run of the last, with one worker process."""
    environment.start_worker(module=TASK_MODULE)
    start_time = time.monotonic()
    enqueue_calls(environment, (count_run.bind(index) for index in range(count)))
    environment.wait_for_runs(count)
    return {"rate": count / (time.monotonic() - start_time)}


def measure_fan_out(environment: Environment, step_count: int) -> Figures:
    """Measure from the construction of a workflow to its result. Its last step depends on all the others."""
    environment.start_worker(module=TASK_MODULE)
    start_time = time.monotonic()
    workflow = Workflow()
    steps = [workflow.add(count_run.bind(index)) for index in range(step_count - 1)]
    workflow.add(count_run.bind(-1), after=steps)
    environment.scheduler.enqueue(workflow).result(300)
    elapsed_s = time.monotonic() - start_time
    if (run_count := environment.counters.get_run_count()) != step_count:
        raise RuntimeError(f"{run_count} of {step_count} steps ran.")
    return {"rate": step_count / elapsed_s}


def measure_step_latency(environment: Environment, step_count: int) -> Figures:
    """Measure the time between consecutive steps of a chain. Each step only records the time."""
    environment.start_worker(module=TASK_MODULE)
    workflow, previous_steps = Workflow(), []
    for index in range(step_count):
        previous_steps = [workflow.add(record_start.bind(index, 0.0), after=previous_steps)]
    environment.scheduler.enqueue(workflow).result(300)
    samples = environment.counters.read_samples()
    gaps = [(later.start_time - earlier.start_time) * 1000 for earlier, later in pairwise(samples)]
    return {"p50_ms": compute_percentile(gaps, 50), "p99_ms": compute_percentile(gaps, 99)}
