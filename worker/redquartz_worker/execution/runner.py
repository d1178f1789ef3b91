"""Executes one attempt, synchronous or async, with its listeners, middleware and refires."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from time import monotonic
from typing import Any, Protocol

from redquartz_common.errors import ArgumentMismatchError, JobExecutionException
from redquartz_common.model.context import CURRENT_CONTEXT, JobExecutionContext, RunServices
from redquartz_common.model.listeners import JobFactory, ListenerManager, notify_listeners
from redquartz_common.model.runs import Outcome
from redquartz_common.model.workflow import Workflow
from redquartz_worker.attempt import REQUEUE, SUCCESS, AttemptOutcome
from redquartz_worker.execution import outcomes
from redquartz_worker.execution.async_resources import AsyncResources
from redquartz_worker.execution.run import Run
from redquartz_worker.job_handlers import create_job_instance

log = logging.getLogger("redquartz.worker")

MAX_REFIRES = 10

_VETOED = AttemptOutcome(outcome=Outcome.VETOED)


class ExecutionHooks(Protocol):
    """The hooks that the application configures on its Scheduler."""

    @property
    def listener_manager(self) -> ListenerManager: ...

    @property
    def job_factory(self) -> JobFactory | None: ...


class ExecutionEnvironment(RunServices[Run], Protocol):
    """The services that a Runner needs from a worker process or from `redquartz.testing`."""

    def can_start_immediately(self, run: Run) -> bool:
        """Return whether the run may start without `confirm_start`."""

    def confirm_start(self, run: Run) -> bool:
        """Return whether the run may start, after recording the start in Redis. It may block."""

    def record_start(self, run: Run) -> None:
        """Set `run.started_at` and `run.fire_time_ms`, and start the timeout."""


def _bind_current_task(run: Run) -> None:
    """Make an interrupt of `run` cancel the current task."""
    run.async_task = asyncio.current_task()
    if run.stop_reason is not None:
        run.interrupt_observed = True
        raise asyncio.CancelledError


def _unbind_task(run: Run) -> None:
    task, run.async_task = run.async_task, None
    # A job that suppresses the CancelledError has still observed it.
    if task is not None and task.cancelling():
        run.interrupt_observed = True


class Runner:
    """Sets `run.outcome`, whatever the job or a hook raises."""

    def __init__(self, environment: ExecutionEnvironment, hooks: ExecutionHooks) -> None:
        self._environment = environment
        self._hooks = hooks
        self._listeners = hooks.listener_manager
        self.async_resources = AsyncResources()

    def execute_run(self, run: Run) -> None:
        environment = self._environment
        if not (environment.can_start_immediately(run) or environment.confirm_start(run)):
            run.outcome = REQUEUE
            return
        environment.record_start(run)
        CURRENT_CONTEXT.set(context := JobExecutionContext(run, environment))
        while True:
            error = None
            try:
                if self._listeners.middleware:
                    with ExitStack() as stack:
                        for middleware in self._listeners.middleware:
                            stack.enter_context(middleware.wrap_run(context))
                        self._call_sync_job(run, context)
                else:
                    self._call_sync_job(run, context)
            except BaseException as raised:
                error = raised
            if self._end_execution(run, context, error):
                return

    async def execute_async_run(self, run: Run) -> None:
        environment = self._environment
        if not (
            environment.can_start_immediately(run) or await asyncio.to_thread(environment.confirm_start, run)
        ):
            run.outcome = REQUEUE
            return
        environment.record_start(run)
        CURRENT_CONTEXT.set(context := JobExecutionContext(run, environment))
        while True:
            error = None
            try:
                _bind_current_task(run)
                if self._listeners.middleware:
                    async with AsyncExitStack() as stack:
                        for middleware in self._listeners.middleware:
                            await stack.enter_async_context(middleware.wrap_async_run(context))
                        await self._call_async_job(run, context)
                else:
                    await self._call_async_job(run, context)
            except BaseException as raised:
                error = raised
            _unbind_task(run)
            if run.stop_reason is not None:
                await self.async_resources.release(context)
            if self._end_execution(run, context, error):
                return

    def notify_termination(self, run: Run) -> None:
        """Tell the middleware that the process of `run` was killed at its timeout."""
        context = JobExecutionContext(run, self._environment)
        error = TimeoutError(f"The run {run.run_id} of {run.job_key} {run.outcome.reason}.")
        for middleware in self._listeners.middleware:
            try:
                middleware.on_run_terminated(context, error)
            except BaseException:
                log.exception("%s.on_run_terminated raised.", type(middleware).__qualname__)

    def _prepare_job(self, run: Run, context: JobExecutionContext) -> bool:
        """Create the job instance and notify the listeners. Return False if one of them vetoes the run."""
        job_class, listeners = run.handler.job_class, self._listeners
        if job_class is not None and run.job_instance is None:
            run.job_instance = (self._hooks.job_factory or create_job_instance)(job_class, context)
        if not (listeners.job_listeners or listeners.trigger_listeners):
            return True
        is_vetoed = False
        if listeners.trigger_listeners:
            trigger = context.trigger
            notify = partial(notify_listeners, listeners.trigger_listeners, trigger.key)
            notify("trigger_fired", trigger, context)
            is_vetoed = notify("veto_job_execution", trigger, context)
        event = "job_execution_vetoed" if is_vetoed else "job_to_be_executed"
        notify_listeners(listeners.job_listeners, context.job_key, event, context)
        if is_vetoed:
            run.outcome = _VETOED
        return not is_vetoed

    def _call_sync_job(self, run: Run, context: JobExecutionContext) -> None:
        if self._prepare_job(run, context) and (value := _call_job_code(run, context)) is not None:
            # A decorator without functools.wraps hides that the function is async.
            if inspect.isawaitable(value):
                value = asyncio.run(_await_interruptibly(run, value))
            _set_result(run, value)
            if isinstance(value, Workflow):  # An error in storing it is then one that a retry covers.
                run.stage_workflow()

    async def _call_async_job(self, run: Run, context: JobExecutionContext) -> None:
        if not self._prepare_job(run, context):
            return
        if run.handler.has_sync_wrapper:  # It may block, or run an event loop of its own.
            value = await asyncio.to_thread(_call_job_code, run, context)
        else:
            value = await _call_job_code(run, context)
        if value is not None:
            _set_result(run, await value if inspect.isawaitable(value) else value)
        if isinstance(run.result, Workflow):  # Storing a large one would block the event loop.
            await asyncio.to_thread(run.stage_workflow)
        if run.pending_checkpoint is not None:
            await run.pending_checkpoint

    def _end_execution(self, run: Run, context: JobExecutionContext, error: BaseException | None) -> bool:
        """Notify the listeners, then set and log the outcome. Return False if the job is to be refired."""
        if run.outcome is not _VETOED:
            run.duration_s = monotonic() - run.started_at
            if self._listeners.job_listeners or self._listeners.trigger_listeners:
                self._notify_completion(context, error)
            if error is None and run.result is None and run.stop_reason is None and run.handler.is_fast_path:
                run.outcome = SUCCESS
            elif _should_refire(run, error):
                run.refire_count, run.duration_s = run.refire_count + 1, None
                return False
            else:
                try:
                    run.outcome = outcomes.build_outcome(run, error)
                except BaseException as unexpected_error:
                    run.outcome = outcomes.build_final_failure(run, unexpected_error)
        if run.outcome is not SUCCESS or log.isEnabledFor(logging.DEBUG):
            outcomes.log_outcome(run)
        return True

    def _notify_completion(self, context: JobExecutionContext, error: BaseException | None) -> None:
        listeners = self._listeners
        try:
            notify_listeners(listeners.job_listeners, context.job_key, "job_was_executed", context, error)
            if listeners.trigger_listeners:
                arguments = context.trigger, context
                notify_listeners(
                    listeners.trigger_listeners, context.trigger_key, "trigger_complete", *arguments
                )
        except BaseException:
            with suppress(BaseException):
                log.exception("The listeners could not be notified of the end of the run.")


def _call_job_code(run: Run, context: JobExecutionContext) -> Any:
    signature = run.handler.signature
    if signature is None:
        return run.job_instance.execute(context)
    return signature.call(run.build_merged_data(), context, run.is_task)


async def _await_interruptibly(run: Run, awaitable: Awaitable[Any]) -> Any:
    try:
        _bind_current_task(run)
        return await awaitable
    finally:
        _unbind_task(run)


def _set_result(run: Run, value: Any) -> None:
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise ArgumentMismatchError(
            f"{run.options.class_name} returned a generator, whose body no worker executes. "
            "Replace yield with return."
        )
    if value is not None:
        run.result = value


def _should_refire(run: Run, error: BaseException | None) -> bool:
    is_requested = isinstance(error, JobExecutionException) and error.refire_immediately
    return is_requested and run.refire_count < MAX_REFIRES and run.stop_reason is None
