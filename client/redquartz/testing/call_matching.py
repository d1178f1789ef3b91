"""Compares waiting task calls with what a test expects."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from redquartz.tasks import Task
from redquartz_common import serialization
from redquartz_common.errors import InvalidValueError
from redquartz_common.model.runs import RunState
from redquartz_common.model.task_call import TaskCall
from redquartz_common.store.facade import Store
from redquartz_common.timing import from_ms, to_ms

_TIMER_STATES = (RunState.DELAYED, RunState.RETRY)


class WaitingCall(NamedTuple):
    arguments: dict[str, Any]
    """In their stored form."""
    due_ms: int

    def __str__(self) -> str:
        return f"with {self.arguments} at {from_ms(self.due_ms)}"


def list_waiting_calls(store: Store, task_name: str) -> list[WaitingCall]:
    return [
        WaitingCall(
            store.workflows.decode_run_data(run.stored),
            to_ms(run.summary.since)
            if run.summary.state in _TIMER_STATES and run.summary.since
            else run.stored.scheduled_ms,
        )
        for run in store.open_runs.scan_all(task_name)
        if run.summary.state not in (RunState.RUNNING, RunState.WORKFLOW)
    ]


class CallMatcher:
    """Matches by the rules of `ManualScheduler.assert_enqueued`."""

    def __init__(
        self,
        task: Task[..., Any] | TaskCall[Any],
        args: tuple[object, ...],
        kwargs: Mapping[str, Any],
        now_ms: int,
    ) -> None:
        if not isinstance(task, Task) and (args or kwargs or not isinstance(task, TaskCall)):
            raise InvalidValueError(
                f"Expected a task and its arguments, or only a TaskCall, not {task!r:.80}."
            )
        call = task if isinstance(task, TaskCall) else task.bind(*args, **kwargs) if args else None
        self.task_name = task.name
        template, options = (
            (task.template, task.options)
            if isinstance(task, TaskCall)
            else (task._template, task._call_options)
        )
        self._signature = template.signature
        self._is_exact = call is not None
        self._arguments = dict(
            serialization.decode_map(call.packed_arguments if call else serialization.encode_map(kwargs))
        )
        self._due_ms = now_ms + options.delay_ms if options.delay_ms else options.at_ms
        for name in kwargs:
            if not self._signature.accepts_argument(name):
                raise InvalidValueError(f"The task {task.name} has no parameter {name!r}.")

    def __str__(self) -> str:
        text = self.task_name + (f" with {self._arguments}" if self._arguments else "")
        return text if self._due_ms is None else f"{text} at {from_ms(self._due_ms)}"

    def matches(self, call: WaitingCall) -> bool:
        names = self._arguments.keys() | (call.arguments.keys() if self._is_exact else set())
        defaults = self._signature.get_defaults(names)
        expected, actual = defaults | self._arguments, defaults | call.arguments
        return self._due_ms in (None, call.due_ms) and all(
            name in expected and name in actual and expected[name] == actual[name] for name in names
        )
