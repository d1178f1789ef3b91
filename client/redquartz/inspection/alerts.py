"""Reads the alerts that the leader has raised."""

from typing import NamedTuple

from redquartz.client import Client
from redquartz_common.store.alerts import ActiveAlert, Alert, AlertStore

__all__ = ["ActiveAlerts", "Alert", "list_alerts", "read_active_alerts"]


class ActiveAlerts(NamedTuple):
    jobs: list[ActiveAlert]
    queues: list[str]
    """The queues that have waiting runs and no worker."""
    total_count: int


def list_alerts(scheduler: Client, limit: int, before: str | None = None) -> list[Alert]:
    """Return up to `limit` alerts that are older than the id `before`, newest first."""
    return AlertStore(scheduler._store.session).list_alerts(limit, before)


def read_active_alerts(scheduler: Client, limit: int) -> ActiveAlerts:
    """Return about `limit` of the jobs and at most `limit` of the queues that are in an alert state."""
    store = AlertStore(scheduler._store.session)
    _, jobs = store.scan_active_alerts(count=limit)
    queues = sorted(store.list_queues_without_worker())
    jobs.sort(key=lambda alert: -alert.since_ms)
    return ActiveAlerts(jobs[:limit], queues[:limit], store.count_active_alerts() + len(queues))
