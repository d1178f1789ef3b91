"""Runs a node and a worker on threads of the user's own process."""

import concurrent.futures.thread  # noqa: F401 - its exit hook must be registered before this module's
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redquartz.client import Client
from redquartz.declared.declaration import read_sources
from redquartz.declared.reconciler import start_set_reconciler
from redquartz.runtime.node_factory import create_node
from redquartz_common.errors import SchedulerError
from redquartz_common.safe_logging import protect_loggers
from redquartz_worker.in_process import create_in_process_supervisor
from redquartz_worker.settings import WorkerSettings
from redquartz_worker.supervisor.supervisor import Supervisor

log = logging.getLogger("redquartz")

_IMMEDIATE_EXIT_S = 1.0


def _call_if_alive(reference: "weakref.WeakMethod[Callable[[], None]]") -> None:
    """Call an exit hook. The reference is weak, so that a stopped scheduler can be garbage collected."""
    if (method := reference()) is not None:
        method()


class InProcessRoles:
    """The node thread and the optional worker thread of one started Scheduler.

    They do not keep the process alive. When the main thread ends, they are stopped gracefully.
    """

    def __init__(
        self,
        client: Client,
        set_name: str | None,
        on_exit: Callable[[], None],
        on_error: Callable[[SchedulerError], None],
    ) -> None:
        protect_loggers()
        self._client = client
        self._on_exit = on_exit
        self._on_error = on_error
        self._pid = os.getpid()
        self._started_at = time.monotonic()
        self._is_stopping = False
        self._supervisor: Supervisor | None = None
        self.node = create_node(client)
        start_set_reconciler(client, self.node, read_sources(None, set_name))
        self._node_thread = self._start_thread("redquartz-node", self.node.run)
        self._worker_thread: threading.Thread | None = None
        # `atexit` is too late: Python shuts down its thread pools first, which would break asyncio.to_thread
        # and name lookups in running jobs. These hooks run in reverse order, so this one precedes that.
        with suppress(RuntimeError):  # The interpreter is already shutting down.
            threading._register_atexit(_call_if_alive, weakref.WeakMethod(self._stop_at_exit))  # type: ignore[attr-defined]

    def _start_thread(self, name: str, target: Callable[[], object]) -> threading.Thread:
        def run() -> None:
            try:
                target()
            except SchedulerError as error:
                log.critical("%s has stopped. %s", name, error)
                self._on_error(error)

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    def start_worker(self, settings: WorkerSettings) -> None:
        """Start the worker, unless it was started before."""
        if self._supervisor is None:
            client: Any = self._client
            self._supervisor = create_in_process_supervisor(settings, client)
            self._worker_thread = self._start_thread("redquartz-worker", self._supervisor.run)

    def stop(self, timeout_s: float | None = math.inf) -> None:
        """Start no more runs, and interrupt running ones after `timeout_s` (None: the worker's default)."""
        if not self._is_stopping:
            self._is_stopping = True
            self.node.stop()
            if self._supervisor is not None:
                self._supervisor.stop(timeout_s=timeout_s)
            self._node_thread.join()

    def join(self, timeout_s: float | None = None) -> bool:
        """Wait for the threads to end after `stop`, and return whether they have."""
        thread = self._worker_thread or self._node_thread
        thread.join(timeout_s)
        return not thread.is_alive()

    def _stop_at_exit(self) -> None:
        if os.getpid() != self._pid:  # A forked child inherits the hook, but not the threads.
            return
        if not self._is_stopping and time.monotonic() - self._started_at < _IMMEDIATE_EXIT_S:
            log.warning(
                "The program ended right after Scheduler.start(), so the scheduler stops. "
                "Call scheduler.wait() to keep it running."
            )
        self.stop(timeout_s=None)
        self._on_exit()
