"""Scheduler and AsyncScheduler, whose methods delegate to the services in `redquartz.api`."""

import functools
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from redquartz.api.enqueueing import Enqueueing
from redquartz.api.lifecycle import Lifecycle
from redquartz.api.limits import Limits
from redquartz.api.pausing import Pausing
from redquartz.api.queries import Queries
from redquartz.api.running import Running
from redquartz.api.scheduling import Scheduling
from redquartz.api.workflows import Workflows
from redquartz.async_calls import MAX_POLL_INTERVAL_S, AsyncRunHandle, run_in_thread
from redquartz.client import Client
from redquartz.run_handle import RunHandle, Timeout, compute_deadline
from redquartz.runtime.embedded_redis import PrivateServer
from redquartz_common.credential_providers import CredentialProvider
from redquartz_common.model.job_detail import JobRef
from redquartz_common.model.listeners import JobFactory, ListenerManager
from redquartz_common.model.runs import RunRecord
from redquartz_common.model.task_call import TaskCall
from redquartz_common.model.workflow import Workflow

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Service = TypeVar("_Service")


def _delegate(
    service_class: type[_Service], method: Callable[Concatenate[_Service, _Parameters], _Result]
) -> Callable[Concatenate["Scheduler", _Parameters], _Result]:
    """Return a Scheduler method that calls `method` on the scheduler's instance of `service_class`."""

    @functools.wraps(method)
    def call(self: "Scheduler", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        return method(self._get_service(service_class), *args, **kwargs)

    return call


class Scheduler(Client):
    """A thread-safe client of one namespace. It connects on first use, and runs nothing until `start`.

    `url` defaults to REDQUARTZ_URL, then to redis://localhost:6379/0. `namespace` defaults to
    REDQUARTZ_NAMESPACE, then to "default". As a context manager, it shuts down on exit and waits for its
    running jobs.
    """

    @classmethod
    def embedded(cls, directory: str | os.PathLike[str] | None = None, namespace: str | None = None) -> Self:
        """Create a scheduler on a private server from PATH, which persists its data only with `directory`.

        The server stops at `shutdown`, or when this process ends in any way.
        """
        server = PrivateServer(None if directory is None else Path(directory).expanduser())
        try:
            scheduler = cls(server.url, namespace)
        except BaseException:
            server.stop()
            raise
        scheduler._get_service(Lifecycle).embedded_server = server
        return scheduler

    @functools.cached_property
    def _async_scheduler(self) -> "AsyncScheduler":
        return AsyncScheduler.from_scheduler(self)

    def as_async(self) -> "AsyncScheduler":
        """Return the AsyncScheduler that shares this scheduler's state."""
        return self._async_scheduler

    @overload
    def enqueue(self, call: TaskCall[_Result]) -> RunHandle[_Result]: ...

    @overload
    def enqueue(self, call: Workflow) -> RunHandle[Any]: ...

    def enqueue(self, call: TaskCall[Any] | Workflow) -> RunHandle[Any]:
        """Send a call from `Task.bind` or start a workflow, and return the handle of its run."""
        if isinstance(call, Workflow):
            return self._get_service(Workflows).start_workflow(call)
        return self._get_service(Enqueueing).enqueue(call)

    def enqueue_many(self, calls: Iterable[TaskCall[_Result]]) -> list[RunHandle[_Result]]:
        """Validate all `calls`, then send them in batches. Return their handles in the same order."""
        return self._get_service(Enqueueing).enqueue_many(calls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown(wait_for_jobs_to_complete=True)

    schedule_job = _delegate(Scheduling, Scheduling.schedule_job)
    schedule_jobs = _delegate(Scheduling, Scheduling.schedule_jobs)
    add_job = _delegate(Scheduling, Scheduling.add_job)
    reschedule_job = _delegate(Scheduling, Scheduling.reschedule_job)
    unschedule_job = _delegate(Scheduling, Scheduling.unschedule_job)
    unschedule_jobs = _delegate(Scheduling, Scheduling.unschedule_jobs)
    delete_job = _delegate(Scheduling, Scheduling.delete_job)
    delete_jobs = _delegate(Scheduling, Scheduling.delete_jobs)
    update_job_data = _delegate(Scheduling, Scheduling.update_job_data)
    add_calendar = _delegate(Scheduling, Scheduling.add_calendar)
    delete_calendar = _delegate(Scheduling, Scheduling.delete_calendar)
    clear = _delegate(Scheduling, Scheduling.clear)

    pause_trigger = _delegate(Pausing, Pausing.pause_trigger)
    resume_trigger = _delegate(Pausing, Pausing.resume_trigger)
    pause_job = _delegate(Pausing, Pausing.pause_job)
    resume_job = _delegate(Pausing, Pausing.resume_job)
    pause_triggers = _delegate(Pausing, Pausing.pause_triggers)
    resume_triggers = _delegate(Pausing, Pausing.resume_triggers)
    pause_jobs = _delegate(Pausing, Pausing.pause_jobs)
    resume_jobs = _delegate(Pausing, Pausing.resume_jobs)
    pause_all = _delegate(Pausing, Pausing.pause_all)
    resume_all = _delegate(Pausing, Pausing.resume_all)
    get_paused_trigger_groups = _delegate(Pausing, Pausing.get_paused_trigger_groups)
    get_paused_job_groups = _delegate(Pausing, Pausing.get_paused_job_groups)
    pause_queue = _delegate(Pausing, Pausing.pause_queue)
    resume_queue = _delegate(Pausing, Pausing.resume_queue)
    set_queue_limit = _delegate(Pausing, Pausing.set_queue_limit)
    reset_trigger_from_error_state = _delegate(Pausing, Pausing.reset_trigger_from_error_state)

    set_limit = _delegate(Limits, Limits.set_limit)
    clear_limit = _delegate(Limits, Limits.clear_limit)
    get_limits = _delegate(Limits, Limits.get_limits)
    get_limit = _delegate(Limits, Limits.get_limit)
    get_limit_keys = _delegate(Limits, Limits.get_limit_keys)
    delete_queue = _delegate(Limits, Limits.delete_queue)

    trigger_job = _delegate(Running, Running.trigger_job)
    get_run_handle = _delegate(Running, Running.get_run_handle)
    backfill = _delegate(Running, Running.backfill)
    interrupt = _delegate(Running, Running.interrupt)
    cancel_run = _delegate(Running, Running.cancel_run)
    retry_dead_run = _delegate(Running, Running.retry_dead_run)
    retry_dead_runs = _delegate(Running, Running.retry_dead_runs)
    delete_dead_run = _delegate(Running, Running.delete_dead_run)
    delete_dead_runs = _delegate(Running, Running.delete_dead_runs)

    get_job_detail = _delegate(Queries, Queries.get_job_detail)
    get_job_details = _delegate(Queries, Queries.get_job_details)
    get_job_keys = _delegate(Queries, Queries.get_job_keys)
    get_trigger_keys = _delegate(Queries, Queries.get_trigger_keys)
    get_job_group_names = _delegate(Queries, Queries.get_job_group_names)
    get_trigger_group_names = _delegate(Queries, Queries.get_trigger_group_names)
    get_trigger = _delegate(Queries, Queries.get_trigger)
    get_triggers_of_job = _delegate(Queries, Queries.get_triggers_of_job)
    get_trigger_state = _delegate(Queries, Queries.get_trigger_state)
    check_exists = _delegate(Queries, Queries.check_exists)
    get_calendar = _delegate(Queries, Queries.get_calendar)
    get_calendar_names = _delegate(Queries, Queries.get_calendar_names)
    get_metadata = _delegate(Queries, Queries.get_metadata)
    get_meta_data = get_metadata
    get_queues = _delegate(Queries, Queries.get_queues)
    get_currently_executing_jobs = _delegate(Queries, Queries.get_currently_executing_jobs)
    get_open_runs = _delegate(Queries, Queries.get_open_runs)
    get_history = _delegate(Queries, Queries.get_history)
    get_fates = _delegate(Queries, Queries.get_fates)
    get_run_logs = _delegate(Queries, Queries.get_run_logs)
    get_results = _delegate(Queries, Queries.get_results)
    get_workflow = _delegate(Workflows, Workflows.get_workflow)
    get_failures = _delegate(Queries, Queries.get_failures)
    get_retention_status = _delegate(Queries, Queries.get_retention_status)
    get_dead_runs = _delegate(Queries, Queries.get_dead_runs)
    follow_results = _delegate(Queries, Queries.follow_results)

    start = _delegate(Lifecycle, Lifecycle.start)
    start_delayed = _delegate(Lifecycle, Lifecycle.start_delayed)
    wait = _delegate(Lifecycle, Lifecycle.wait)
    standby = _delegate(Lifecycle, Lifecycle.standby)
    shutdown = _delegate(Lifecycle, Lifecycle.shutdown)
    is_started = _delegate(Lifecycle, Lifecycle.is_started)
    is_in_standby_mode = _delegate(Lifecycle, Lifecycle.is_in_standby_mode)
    is_shutdown = _delegate(Lifecycle, Lifecycle.is_shutdown)
    get_scheduler_instance_id = _delegate(Lifecycle, Lifecycle.get_scheduler_instance_id)


def _make_async(
    method: Callable[Concatenate[Scheduler, _Parameters], _Result],
) -> Callable[Concatenate["AsyncScheduler", _Parameters], Coroutine[Any, Any, _Result]]:
    """Return an AsyncScheduler method that runs the blocking `method` on a thread."""

    @functools.wraps(method)
    async def call(
        self: "AsyncScheduler", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> _Result:
        return await run_in_thread(method, self.sync, *args, **kwargs)

    return call


def _forward(
    method: Callable[Concatenate[Scheduler, _Parameters], _Result],
) -> Callable[Concatenate["AsyncScheduler", _Parameters], _Result]:
    """Return an AsyncScheduler method that calls `method` directly. `method` must do no I/O."""

    @functools.wraps(method)
    def call(self: "AsyncScheduler", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        return method(self.sync, *args, **kwargs)

    return call


class AsyncScheduler:
    """The Scheduler for asyncio programs. Methods that use Redis or wait are coroutines."""

    def __init__(
        self,
        url: str | None = None,
        namespace: str | None = None,
        *,
        credential_provider: CredentialProvider | str | None = None,
    ) -> None:
        self.sync = Scheduler(url, namespace, credential_provider=credential_provider)
        """The underlying Scheduler, for synchronous code."""

    @classmethod
    def from_scheduler(cls, scheduler: Scheduler) -> Self:
        wrapper = object.__new__(cls)
        wrapper.sync = scheduler
        return wrapper

    @classmethod
    def embedded(cls, directory: str | os.PathLike[str] | None = None, namespace: str | None = None) -> Self:
        """Create a scheduler on a private server. This blocks while the server starts."""
        return cls.from_scheduler(Scheduler.embedded(directory, namespace))

    @property
    def url(self) -> str:
        return self.sync.url

    @property
    def namespace(self) -> str:
        return self.sync.namespace

    @property
    def context(self) -> dict[str, Any]:
        return self.sync.context

    @property
    def listener_manager(self) -> ListenerManager:
        return self.sync.listener_manager

    @property
    def job_factory(self) -> JobFactory | None:
        return self.sync.job_factory

    @job_factory.setter
    def job_factory(self, factory: JobFactory | None) -> None:
        self.sync.job_factory = factory

    def __repr__(self) -> str:
        return f"Async{self.sync!r}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.shutdown(wait_for_jobs_to_complete=True)

    async def wait(self, timeout: Timeout = None) -> bool:
        """Wait for the shutdown, and return False after `timeout`. Signals are not handled."""
        deadline = compute_deadline(timeout)
        while not await run_in_thread(self.sync.wait, min(MAX_POLL_INTERVAL_S, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                return False
        return True

    @overload
    async def enqueue(self, call: TaskCall[_Result]) -> AsyncRunHandle[_Result]: ...

    @overload
    async def enqueue(self, call: Workflow) -> AsyncRunHandle[Any]: ...

    async def enqueue(self, call: TaskCall[Any] | Workflow) -> AsyncRunHandle[Any]:
        """Send a call or start a workflow. Concurrent calls on one event loop share a round trip."""
        if isinstance(call, Workflow):
            return AsyncRunHandle(await run_in_thread(self.sync._get_service(Workflows).start_workflow, call))
        return await self.sync._get_service(Enqueueing).enqueue_async(call)

    async def enqueue_many(self, calls: Iterable[TaskCall[_Result]]) -> list[AsyncRunHandle[_Result]]:
        return list(map(AsyncRunHandle, await run_in_thread(self.sync.enqueue_many, calls)))

    async def trigger_job(self, key: JobRef, data: Mapping[str, Any] | None = None) -> AsyncRunHandle[Any]:
        return AsyncRunHandle(await run_in_thread(self.sync.trigger_job, key, data))

    async def retry_dead_run(self, run_id: str) -> AsyncRunHandle[Any]:
        return AsyncRunHandle(await run_in_thread(self.sync.retry_dead_run, run_id))

    def get_run_handle(self, run_id: str) -> AsyncRunHandle[Any]:
        return AsyncRunHandle(self.sync.get_run_handle(run_id))

    def follow_results(self, after: str | None = None) -> AsyncIterator[RunRecord]:
        """Return an async iterator over the outcomes after this call, or after the position `after`."""
        store, called_at = self.sync._store, time.monotonic()

        async def follow() -> AsyncIterator[RunRecord]:
            position = after or await run_in_thread(store.history.get_position_at, called_at)
            while True:
                for record in await run_in_thread(
                    store.history.read_results_after, position, MAX_POLL_INTERVAL_S
                ):
                    position = record.position
                    yield record

        return follow()

    schedule_job = _make_async(Scheduler.schedule_job)
    schedule_jobs = _make_async(Scheduler.schedule_jobs)
    add_job = _make_async(Scheduler.add_job)
    reschedule_job = _make_async(Scheduler.reschedule_job)
    unschedule_job = _make_async(Scheduler.unschedule_job)
    unschedule_jobs = _make_async(Scheduler.unschedule_jobs)
    delete_job = _make_async(Scheduler.delete_job)
    delete_jobs = _make_async(Scheduler.delete_jobs)
    update_job_data = _make_async(Scheduler.update_job_data)
    add_calendar = _make_async(Scheduler.add_calendar)
    delete_calendar = _make_async(Scheduler.delete_calendar)
    clear = _make_async(Scheduler.clear)
    pause_trigger = _make_async(Scheduler.pause_trigger)
    resume_trigger = _make_async(Scheduler.resume_trigger)
    pause_job = _make_async(Scheduler.pause_job)
    resume_job = _make_async(Scheduler.resume_job)
    pause_triggers = _make_async(Scheduler.pause_triggers)
    resume_triggers = _make_async(Scheduler.resume_triggers)
    pause_jobs = _make_async(Scheduler.pause_jobs)
    resume_jobs = _make_async(Scheduler.resume_jobs)
    pause_all = _make_async(Scheduler.pause_all)
    resume_all = _make_async(Scheduler.resume_all)
    get_paused_trigger_groups = _make_async(Scheduler.get_paused_trigger_groups)
    get_paused_job_groups = _make_async(Scheduler.get_paused_job_groups)
    pause_queue = _make_async(Scheduler.pause_queue)
    resume_queue = _make_async(Scheduler.resume_queue)
    set_queue_limit = _make_async(Scheduler.set_queue_limit)
    reset_trigger_from_error_state = _make_async(Scheduler.reset_trigger_from_error_state)

    set_limit = _make_async(Scheduler.set_limit)
    clear_limit = _make_async(Scheduler.clear_limit)
    get_limits = _make_async(Scheduler.get_limits)
    get_limit = _make_async(Scheduler.get_limit)
    get_limit_keys = _make_async(Scheduler.get_limit_keys)
    delete_queue = _make_async(Scheduler.delete_queue)
    backfill = _make_async(Scheduler.backfill)
    interrupt = _make_async(Scheduler.interrupt)
    cancel_run = _make_async(Scheduler.cancel_run)
    get_job_detail = _make_async(Scheduler.get_job_detail)
    get_job_details = _make_async(Scheduler.get_job_details)
    get_job_keys = _make_async(Scheduler.get_job_keys)
    get_trigger_keys = _make_async(Scheduler.get_trigger_keys)
    get_job_group_names = _make_async(Scheduler.get_job_group_names)
    get_trigger_group_names = _make_async(Scheduler.get_trigger_group_names)
    get_trigger = _make_async(Scheduler.get_trigger)
    get_triggers_of_job = _make_async(Scheduler.get_triggers_of_job)
    get_trigger_state = _make_async(Scheduler.get_trigger_state)
    check_exists = _make_async(Scheduler.check_exists)
    get_calendar = _make_async(Scheduler.get_calendar)
    get_calendar_names = _make_async(Scheduler.get_calendar_names)
    get_metadata = _make_async(Scheduler.get_metadata)
    get_meta_data = get_metadata
    get_queues = _make_async(Scheduler.get_queues)
    get_currently_executing_jobs = _make_async(Scheduler.get_currently_executing_jobs)
    get_open_runs = _make_async(Scheduler.get_open_runs)
    get_history = _make_async(Scheduler.get_history)
    get_fates = _make_async(Scheduler.get_fates)
    get_run_logs = _make_async(Scheduler.get_run_logs)
    get_results = _make_async(Scheduler.get_results)
    retry_dead_runs = _make_async(Scheduler.retry_dead_runs)
    delete_dead_run = _make_async(Scheduler.delete_dead_run)
    delete_dead_runs = _make_async(Scheduler.delete_dead_runs)
    get_workflow = _make_async(Scheduler.get_workflow)
    get_failures = _make_async(Scheduler.get_failures)
    get_retention_status = _make_async(Scheduler.get_retention_status)
    get_dead_runs = _make_async(Scheduler.get_dead_runs)
    start = _make_async(Scheduler.start)
    start_delayed = _make_async(Scheduler.start_delayed)
    standby = _make_async(Scheduler.standby)
    shutdown = _make_async(Scheduler.shutdown)

    is_started = _forward(Scheduler.is_started)
    is_in_standby_mode = _forward(Scheduler.is_in_standby_mode)
    is_shutdown = _forward(Scheduler.is_shutdown)
    get_scheduler_name = _forward(Scheduler.get_scheduler_name)
    get_scheduler_instance_id = _forward(Scheduler.get_scheduler_instance_id)
    get_listener_manager = _forward(Scheduler.get_listener_manager)
    set_job_factory = _forward(Scheduler.set_job_factory)
    add_middleware = _forward(Scheduler.add_middleware)
    get_context = _forward(Scheduler.get_context)
