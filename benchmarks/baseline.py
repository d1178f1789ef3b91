"""Sections that involve an earlier release, installed for the interpreter given as --baseline-python."""

import sys
from functools import partial

from benchmarks import job_workloads
from benchmarks.environment import Figures, open_environment
from benchmarks.report import format_number, format_ratio, format_table
from benchmarks.runner import Runner, print_progress


def run_baseline_section(runner: Runner) -> str:
    """Alternate between the two releases, so that a change in the machine's speed affects both."""
    interpreters = [sys.executable, runner.require_baseline_python()]
    workloads = [
        (
            job_workloads.measure_recurring,
            runner.scale_count(100_000),
            {"rate": "Recurring runs per second", "redis_us": "Redis CPU per recurring run, in µs"},
        ),
        (
            job_workloads.measure_one_off_drain,
            runner.scale_count(100_000, quick=40_000),
            {"rate": "One-off runs per second", "redis_us": "Redis CPU per one-off run, in µs"},
        ),
        (
            job_workloads.measure_schedule_jobs,
            runner.scale_count(100_000, quick=30_000),
            {"rate": "`schedule_jobs`, jobs per second"},
        ),
        (
            job_workloads.measure_plan_and_apply,
            runner.scale_count(10_000),
            {"plan_s": "`plan`, in s", "apply_s": "`apply`, in s", "reapply_s": "Unchanged `apply`, in s"},
        ),
        (
            job_workloads.measure_export_and_import,
            runner.scale_count(100_000, quick=20_000),
            {"export_s": "`export`, in s", "import_s": "`import`, in s"},
        ),
    ]
    rows = []
    for workload, count, labels in workloads:
        current, baseline = runner.measure_alternately(
            {
                python: partial(runner.measure_with_interpreter, python, workload, count)
                for python in interpreters
            }
        ).values()
        for name, label in labels.items():
            values = current[name], baseline[name]
            speedup = format_ratio(*(values if name == "rate" else reversed(values)))
            rows.append([label, f"{count:,}", *map(format_number, values), speedup])
    return format_table(["Workload", "Jobs", "This release", "Baseline", "Speedup"], rows)


def run_migration_section(runner: Runner) -> str:
    job_count = runner.scale_count(1_000_000, quick=100_000)
    queued_run_count = job_count // 10
    figures = runner.repeat_measurement(lambda: _measure_migration(runner, job_count, queued_run_count))
    return format_table(
        ["Jobs", "Queued runs", "`redquartz migrate`", "Longest Redis call"],
        [
            [
                f"{job_count:,}",
                f"{queued_run_count:,}",
                f"{figures['seconds']:.1f} s",
                f"{figures['longest_ms']:.1f} ms",
            ]
        ],
    )


def _measure_migration(runner: Runner, job_count: int, queued_run_count: int) -> Figures:
    runner.measure_with_interpreter(
        runner.require_baseline_python(), job_workloads.populate_for_migration, job_count, queued_run_count
    )
    with open_environment(runner.server.url, runner.duration_scale) as environment:
        with environment.record_slow_commands(threshold_us=100):
            seconds = environment.time_command("migrate")
            figures = {"seconds": seconds, "longest_ms": environment.pop_longest_command_ms()}
        status = environment.scheduler.get_metadata()
        counts = status.jobs, sum(queue.waiting for queue in status.queues)
    if counts != (job_count, queued_run_count):
        raise RuntimeError(f"Expected {job_count} jobs and {queued_run_count} queued runs, not {counts}.")
    print_progress("migration", figures)
    return figures
