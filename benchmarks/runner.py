"""Runs workloads on the benchmark's own server, and aggregates repeated measurements."""

import json
import statistics
import subprocess
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.environment import Environment, Figures, open_environment
from tests.support.processes import ROOT, build_environment
from tests.support.servers import RedisServer

Workload = Callable[..., Figures]


class SectionSkippedError(Exception):
    """A section lacks an option or a program that it requires."""


@dataclass
class Runner:
    server: RedisServer
    options: Namespace

    @property
    def duration_scale(self) -> float:
        return min(1.0, max(self.options.scale, 0.2))

    def scale_count(self, count: int, quick: int | None = None) -> int:
        """Return the size to use for `count`, applying --scale, and using `quick` under --quick."""
        return max(2, round((quick if quick and self.options.quick else count) * self.options.scale))

    @contextmanager
    def open_environment(self, url: str | None = None) -> Iterator[Environment]:
        """Flush the server and yield an environment. `url` is an alternative route to the same server."""
        self.server.client.flushall()
        with open_environment(url or self.server.url, self.duration_scale) as environment:
            yield environment

    def measure_once(
        self, workload: Workload, *arguments: Any, url: str | None = None, **keywords: Any
    ) -> Figures:
        name = f"{workload.__name__} {arguments} {keywords or ''}"
        return self._measure_named(
            name, lambda environment: workload(environment, *arguments, **keywords), url
        )

    def measure_median(self, workload: Workload, *arguments: Any, **keywords: Any) -> Figures:
        return self.repeat_measurement(lambda: self.measure_once(workload, *arguments, **keywords))

    def repeat_measurement(self, measure: Callable[[], Figures]) -> Figures:
        return compute_medians([measure() for _ in range(self.options.runs)])

    def measure_alternately(self, measurements: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
        """Return the medians of measurements that take turns, so that a change in speed affects them all."""
        figures: dict[str, list[Figures]] = {name: [] for name in measurements}
        for index in range(self.options.runs):
            # The order alternates too, because the machine's speed can vary with the period of one round.
            for name in reversed(figures) if index % 2 else figures:
                figures[name].append(measurements[name]())
        return {name: compute_medians(values) for name, values in figures.items()}

    def measure_rates(self, workloads: Mapping[str, Workload]) -> dict[str, float]:
        """Measure `workloads` alternately, each in a new environment, and return their rates."""
        measurements = {name: partial(self._measure_named, name, each) for name, each in workloads.items()}
        return {name: figures["rate"] for name, figures in self.measure_alternately(measurements).items()}

    def _measure_named(self, name: str, workload: Workload, url: str | None = None) -> Figures:
        with self.open_environment(url) as environment:
            figures = workload(environment)
        print_progress(name, figures)
        return figures

    def require_baseline_python(self) -> str:
        if not self.options.baseline_python:
            raise SectionSkippedError("it requires --baseline-python")
        return str(self.options.baseline_python)

    def measure_with_interpreter(self, python: str, workload: Workload, *arguments: Any) -> Figures:
        """Flush the server, and run `workload` with the release that is installed for `python`."""
        self.server.client.flushall()
        request = [workload.__module__, workload.__name__, self.server.url, self.duration_scale, arguments]
        figures = run_json_command([python, "-m", "benchmarks.subprocess_main", json.dumps(request)])
        print_progress(f"{workload.__name__} {arguments} with {python}", figures)
        return figures


def run_json_command(command: Sequence[str], **variables: str) -> Any:
    result = subprocess.run(
        command, cwd=ROOT, env=build_environment(**variables), capture_output=True, text=True
    )
    if result.returncode:
        raise RuntimeError(f"{command} exited with code {result.returncode}:\n{result.stderr[-3000:]}")
    return json.loads(result.stdout)


def print_progress(label: str, figures: Figures) -> None:
    print(f"  {label}:", ", ".join(f"{name}={value:,.2f}" for name, value in figures.items()), flush=True)


def compute_medians(measurements: Sequence[Figures]) -> Figures:
    return {name: statistics.median(figures[name] for figures in measurements) for name in measurements[0]}
