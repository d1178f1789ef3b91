"""Sections on the throughput of jobs and triggers."""

from functools import partial

from benchmarks.job_workloads import (
    measure_awaited_schedule_job,
    measure_one_off_drain,
    measure_recurring,
    measure_schedule_jobs,
    measure_serial_stateful_job,
    measure_sleeping_jobs,
)
from benchmarks.report import format_number, format_relative_rates, format_table
from benchmarks.runner import Runner
from tests.support.proxy import Proxy

_RELATIVE_HEADER = ["Recurring jobs", "Runs per second", "Relative to the first row"]


def run_variants_section(runner: Runner) -> str:
    count = runner.scale_count(100_000)
    variants = {
        f"{count:,} empty jobs": {},
        "With varied rules in six time zones": {"varied": True},
        "With a 1 KB data map": {"code_name": "count_call", "payload_bytes": 1000},
        "With a deadline": {"deadline": "10m"},
    }
    rates = runner.measure_rates(
        {name: partial(measure_recurring, count=count, **options) for name, options in variants.items()}
    )
    return format_relative_rates(_RELATIVE_HEADER, rates)


def run_kinds_section(runner: Runner) -> str:
    count, stateful_count = runner.scale_count(100_000), runner.scale_count(10_000)
    arguments_by_name = {
        f"{count:,} synchronous jobs": [count],
        f"{count:,} async jobs": [count, "AsyncEmpty"],
        f"{count:,} function jobs with two arguments": [count, "count_call"],
        f"{stateful_count:,} stateful jobs, each due five times a second": [stateful_count, "Stateful", 5],
    }
    rates = {
        name: runner.measure_median(measure_recurring, *arguments)["rate"]
        for name, arguments in arguments_by_name.items()
    }
    rates["One stateful job, run serially"] = runner.measure_median(measure_serial_stateful_job)["rate"]
    scaling_rates = {
        str(worker_count): runner.measure_median(measure_sleeping_jobs, worker_count)["rate"]
        for worker_count in (1, 2, 4, 8)
    }
    return format_relative_rates(_RELATIVE_HEADER, rates) + format_relative_rates(
        ["Workers, for jobs that sleep 50 ms", "Runs per second", "Relative to one worker"], scaling_rates
    )


def run_sizes_section(runner: Runner) -> str:
    def measure_row(label: str, count: int, fires_per_second: int = 1, url: str | None = None) -> list[str]:
        measurements = [
            runner.measure_median(measure_recurring, count, fires_per_second=fires_per_second, url=url),
            runner.measure_median(measure_one_off_drain, count, url=url),
            runner.measure_median(measure_schedule_jobs, count, url=url),
        ]
        return [f"{count:,}{label}", *(format_number(figures["rate"]) for figures in measurements)]

    small, medium, large = map(runner.scale_count, (10_000, 100_000, 1_000_000))
    size_rows = [measure_row("", small, 10), measure_row("", medium), measure_row("", large)]
    with Proxy(runner.server.port, delay=0.001) as proxy:
        size_rows.append(measure_row(", with 1 ms added to each round trip", medium, url=proxy.url))
    measurements = {
        "Recurring runs with a 30 KB data map": runner.measure_median(
            measure_recurring, runner.scale_count(3000), "count_call", 10, payload_bytes=30_000
        ),
        "Recurring runs with a 1 MB data map": runner.measure_median(
            measure_recurring, runner.scale_count(100), "count_call", 20, payload_bytes=1_000_000
        ),
        "One-off runs that a node fires concurrently": runner.measure_median(
            measure_one_off_drain, medium, prefired=False
        ),
        "`schedule_jobs` with varied cron rules, zones and data maps": runner.measure_median(
            measure_schedule_jobs, medium, varied=True
        ),
        "Awaited `schedule_job` calls": runner.measure_median(measure_awaited_schedule_job),
    }
    return format_table(
        ["Jobs", "Recurring runs per second", "One-off runs per second", "`schedule_jobs`, jobs per second"],
        size_rows,
    ) + format_table(
        ["Workload", "Per second"],
        [[name, format_number(figures["rate"])] for name, figures in measurements.items()],
    )
