"""Lists the stored tasks."""

from collections.abc import Iterator

from redquartz.client import Client
from redquartz_common.store.paging import scan_prefix


def scan_task_keys(scheduler: Client) -> Iterator[str]:
    """Iterate, in order, over the keys of the jobs that were stored by enqueuing a task."""
    session = scheduler._store.session
    return scan_prefix(session, session.keys.task_index, "")
