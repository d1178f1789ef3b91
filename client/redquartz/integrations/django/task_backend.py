"""The backend for Django 6's `django.tasks`."""

import inspect
import os
import re
import socket
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module
from typing import Any, NamedTuple, TypedDict

import msgspec
from django.conf import settings
from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task as DjangoTask
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from redquartz import tasks
from redquartz.async_calls import run_in_thread
from redquartz.default_scheduler import get_default_scheduler
from redquartz.integrations.django.discovery import list_job_modules
from redquartz_common import serialization
from redquartz_common.model.context import JobExecutionContext
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.jobs import job_name
from redquartz_common.model.policies import RetryLater
from redquartz_common.model.runs import OpenRun, Outcome, RunFilter, RunRecord, RunState
from redquartz_common.model.task_call import DEFAULT_CALL_OPTIONS, TaskCall
from redquartz_common.store.facade import Store
from redquartz_common.store.schema.run_record import RunId

_MAX_LOOKUP_COUNT = 3
_GENERIC_ERROR_PATH = "redquartz.JobFailedError"


class _Payload(TypedDict):
    """The stored form of a call. It is the only argument of the Red Quartz task."""

    args: list[Any]
    kwargs: dict[str, Any]
    enqueued_at: datetime
    options: dict[str, Any]
    """The arguments of Django's `Task.using`."""


class _Registration(NamedTuple):
    django_task: DjangoTask
    task: tasks.Task[..., Any]


_registrations: dict[str, _Registration] = {}
"""The Django tasks that this process has defined, by module path."""


def _to_django_time(instant: datetime | None) -> datetime | None:
    return instant if instant is None or settings.USE_TZ else timezone.make_naive(instant)


def _build_result(
    django_task: DjangoTask, run_id: str, payload: _Payload, status: TaskResultStatus, **fields: Any
) -> TaskResult:
    defaults: dict[str, Any] = {
        "started_at": None,
        "last_attempted_at": None,
        "finished_at": None,
        "errors": [],
        "worker_ids": [],
    }
    return TaskResult(
        task=django_task,
        id=run_id,
        status=status,
        enqueued_at=_to_django_time(payload["enqueued_at"]),
        args=payload["args"],
        kwargs=payload["kwargs"],
        backend=django_task.backend,
        **defaults | fields,
    )


def _set_return_value(result: TaskResult, value: Any) -> TaskResult:
    object.__setattr__(result, "_return_value", value)  # Django offers backends no other way.
    return result


class _Attempt:
    """The arguments and the signals' results for one attempt in a worker."""

    def __init__(self, django_task: DjangoTask, payload: _Payload, context: JobExecutionContext) -> None:
        django_task = django_task.using(**payload["options"])
        self._context = context
        self.sender = type(django_task.get_backend())
        start_time = _to_django_time(context.fire_time)
        # Django counts attempts by `worker_ids`. Only `get_result` reads the records of earlier attempts.
        worker_ids = [""] * (context.attempt - 1) + [f"{socket.gethostname()}:{os.getpid()}"]
        self.result = _build_result(
            django_task,
            context.run_id,
            payload,
            TaskResultStatus.RUNNING,
            started_at=start_time,
            last_attempted_at=start_time,
            worker_ids=worker_ids,
        )

    def call_function(self) -> Any:
        result = self.result
        context_arguments = [TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context_arguments, *result.args, **result.kwargs)

    def is_final_failure(self, error: Exception) -> bool:
        retry = self._context.job_detail.retry
        will_retry = retry is not None and retry.allows_retry(self._context.attempt, error)
        return not (will_retry or isinstance(error, RetryLater))

    def build_failed_result(self, error: Exception) -> TaskResult:
        class_path = f"{type(error).__module__}.{type(error).__qualname__}"
        errors = [
            TaskError(exception_class_path=class_path, traceback="".join(traceback.format_exception(error)))
        ]
        return replace(self.result, status=TaskResultStatus.FAILED, finished_at=timezone.now(), errors=errors)

    def build_successful_result(self, value: Any) -> TaskResult:
        result = replace(self.result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())
        return _set_return_value(result, value)


def _create_runner(django_task: DjangoTask) -> Callable[..., Any]:
    """Return the function that workers call for `django_task`.

    Signals are sent robustly, so that a receiver's error cannot fail an attempt. A failure's signal is sent
    inside the `except` block, because Django's logger reads the current exception.
    """

    def run_task(payload: _Payload, context: JobExecutionContext) -> Any:
        attempt = _Attempt(django_task, payload, context)
        task_started.send_robust(attempt.sender, task_result=attempt.result)
        try:
            value = normalize_json(attempt.call_function())
        except Exception as error:
            if attempt.is_final_failure(error):
                task_finished.send_robust(attempt.sender, task_result=attempt.build_failed_result(error))
            raise
        task_finished.send_robust(attempt.sender, task_result=attempt.build_successful_result(value))
        return value

    async def run_async_task(payload: _Payload, context: JobExecutionContext) -> Any:
        attempt = _Attempt(django_task, payload, context)
        await task_started.asend_robust(attempt.sender, task_result=attempt.result)
        try:
            value = normalize_json(await attempt.call_function())
        except Exception as error:
            if attempt.is_final_failure(error):
                await task_finished.asend_robust(
                    attempt.sender, task_result=attempt.build_failed_result(error)
                )
            raise
        await task_finished.asend_robust(attempt.sender, task_result=attempt.build_successful_result(value))
        return value

    runner = run_async_task if inspect.iscoroutinefunction(django_task.func) else run_task
    runner.__module__ = django_task.func.__module__  # A worker selects code by its module.
    return job_name(f"django:{django_task.module_path}")(runner)


def _find_django_task(job_key: str) -> DjangoTask | None:
    """Look up a task among those that the project's job modules define. A stored name is never imported."""
    if job_key not in _registrations:
        for module_name in list_job_modules():
            import_module(module_name)
    return _registrations[job_key].django_task if job_key in _registrations else None


def _build_task_error(record: RunRecord) -> TaskError:
    class_path = _GENERIC_ERROR_PATH
    if record.outcome is Outcome.TIMED_OUT:
        class_path = "builtins.TimeoutError"
    elif record.outcome is Outcome.FAILED:
        # The reason starts with the class's name, and the traceback repeats that with its module.
        class_name = record.reason.partition(":")[0]
        if prefixes := re.findall(
            rf"^[ |]*([\w.]+\.)?{re.escape(class_name)}(?::|$)", record.traceback, re.M
        ):
            class_path = (prefixes[-1] or "builtins.") + class_name
    return TaskError(
        exception_class_path=class_path, traceback=record.traceback or f"{record.outcome}: {record.reason}"
    )


class _RunSnapshot(NamedTuple):
    """A run with its packed arguments, in any state."""

    run: RunRecord | OpenRun
    packed_arguments: bytes | None


def _read_run(store: Store, run_id: str) -> _RunSnapshot | None:
    # The run may change its state between the two reads.
    for _ in range(_MAX_LOOKUP_COUNT):
        status = store.handles.get_status(run_id)
        if not status.is_known:
            return None
        if status.result is not None:
            return _RunSnapshot(status.result.record, status.result.data)
        if (unfinished_run := store.open_runs.find_run(run_id)) is not None:
            return _RunSnapshot(unfinished_run.summary, unfinished_run.stored.data)
    return None


def _read_earlier_attempts(store: Store, run: RunRecord | OpenRun) -> list[RunRecord]:
    """Return the retained records of the attempts before the current one, oldest first."""
    records: list[RunRecord] = []
    failures = store.history.scan_failures(RunFilter(job=str(run.job_key))) if run.attempt > 1 else ()
    for record in failures:
        if record.run_id == run.run_id and record.attempt < run.attempt:
            records.insert(0, record)
            if record.attempt == 1:
                break
    return records


def _describe_attempts(run: RunRecord | OpenRun, earlier_attempts: list[RunRecord]) -> dict[str, Any]:
    """Return the fields of TaskResult that depend on the run's state."""
    failures = list(earlier_attempts)
    start_times = [record.fire_time for record in earlier_attempts]
    worker_ids = [""] * (run.attempt - 1 - len(failures)) + [record.worker for record in failures]
    finish_time = None
    if isinstance(run, OpenRun):
        status = TaskResultStatus.RUNNING if run.state is RunState.RUNNING else TaskResultStatus.READY
        start_time = run.since if run.state is RunState.RUNNING else None
    else:
        status = TaskResultStatus.SUCCESSFUL if run.outcome is Outcome.SUCCEEDED else TaskResultStatus.FAILED
        start_time = run.fire_time
        finish_time = start_time + run.duration if start_time and run.duration else start_time
        if run.outcome is not Outcome.SUCCEEDED:
            failures.append(run)
    if start_time is not None:
        start_times.append(start_time)
        worker_ids.append(run.worker)
    return {
        "status": status,
        "started_at": _to_django_time(start_times[0] if start_times else None),
        "last_attempted_at": _to_django_time(start_times[-1] if start_times else None),
        "finished_at": _to_django_time(finish_time),
        "errors": list(map(_build_task_error, failures)),
        "worker_ids": worker_ids,
    }


class TaskBackend(BaseTaskBackend):  # type: ignore[misc]
    """Runs Django's tasks on Red Quartz workers. `OPTIONS` takes the job options of `redquartz.task`."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: DjangoTask) -> None:
        """Validate `task` and make it runnable in this process. Django calls this when it is defined."""
        super().validate_task(task)
        registration = _registrations.get(task.module_path)
        if registration is None or registration.django_task.func is not task.func:
            options = {**self.options, "name": task.module_path, "queue": task.queue_name}
            _registrations[task.module_path] = _Registration(
                task, tasks.task(_create_runner(task), **options)
            )

    def _bind_call(self, task: DjangoTask, payload: _Payload) -> TaskCall[Any]:
        self.validate_task(task)
        defined_task, own_task = _registrations[task.module_path]
        options: dict[str, Any] = {"priority": DEFAULT_CALL_OPTIONS.priority + int(task.priority)}
        if task.run_after is not None:
            is_aware = timezone.is_aware(task.run_after)
            options["at"] = task.run_after if is_aware else timezone.make_aware(task.run_after)
        if task.queue_name != defined_task.queue_name:
            options["queue"] = task.queue_name
        if task.backend != defined_task.backend:
            # The options of the task's own backend must not carry over, so they are reset to their defaults.
            job_parameters = inspect.signature(JobDetail).parameters
            options |= {name: job_parameters[name].default for name in defined_task.get_backend().options}
            options |= self.options
        call = own_task.using(**options).bind(payload)
        return msgspec.structs.replace(call, options=call.options._replace(retains_arguments=True))

    def _build_payload(self, task: DjangoTask, args: Sequence[Any], kwargs: dict[str, Any]) -> _Payload:
        options = {name: getattr(task, name) for name in ("priority", "queue_name", "run_after", "backend")}
        return _Payload(
            args=normalize_json(args),
            kwargs=normalize_json(kwargs),
            enqueued_at=datetime.now(UTC),
            options=options,
        )

    def enqueue(self, task: DjangoTask, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult:
        payload = self._build_payload(task, args, kwargs)
        handle = get_default_scheduler().enqueue(self._bind_call(task, payload))
        result = _build_result(task, handle.run_id, payload, TaskResultStatus.READY)
        task_enqueued.send_robust(type(self), task_result=result)
        return result

    async def aenqueue(self, task: DjangoTask, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult:
        payload = self._build_payload(task, args, kwargs)
        handle = await get_default_scheduler().as_async().enqueue(self._bind_call(task, payload))
        result = _build_result(task, handle.run_id, payload, TaskResultStatus.READY)
        await task_enqueued.asend_robust(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        store = get_default_scheduler()._store
        is_valid_id = isinstance(result_id, str) and result_id.isprintable() and RunId.parse(result_id)
        snapshot = _read_run(store, result_id) if is_valid_id else None
        if snapshot is None:
            raise TaskResultDoesNotExist(result_id)
        run = snapshot.run
        django_task = _find_django_task(str(run.job_key))
        if django_task is None or not snapshot.packed_arguments:
            raise TaskResultDoesNotExist(
                f"{result_id} is a run of {run.job_key}, which is not an imported Django task."
            )
        payload: _Payload = serialization.decode(snapshot.packed_arguments)["payload"]
        fields = _describe_attempts(run, _read_earlier_attempts(store, run))
        result = _build_result(django_task.using(**payload["options"]), result_id, payload, **fields)
        return _set_return_value(result, run.result if isinstance(run, RunRecord) else None)

    async def aget_result(self, result_id: str) -> TaskResult:
        return await run_in_thread(self.get_result, result_id)
