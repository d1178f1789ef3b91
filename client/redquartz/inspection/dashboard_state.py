"""Gives the dashboard access to its own keys in Redis."""

from redquartz.client import Client
from redquartz_common.store.dashboard_state import SharedDashboardState


def get_shared_state(scheduler: Client) -> SharedDashboardState:
    return SharedDashboardState(scheduler._store.session)
