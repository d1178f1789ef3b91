"""Executes one attempt synchronously for a test, and describes its outcome."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from redquartz_common import serialization
from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import JobFailedError
from redquartz_common.keys import JobKey
from redquartz_common.model.runs import Outcome
from redquartz_common.store.reports import ReportAction
from redquartz_common.timing import from_ms
from redquartz_worker.execution.environment import is_on_event_loop
from redquartz_worker.execution.run import TIMEOUT, Run
from redquartz_worker.execution.runner import ExecutionEnvironment, ExecutionHooks, Runner


@dataclass(frozen=True, slots=True)
class JobRun:
    """One attempt of a job or task."""

    job_key: JobKey
    scheduled_fire_time: datetime
    attempt: int
    outcome: Outcome | None
    """None if the job raised RetryLater or returned a Workflow."""
    result: Any
    """The result after a round trip through its stored form."""
    job_data_map: JobDataMap
    """The stored data map after the attempt. Only a stateful job changes it."""
    error: BaseException | None = None
    postponed_by: timedelta | None = None
    """The delay of the RetryLater that the job raised."""
    checkpoints: list[JobDataMap] = field(default_factory=list)
    """The data map at each `context.checkpoint()`. Only `run_job` collects these and `progress`."""
    progress: list[tuple[float | None, str]] = field(default_factory=list)


def _execute_synchronously(runner: Runner, run: Run) -> None:
    def execute() -> None:
        if run.handler.is_async:
            with asyncio.Runner(loop_factory=runner.async_resources.create_event_loop) as loop_runner:
                loop_runner.run(runner.execute_async_run(run))
        else:
            runner.execute_run(run)

    # The test's thread has its database transaction and its debugger, but cannot run a second event loop.
    variables = contextvars.copy_context()
    if is_on_event_loop():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(variables.run, execute).result()
    else:
        variables.run(execute)


def execute_attempt(environment: ExecutionEnvironment, hooks: ExecutionHooks, run: Run) -> JobRun:
    """Execute `run` and set its outcome. A timeout follows real time, and only interrupts the run."""
    timeout_s = run.handler.timeout_s
    timer = threading.Timer(timeout_s, run.interrupt, [TIMEOUT]) if timeout_s else None
    if timer is not None:
        timer.start()
    try:
        _execute_synchronously(Runner(environment, hooks), run)
    finally:
        if timer is not None:
            timer.cancel()
    return _describe_attempt(run)


def _decode_result(run: Run) -> Any:
    """Return the result as a handle would: a task's is rebuilt from its return annotation."""
    if not run.outcome.packed_result:
        return None
    result, signature = serialization.decode(run.outcome.packed_result), run.handler.signature
    return (
        signature.result_decoder(result) if run.is_task and signature and signature.result_decoder else result
    )


def _describe_attempt(run: Run) -> JobRun:
    outcome = run.outcome.outcome
    error = run.error if outcome is Outcome.FAILED and run.error and run.error.__traceback__ else None
    if error is None and outcome in (Outcome.FAILED, Outcome.TIMED_OUT):
        message = f"The run of {run.job_key} {outcome.replace('_', ' ')}: {run.outcome.reason}"
        error = JobFailedError(message, outcome)
    is_postponed, delay_ms = run.outcome.action is ReportAction.POSTPONE, run.outcome.delay_ms or 0
    workflow = run.result if run.outcome.action is ReportAction.START_WORKFLOW else None
    return JobRun(
        job_key=JobKey.stored(run.job_key),
        scheduled_fire_time=from_ms(run.scheduled_ms),
        attempt=run.attempt,
        outcome=outcome if workflow is None else Outcome.SUCCEEDED,
        result=workflow or _decode_result(run),
        job_data_map=serialization.decode_map(run.base_map if run.final_map is None else run.final_map),
        error=error,
        postponed_by=timedelta(milliseconds=delay_ms) if is_postponed else None,
    )


def should_raise(error: BaseException, raise_errors: bool) -> bool:
    """Return whether `error` propagates. KeyboardInterrupt and the likes of `pytest.fail` always do."""
    return raise_errors or not isinstance(error, Exception | SystemExit | asyncio.CancelledError)
