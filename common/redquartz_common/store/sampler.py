"""Takes the samples of the dashboard's plots."""

import statistics
import time
from contextlib import suppress
from datetime import timedelta
from itertools import islice

from redquartz_common.errors import RedisRefusedError
from redquartz_common.model.runs import RunFilter
from redquartz_common.model.status import SchedulerStatus
from redquartz_common.store.cluster import ClusterReader
from redquartz_common.store.history import HistoryReader
from redquartz_common.store.schema.run_record import RunId
from redquartz_common.store.session import Session
from redquartz_common.store.time_series import SAMPLE_INTERVAL, SAMPLING_LOCK_TTL, Sample, TimeSeriesStore
from redquartz_common.timing import to_ms

MAX_RUNS_PER_SAMPLE = 100


def compute_overdue_time(status: SchedulerStatus) -> timedelta:
    """Return how long the oldest due trigger, or waiting run of an active queue, has been waiting."""
    due_times = [status.next_due, *(queue.oldest_waiting for queue in status.queues if not queue.paused)]
    return status.now - min([status.now, *filter(None, due_times)])


def _has_suffix(run_id: str) -> bool:
    parsed_id = RunId.parse(run_id)
    return parsed_id is not None and parsed_id.suffix is not None


class MetricsSampler:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._next_attempt_time = 0.0

    def record_sample_if_due(self) -> None:
        """Record a sample, unless this or another process has done so within SAMPLE_INTERVAL."""
        if time.monotonic() < self._next_attempt_time:
            return
        series = TimeSeriesStore(self._session)
        self._next_attempt_time = time.monotonic() + SAMPLING_LOCK_TTL.total_seconds()
        with suppress(RedisRefusedError):  # A full Redis leaves a gap in the plots.
            if series.acquire_sampling_lock():
                series.add_sample(self.take_sample())

    def take_sample(self) -> Sample:
        status = ClusterReader(self._session).get_status()
        lateness_s = self._measure_lateness(status)
        return Sample(
            time_ms=to_ms(status.now),
            outcomes_total=status.outcomes_total,
            failures_total=status.failures_total,
            backlog=sum(queue.waiting for queue in status.queues),
            median_lateness_s=statistics.median(lateness_s) if lateness_s else None,
            max_lateness_s=max([compute_overdue_time(status).total_seconds(), *lateness_s]),
        )

    def _measure_lateness(self, status: SchedulerStatus) -> list[float]:
        records = HistoryReader(self._session).scan_results(RunFilter(since=status.now - SAMPLE_INTERVAL))
        return [
            max(0.0, (record.fire_time - record.scheduled_time).total_seconds())
            for record in islice(records, MAX_RUNS_PER_SAMPLE)
            # Retries and backfills, whose run ids have a suffix, start late on purpose.
            if record.fire_time and record.attempt == 1 and not _has_suffix(record.run_id)
        ]
