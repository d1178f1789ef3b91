"""Decides the outcome of an attempt, and logs it."""

import logging
import os
import traceback
from contextlib import suppress
from time import monotonic
from types import TracebackType

from redquartz_common import serialization
from redquartz_common.errors import (
    ArgumentMismatchError,
    CorruptRecordError,
    InvalidValueError,
    JobExecutionException,
)
from redquartz_common.model.policies import RetryLater
from redquartz_common.model.runs import Outcome
from redquartz_common.model.workflow import Workflow
from redquartz_common.store.reports import ReportAction
from redquartz_common.store.workflows import WorkflowStore
from redquartz_worker.attempt import REQUEUE, SUCCESS, AttemptOutcome
from redquartz_worker.execution.run import TIMEOUT, WORKER_STOP_REASONS, Run
from redquartz_worker.job_handlers import JobHandlerRegistry
from redquartz_worker.messages import RunAborted

log = logging.getLogger("redquartz.worker")

_LOG_LEVELS: dict[Outcome | None, int] = {
    Outcome.FAILED: logging.ERROR,
    Outcome.TIMED_OUT: logging.ERROR,
    Outcome.INTERRUPTED: logging.WARNING,
}
_ACTION_NAMES = {ReportAction.POSTPONE: "postponed", ReportAction.START_WORKFLOW: "continued_by_workflow"}
_MAX_REASON_LENGTH = 300
_MAX_TEXT_LENGTH = 8000
_INTERNAL_DIRECTORIES = (os.path.dirname(__file__), os.path.dirname(serialization.__file__))


def _get_job_traceback(error: BaseException) -> TracebackType | None:
    """Return the traceback of `error` from the first frame of job code."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(_INTERNAL_DIRECTORIES):
        entry = entry.tb_next
    return entry


def truncate_text(text: str) -> str:
    """Remove the middle of a long traceback or log message."""
    half = _MAX_TEXT_LENGTH // 2
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:half]}\n...\n{text[-half:]}"


def _format_error(error: BaseException) -> tuple[str, str]:
    """Return a one-line reason and a traceback, both truncated and encodable as UTF-8."""
    formatted = traceback.TracebackException(type(error), error, _get_job_traceback(error))
    reason = f"{type(error).__qualname__}: {formatted}".removesuffix(": ")[:_MAX_REASON_LENGTH]
    reason = "".join(character if character.isprintable() else " " for character in reason)
    text = truncate_text("".join(formatted.format()))
    return reason, text.encode(errors="backslashreplace").decode()


def _apply_retry_policy(run: Run, failure: AttemptOutcome, error: BaseException) -> AttemptOutcome:
    retry = run.options.retry
    if retry is not None and retry.allows_retry(run.attempt, error):
        return failure._replace(action=ReportAction.RETRY, delay_ms=retry.compute_delay_ms(run.attempt))
    return failure


def build_final_failure(run: Run, error: BaseException) -> AttemptOutcome:
    """Build the outcome for an error that a retry cannot fix, and record the error in `run`."""
    run.error = error
    reason, formatted_traceback = _format_error(error)
    return AttemptOutcome(outcome=Outcome.FAILED, reason=reason, traceback=formatted_traceback)


def _build_error_outcome(run: Run, error: BaseException) -> AttemptOutcome:
    if isinstance(error, RetryLater):
        return AttemptOutcome(ReportAction.POSTPONE, delay_ms=error.delay_ms, paused_limit=error.limit)
    failure = build_final_failure(run, error)
    if isinstance(error, JobExecutionException):
        if error.unschedule_all_triggers:
            return failure._replace(unschedules_all_triggers=True)
        if error.unschedule_firing_trigger:
            return failure._replace(unschedules_trigger=True)
    # A mismatch that job code raises concerns another function, such as a task that it calls.
    if isinstance(error, ArgumentMismatchError) and _get_job_traceback(error) is None:
        return failure
    return _apply_retry_policy(run, failure, error)


def _build_stop_outcome(run: Run, stop_reason: str) -> AttemptOutcome:
    options = run.options
    if stop_reason == TIMEOUT and options.timeout:
        reason = f"ran longer than its timeout of {options.timeout.total_seconds():g} s"
        timed_out = AttemptOutcome(outcome=Outcome.TIMED_OUT, reason=reason)
        return _apply_retry_policy(run, timed_out, TimeoutError())
    if stop_reason in WORKER_STOP_REASONS and options.requests_recovery:
        return AttemptOutcome(ReportAction.RECOVER)
    return AttemptOutcome(outcome=Outcome.INTERRUPTED, reason=stop_reason)


def _evaluate_attempt(run: Run, error: BaseException | None) -> AttemptOutcome:
    timeout_s, stop_reason = run.handler.timeout_s, run.stop_reason
    if timeout_s and (run.duration_s or 0) > timeout_s and stop_reason in (None, *WORKER_STOP_REASONS):
        stop_reason = TIMEOUT
    # A run that returns without having observed the worker's shutdown has completed its work.
    if stop_reason is not None and (run.interrupt_observed or stop_reason not in WORKER_STOP_REASONS):
        run.error = error
        return _build_stop_outcome(run, stop_reason)
    if error is not None:
        return _build_error_outcome(run, error)
    if run.result is None:
        return SUCCESS
    if isinstance(run.result, Workflow):
        return AttemptOutcome(ReportAction.START_WORKFLOW, workflow_id=run.stage_workflow())
    try:
        packed_result = serialization.encode(run.result, "the job's result")
    except InvalidValueError as encoding_error:
        return build_final_failure(run, encoding_error.with_traceback(None))
    return AttemptOutcome(outcome=Outcome.SUCCEEDED, packed_result=packed_result)


def build_outcome(run: Run, error: BaseException | None) -> AttemptOutcome:
    """Build the outcome of an attempt that returned or raised `error`, and set `run.final_map`."""
    outcome = _evaluate_attempt(run, error)
    if run.handler.is_stateful and run.job_detail is not None and outcome.action is not ReportAction.RECOVER:
        try:
            run.final_map = serialization.encode_map(run.job_detail.job_data_map)
        except InvalidValueError as encoding_error:
            if outcome.outcome is Outcome.SUCCEEDED:
                return build_final_failure(run, encoding_error.with_traceback(None))
    return outcome


def assign_handler(run: Run, registry: JobHandlerRegistry, workflows: WorkflowStore) -> bool:
    """Set `run.handler`. Return False, with the outcome set, if the run is unreadable or needs routing."""
    run.workflows = workflows
    try:
        run.handler = handler = registry.get_handler(run.packed_options)
        # Reading `run.stored` also validates the fields.
        if run.fetched.all_fields is None or run.stored.limits is not None or not handler.has_routing_keys:
            return True
        run.routing = handler.resolve_routing(run.build_merged_data())
        run.outcome, run.duration_s = AttemptOutcome(ReportAction.ROUTE), 0.0
    except Exception as error:
        run.outcome = build_final_failure(run, error)
        log_outcome(run)
    return False


def record_abort(run: Run, abort: RunAborted) -> None:
    """Set the outcome and the timing of a delegated run whose process ended without a result."""
    if abort.start is None:
        run.outcome = REQUEUE
        return
    run.has_start_marker = True
    run.started_at, run.fire_time_ms = abort.start.started_at, abort.start.fire_time_ms
    run.duration_s = monotonic() - run.started_at
    run.outcome = AttemptOutcome(ReportAction.RECOVER, crash_reason=abort.crash_reason)
    if abort.stop_reason is not None:
        with suppress(CorruptRecordError):
            run.outcome = _build_stop_outcome(run, abort.stop_reason)
        log_outcome(run)


def get_outcome_name(outcome: AttemptOutcome) -> str:
    """Return the name of `outcome` in log events and spans."""
    return outcome.outcome.value if outcome.outcome else _ACTION_NAMES.get(outcome.action, "handed_back")


def log_outcome(run: Run) -> None:
    """Log `run.outcome`. An exception from a log filter or handler does not propagate."""
    outcome, error = run.outcome, run.error
    level = _LOG_LEVELS.get(outcome.outcome, logging.DEBUG)
    name = get_outcome_name(outcome)
    with suppress(BaseException):
        if log.isEnabledFor(level):
            log.log(
                level,
                "Run %s of %s %s%s%s",
                run.run_id,
                run.job_key,
                name.replace("_", " ") if outcome.outcome else f"was {name.replace('_', ' ')}",
                " and will be retried" if outcome.action is ReportAction.RETRY else "",
                f": {outcome.reason}" if outcome.reason else ".",
                exc_info=None if error is None else (type(error), error, _get_job_traceback(error)),
                extra={"event": f"run_{name}", **run.get_log_fields(), "duration": run.duration_s},
            )
