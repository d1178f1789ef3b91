"""The entry point of the read layer."""

from datetime import datetime

from redquartz.client import Client
from redquartz.inspection.health import HealthReader
from redquartz.inspection.jobs import JobReader
from redquartz.inspection.keys import KeyReader
from redquartz.inspection.limits import LimitReader
from redquartz.inspection.run_details import RunFinder
from redquartz.inspection.run_search import RunSearcher
from redquartz.inspection.runs import RunReader
from redquartz.inspection.triggers import TriggerReader
from redquartz.inspection.workflows import WorkflowReader
from redquartz_common.model.status import SchedulerStatus
from redquartz_common.store.search import SearchQueries
from redquartz_common.timing import from_ms


class Inspector:
    """Reads the namespace of `scheduler`. It caches nothing, so it is cheap to create and thread-safe."""

    def __init__(self, scheduler: Client) -> None:
        self._store = scheduler._store
        self.keys = KeyReader(self._store)
        self.triggers = TriggerReader(self._store)
        self.jobs = JobReader(self._store)
        self.health = HealthReader(self._store)
        self.limits = LimitReader(self._store)
        self.workflows = WorkflowReader(scheduler)
        self.runs = RunReader(self._store)
        self.run_searcher = RunSearcher(self._store)
        self.run_finder = RunFinder(self._store)

    def get_time(self) -> datetime:
        """Return the time of the Redis server."""
        return from_ms(self._store.session.get_time_ms())

    def get_status(self) -> SchedulerStatus:
        """Return the leader, processes, queues and counters of the namespace."""
        return self._store.cluster.get_status()

    def check_connection(self) -> None:
        """Raise RedisUnavailableError immediately during an outage, when other reads would retry."""
        SearchQueries(self._store.session).ping()
