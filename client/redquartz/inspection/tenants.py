"""Reads the backlog of each tenant, which is a value of a fairness key."""

from redquartz.client import Client
from redquartz_common.store.tenants import TenantBacklogs, read_tenant_backlogs


def list_tenant_backlogs(scheduler: Client, limit: int) -> TenantBacklogs:
    """Return the `limit` largest backlogs, with a bounded amount of reading."""
    return read_tenant_backlogs(scheduler._store.session, limit)
