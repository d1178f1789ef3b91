"""Starts and stops a Scheduler's in-process node and worker."""

import os
import signal
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from redquartz.client import Client, Service
from redquartz.runtime.embedded_redis import PrivateServer
from redquartz_common.errors import SchedulerError
from redquartz_common.model.context import current_context
from redquartz_common.process_info import create_process_id
from redquartz_common.store.migration import migrate_at_start
from redquartz_common.store.server_config import validate_server_config
from redquartz_common.timing import parse_duration

if TYPE_CHECKING:
    from redquartz.runtime.in_process import InProcessRoles

_IDLE_SHUTDOWN_TIMEOUT_S = 0.1

_instances: "weakref.WeakSet[Lifecycle]" = weakref.WeakSet()


def _reset_after_fork() -> None:
    for lifecycle in _instances:
        lifecycle.reset_process_state()


os.register_at_fork(after_in_child=_reset_after_fork)


def convert_to_seconds(value: timedelta | str | float, parameter_name: str) -> float:
    """Convert a duration to seconds. A number is already in seconds."""
    return value if isinstance(value, int | float) else parse_duration(value, parameter_name).total_seconds()


@contextmanager
def _treat_sigterm_as_interrupt() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt, unless the program handles it or this is not the main thread."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Lifecycle(Service):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._is_shutdown = False
        self.reset_process_state()
        _instances.add(self)

    def reset_process_state(self) -> None:
        """Return to the unstarted state. A forked child owns neither its parent's threads nor its server."""
        self._lock = threading.RLock()
        self._instance_id = create_process_id()
        self._roles: InProcessRoles | None = None
        self._start_timer: threading.Timer | None = None
        self._stopped = threading.Event()
        self._fatal_error: SchedulerError | None = None
        self.embedded_server: PrivateServer | None = None

    def start(
        self,
        worker: bool = True,
        *,
        queues: Iterable[str] = ("*",),
        concurrency: int = 10,
        set_name: str | None = None,
    ) -> None:
        """Join the leader election and, with `worker`, run the jobs that this process defines.

        Both run on background threads until `shutdown`, or until the main thread ends: call `wait` to keep a
        script running. Timeouts are cooperative here. The `@scheduled` jobs of this process are applied as
        the set `set_name`. After `standby`, this makes the node a candidate for leader again.
        """
        # Imported here, so that a program that only uses the client does not load the node and the worker.
        from redquartz.runtime.in_process import InProcessRoles
        from redquartz_worker.settings import WorkerSettings, split_queues

        client = self._client
        queue_names = split_queues(queues) if isinstance(queues, str) else tuple(queues)
        settings = WorkerSettings(
            url=client.url, namespace=client.namespace, queues=queue_names, concurrency=concurrency
        )
        with self._lock:
            if self._is_shutdown:
                raise SchedulerError("This scheduler was shut down and cannot start again. Make a new one.")
            self.listener_manager.emit_event("scheduler_starting")
            if self._roles is None:
                migrate_at_start(self._store.session)
                validate_server_config(self._store.session)
                self._roles = InProcessRoles(
                    client, set_name, lambda: self.shutdown(True), self._record_error
                )
            self._roles.node.set_candidate(True)
            if worker:
                self._roles.start_worker(settings)
        self.listener_manager.emit_event("scheduler_started")

    def _record_error(self, error: SchedulerError) -> None:
        self._fatal_error = error
        self._stopped.set()

    def start_delayed(self, delay: timedelta | str | float, worker: bool = True) -> None:
        """Call `start` after `delay`, without blocking. A number is in seconds, as in Quartz."""

        def start() -> None:
            try:
                self.start(worker)
            except SchedulerError as error:
                self._record_error(error)
                raise

        self._start_timer = threading.Timer(convert_to_seconds(delay, "delay"), start)
        self._start_timer.daemon = True
        self._start_timer.start()

    def wait(self, timeout: timedelta | str | float | None = None) -> bool:
        """Block until the scheduler has shut down and its jobs have finished. Return False after `timeout`.

        Ctrl-C and SIGTERM shut it down gracefully, and a second signal abandons the running jobs. Raises the
        error that stopped the node or the worker, if there is one.
        """
        if self._roles is None and self._start_timer is None and not self._is_shutdown:
            raise SchedulerError(
                "wait() would block forever, because the scheduler was not started. Call start()."
            )
        timeout_s = None if timeout is None else convert_to_seconds(timeout, "timeout")
        try:
            with _treat_sigterm_as_interrupt():
                has_stopped = (self._is_shutdown and self._roles is None) or self._stopped.wait(timeout_s)
        except KeyboardInterrupt:
            if self._roles is not None:
                self._roles.stop(timeout_s=None)
            self.shutdown(wait_for_jobs_to_complete=True)
            return True
        if self._fatal_error is not None:
            raise self._fatal_error
        return has_stopped

    def standby(self) -> None:
        """Stop this node from firing until `start`. Another node takes over; the worker continues."""
        if self._roles is not None:
            self._roles.node.set_candidate(False)
            self._roles.node.wait_for_standby()
        self.listener_manager.emit_event("scheduler_in_standby_mode")

    def shutdown(self, wait_for_jobs_to_complete: bool = False) -> None:
        """Release leadership, start no more runs, and close. Running jobs always finish and commit."""
        with self._lock:
            is_first_call, self._is_shutdown = not self._is_shutdown, True
        roles = self._roles
        if is_first_call:
            self.listener_manager.emit_event("scheduler_shutting_down")
            if self._start_timer is not None:
                self._start_timer.cancel()
            if roles is not None:
                roles.stop()
            self._client.stored_code.release_names()
        # A job that shuts down its own scheduler cannot wait for itself.
        should_wait = wait_for_jobs_to_complete and current_context() is None
        if roles is None or roles.join(None if should_wait else _IDLE_SHUTDOWN_TIMEOUT_S):
            self._close()
        elif is_first_call:
            threading.Thread(target=self._close, name="redquartz-shutdown", daemon=True).start()
        if is_first_call:
            self.listener_manager.emit_event("scheduler_shutdown")

    def _close(self) -> None:
        if self._roles is not None:
            self._roles.join()
        self._store.session.close()
        if self.embedded_server is not None:
            self.embedded_server.stop()
        self._stopped.set()

    def is_started(self) -> bool:
        """Return whether `start` was ever called in this process, as in Quartz."""
        return self._roles is not None

    def is_in_standby_mode(self) -> bool:
        return self._roles is None or self._is_shutdown or not self._roles.node.is_candidate

    def is_shutdown(self) -> bool:
        return self._is_shutdown

    def get_scheduler_instance_id(self) -> str:
        """Return this scheduler's id. After `start`, it is the id of its node in `redquartz status`."""
        return self._instance_id if self._roles is None else self._roles.node.id
