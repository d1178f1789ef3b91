"""Reads the samples of throughput, lateness and backlog."""

from datetime import datetime

from redquartz.client import Client
from redquartz_common.store.sampler import compute_overdue_time
from redquartz_common.store.time_series import PERIODS, SAMPLE_INTERVAL, Sample, TimeSeriesStore

__all__ = ["PERIODS", "SAMPLE_INTERVAL", "Sample", "compute_overdue_time", "read_samples"]


def read_samples(scheduler: Client, period_name: str, since: datetime) -> list[Sample]:
    """Return the samples from `since` on, oldest first, at the resolution of the period `period_name`."""
    return TimeSeriesStore(scheduler._store.session).read_samples(period_name, since)
