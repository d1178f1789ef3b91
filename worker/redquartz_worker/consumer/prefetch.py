"""Sizes each fetch: hundreds of runs while runs are short, otherwise only the free slots."""

import math
from typing import NamedTuple

from redquartz_worker.processes import get_peak_memory_bytes
from redquartz_worker.settings import WorkerSettings

SHORT_RUN_THRESHOLD_S = 0.005
MAX_BATCH_SIZE = 200
_DECAY_TIME_S = 0.02


class FetchRequest(NamedTuple):
    run_count: int
    async_only: bool = False


NO_FETCH = FetchRequest(0)


class PrefetchController:
    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._short_run_count = 0.0
        self._updated_at = 0.0
        self._exceeds_max_memory = False
        self.thread_run_count = 0
        """The number of runs that occupy a thread or wait for one."""
        self.async_run_count = 0
        self.fetched_count = 0

    def record_short_runs(self, count: int, now: float) -> None:
        """Add to the exponentially decaying count of runs that released their slot immediately."""
        decay = math.exp((self._updated_at - now) / _DECAY_TIME_S)
        self._short_run_count, self._updated_at = self._short_run_count * decay + count, now

    def compute_fetch_request(self, has_async_jobs: bool, stuck_thread_run_count: int) -> FetchRequest:
        settings = self._settings
        if self.should_recycle():
            return NO_FETCH
        max_count = MAX_BATCH_SIZE
        if settings.max_runs is not None:
            max_count = min(max_count, settings.max_runs - self.fetched_count)
        if has_async_jobs:
            max_count = min(max_count, settings.async_concurrency - self.async_run_count)
        # Two batches are prefetched, so that one executes while the next is in transit.
        prefetch_count = min(int(2 * self._short_run_count), 2 * MAX_BATCH_SIZE)
        available_slots = (
            settings.concurrency + prefetch_count - self.thread_run_count + stuck_thread_run_count
        )
        if available_slots <= 0 and has_async_jobs and self._short_run_count < 1:
            return FetchRequest(max(max_count, 0), async_only=True)
        return FetchRequest(max(min(available_slots, max_count), 0))

    def check_memory(self) -> None:
        """Measure the process's peak memory for `should_recycle`, once it has fetched a run."""
        max_memory_bytes = self._settings.max_memory_bytes
        if max_memory_bytes is not None and self.fetched_count:
            self._exceeds_max_memory = get_peak_memory_bytes() >= max_memory_bytes

    def should_recycle(self) -> bool:
        """Return whether the process has reached `max_runs` or `max_memory_bytes`."""
        max_runs = self._settings.max_runs
        return self._exceeds_max_memory or (max_runs is not None and self.fetched_count >= max_runs)
