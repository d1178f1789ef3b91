"""The lifecycle of a process that runs a node, a worker or both."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from redquartz.declared.declaration import Declaration, read_sources
from redquartz.declared.reconciler import start_set_reconciler
from redquartz.runtime.node_factory import create_node
from redquartz.scheduler import Scheduler
from redquartz.standalone.process_setup import configure_process
from redquartz_common.backoff import ErrorBackoff
from redquartz_common.errors import RedisRefusedError, RedisUnavailableError, SchedulerError
from redquartz_common.store.migration import migrate_at_start
from redquartz_common.store.server_config import validate_server_config
from redquartz_common.store.session import OutdatedFormatError, Session
from redquartz_node.alerts.targets import AlertSettings
from redquartz_node.node import LEASE_S, Node
from redquartz_worker.job_loader import call_setup_function
from redquartz_worker.settings import WorkerSettings
from redquartz_worker.supervisor.child import ProcessChild
from redquartz_worker.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from redquartz.monitoring.probes import Probes

log = logging.getLogger("redquartz")

# With -P, a file in the working directory cannot shadow a module that the child itself imports.
_CHILD_COMMAND = [sys.executable, "-P", "-m", "redquartz.standalone.child_main"]
_THREAD_JOIN_TIMEOUT_S = 0.5
_STACK_DUMP_INTERVAL_S = 0.1
_SIGNAL_POLL_INTERVAL_S = 0.25
_GC_THRESHOLD = 700


class Service:
    """Writes nothing to Redis until the application's code has loaded, so a failed start changes nothing."""

    def __init__(self, url: str, namespace: str, log_format: str = "text", log_level: str = "info") -> None:
        self.node: Node | None = None
        self.supervisor: Supervisor | None = None
        self._declaration: Declaration | None = None
        # Work that must neither run in a signal handler nor block the supervisor's loop.
        self._background_tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._node_exits: SimpleQueue[None] = SimpleQueue()
        self._node_start_permissions: SimpleQueue[bool] = SimpleQueue()
        self._child_command = [*_CHILD_COMMAND, log_format, log_level]
        self._probes: Probes | None = None
        self._cleanup = ExitStack()
        self._is_stopping = False
        self._error: SchedulerError | None = None

        signal.signal(signal.SIGUSR1, lambda *_: self._background_tasks.put(self._dump_child_stacks))
        configure_process(log_format, log_level, url)
        self.scheduler = Scheduler(url, namespace)
        # Unlike the scheduler's session, this one never migrates implicitly.
        self._session = Session(self.scheduler.url, self.scheduler.namespace)
        with suppress(OutdatedFormatError):  # The migration follows once the code has loaded.
            validate_server_config(self._session)

    def listen(self, host: str, port: int, stuck_after_s: float) -> None:
        """Serve the probes and the metrics until `run` returns. Call this before `add_worker`."""
        from redquartz.monitoring.health_server import start_health_server
        from redquartz.monitoring.probes import Probes

        self._probes = Probes(self._session, stuck_after_s)
        self._cleanup.callback(start_health_server(host, port, self._session, self._probes).close)

    def add_node(
        self,
        sources: Sequence[str],
        lease_s: float = LEASE_S,
        set_name: str | None = None,
        setup: str | None = None,
        alert_settings: AlertSettings | None = None,
    ) -> None:
        scheduler = self.scheduler
        if setup is not None:
            call_setup_function(setup, scheduler)
        self.node = create_node(scheduler, lease_s, alert_settings)
        self._declaration = read_sources(sources, set_name)

    def add_worker(self, settings: WorkerSettings) -> None:
        self.supervisor = Supervisor(
            settings,
            partial(ProcessChild, self._child_command),
            collects_metrics=self._probes is not None,
            on_started=partial(self._node_start_permissions.put, True),
        )

    def stop(self) -> None:
        """Drain. A second call interrupts and requeues the unfinished runs at once."""
        if self._is_stopping:
            self._node_exits.put(None)
        else:
            self._is_stopping = True
            self._background_tasks.put(
                lambda: log.info("Stopping. Signal again to stop at once.", extra={"event": "stopping"})
            )
        for role in (self.node, self.supervisor):
            if role is not None:
                role.stop()

    def run(self) -> None:
        """Run until SIGTERM or SIGINT, or raise the error that ended the node or the worker."""
        node, supervisor = self.node, self.supervisor
        with self._cleanup:
            if supervisor is None:
                self._apply_schedules(retries_outages=False)
            # The CLI raises the threshold, at which the errors of an outage would accumulate to megabytes.
            gc.set_threshold(_GC_THRESHOLD)
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: self.stop())
            if self._probes is not None:
                self._probes.attach_roles(node, supervisor)
            self._start_thread("redquartz-background", self._run_background_tasks)
            self._cleanup.callback(self._background_tasks.put, None)
            if node is not None:
                self._start_thread("redquartz-node", partial(self._run_node, node))
                self._cleanup.callback(self._wait_for_node)
            if supervisor is not None:
                if node is not None:
                    self._cleanup.callback(self._node_start_permissions.put, False)
                    self._cleanup.callback(node.stop)
                supervisor.run()
        if self._error is not None:
            raise self._error

    def _apply_schedules(self, *, retries_outages: bool) -> None:
        """Apply the node's declared set, waiting while Redis is full, so that the worker can drain it."""
        node, backoff = self.node, ErrorBackoff(log)
        while node is not None and self._declaration is not None and not node.is_stopping:
            try:
                migrate_at_start(self._session)
                start_set_reconciler(self.scheduler, node, self._declaration)
            except (RedisRefusedError, RedisUnavailableError) as error:
                is_outage = isinstance(error, RedisUnavailableError)
                if not (retries_outages if is_outage else "OOM" in str(error)):
                    raise
                time.sleep(backoff.record_error(error))
            else:
                backoff.reset()
                return

    def _run_node(self, node: Node) -> None:
        try:
            if self.supervisor is not None:
                if self._node_start_permissions.get():
                    self._apply_schedules(retries_outages=True)
                if node.is_stopping:
                    return
            if self._probes is not None:
                self._probes.node_started_at = time.monotonic()
            log.info("Node %s started on %r.", node.id, self.scheduler, extra={"event": "node_started"})
            node.run()
        except SchedulerError as error:
            self._error = error
        finally:
            if not node.is_stopping:
                self._error = self._error or SchedulerError("The node's loop ended unexpectedly.")
                self.stop()
            self._node_exits.put(None)

    def _wait_for_node(self) -> None:
        # Signal handlers run on this thread, and a signal that another thread receives does not wake it.
        while True:
            with suppress(Empty):
                return self._node_exits.get(timeout=_SIGNAL_POLL_INTERVAL_S)

    def _dump_child_stacks(self) -> None:
        for child in tuple(self.supervisor.children if self.supervisor else ()):
            # The signal would kill a child that has not installed its handler yet.
            if child.pid is not None and child.is_ready:
                log.warning("The stacks of %s follow.", child.description, extra={"event": "stacks"})
                with suppress(ProcessLookupError):
                    os.kill(child.pid, signal.SIGUSR1)
                time.sleep(_STACK_DUMP_INTERVAL_S)  # The children share stderr.

    def _run_background_tasks(self) -> None:
        for task in iter(self._background_tasks.get, None):
            task()

    def _start_thread(self, name: str, target: Callable[[], object]) -> None:
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        self._cleanup.callback(thread.join, _THREAD_JOIN_TIMEOUT_S)
