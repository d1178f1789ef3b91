"""Sections on delayed calls, limits and workflows."""

from functools import partial

from benchmarks import task_workloads as workloads
from benchmarks import tasks
from benchmarks.comparison import measure_peer
from benchmarks.report import format_number, format_ratio, format_relative_rates, format_table
from benchmarks.runner import Runner


def run_delayed_section(runner: Runner) -> str:
    rows = []
    for count in (0, runner.scale_count(1_000_000, quick=200_000)):
        figures = runner.measure_median(workloads.measure_delayed_calls, count)
        memory = f"{figures['bytes']:.0f} B" if count else ""
        rows.append([f"{count:,}", memory, f"{figures['p50_ms']:.1f} / {figures['p99_ms']:.1f} ms"])
    return format_table(
        ["Delayed calls", "Memory per call, with one integer argument", "Delay of 1 s triggers, p50 / p99"],
        rows,
    )


def run_limits_section(runner: Runner) -> str:
    count, key_count = runner.scale_count(100_000, quick=40_000), runner.scale_count(100_000, quick=20_000)
    tasks_by_name = {
        "No limit": tasks.count_run,
        "A concurrency limit per tenant, 100 tenants": tasks.count_limited_run,
        "A fairness key, 100 tenants": tasks.count_fair_run,
    }
    rates = runner.measure_rates(
        {
            name: partial(workloads.measure_task_drain, count=count, task=task)
            for name, task in tasks_by_name.items()
        }
    )
    drain_beside_keys = partial(workloads.measure_drain_beside_keys, count=count, key_count=key_count)
    rates_beside_keys = runner.measure_rates(
        {
            f"{key_count:,} keys that each started a run": partial(drain_beside_keys, calls_per_key=1),
            "The same keys, each with another run waiting": partial(drain_beside_keys, calls_per_key=2),
        }
    )

    figures = runner.measure_median(
        workloads.measure_second_tenant_delay, runner.scale_count(1_000_000, quick=200_000)
    )
    rows = [
        [
            f"Start delay behind {figures['remaining_backlog']:,.0f} runs of another tenant, p50 / max",
            f"{figures['p50_ms']:.1f} / {figures['max_ms']:.1f} ms",
        ]
    ]
    for starts_per_second in (100, 1000):
        rate = runner.measure_median(workloads.measure_rate_limit, starts_per_second)["rate"]
        rows.append([f"Utilization of a limit of {starts_per_second:,}/s", f"{rate / starts_per_second:.1%}"])
    rate_headers = "Runs per second", "Relative to the first row"
    return (
        format_relative_rates(["Calls drained by one worker process", *rate_headers], rates)
        + format_relative_rates(
            ["Unlimited calls, beside a rate limit with", *rate_headers], rates_beside_keys
        )
        + format_table(["Workload", "Result"], rows)
    )


def run_workflows_section(runner: Runner) -> str:
    step_count = runner.scale_count(100_000)
    chord_size = runner.scale_count(5000)
    rates = runner.measure_rates(
        {
            f"Fan-out and fan-in of {step_count:,} steps": partial(
                workloads.measure_fan_out, step_count=step_count
            ),
            f"{step_count:,} independent task calls": partial(
                workloads.measure_independent_calls, count=step_count
            ),
        }
    )
    workflow_rate, _ = rates.values()
    chord_figures = runner.repeat_measurement(lambda: measure_peer(runner, "celery", "chord").figures)
    rates[f"A Celery chord of {chord_size:,} tasks"] = chord_figures["rate"]
    latency = runner.measure_median(workloads.measure_step_latency, runner.scale_count(500))
    rows = [[name, format_number(rate), format_ratio(workflow_rate, rate)] for name, rate in rates.items()]
    return format_table(
        ["From construction to completion", "Per second", "Workflow rate / this rate"], rows
    ) + (
        f"From one step's end to the next step's start: {latency['p50_ms']:.2f} ms at p50, "
        f"and {latency['p99_ms']:.2f} ms at p99.\n"
    )
