"""Callbacks for runs and for changes to definitions. They belong to one process and are never stored."""

import inspect
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, Key, TriggerKey
from redquartz_common.model.matchers import Matcher
from redquartz_common.model.middleware import Middleware

if TYPE_CHECKING:
    from redquartz_common.model.context import JobExecutionContext
    from redquartz_common.model.job_detail import JobDetail
    from redquartz_common.model.jobs import Job
    from redquartz_common.timing import Trigger

log = logging.getLogger("redquartz.listeners")

_ASYNC_LISTENER_MESSAGE = "Listeners are never awaited: write it with a plain def."


class JobListener:
    """Called in the worker process that runs the job. Override the methods that you need."""

    def job_to_be_executed(self, context: "JobExecutionContext") -> None: ...

    def job_execution_vetoed(self, context: "JobExecutionContext") -> None: ...

    def job_was_executed(self, context: "JobExecutionContext", error: BaseException | None) -> None: ...


class TriggerListener:
    """Called in the worker process that runs the job. `trigger_misfired` is called in the leader."""

    def trigger_fired(self, trigger: "Trigger", context: "JobExecutionContext") -> None: ...

    def veto_job_execution(self, trigger: "Trigger", context: "JobExecutionContext") -> bool:
        """Return a true value to record this fire as vetoed instead of running it."""
        return False

    def trigger_misfired(self, trigger: "Trigger") -> None: ...

    def trigger_complete(self, trigger: "Trigger", context: "JobExecutionContext") -> None: ...


class SchedulerListener:
    """Called in the process that makes the change. The last three methods are called in a node or worker."""

    def job_scheduled(self, trigger: "Trigger") -> None: ...

    def job_unscheduled(self, key: TriggerKey) -> None: ...

    def job_added(self, job: "JobDetail") -> None: ...

    def job_deleted(self, key: JobKey) -> None: ...

    def job_paused(self, key: JobKey) -> None: ...

    def job_resumed(self, key: JobKey) -> None: ...

    def jobs_paused(self, group: str) -> None: ...

    def jobs_resumed(self, group: str) -> None: ...

    def trigger_paused(self, key: TriggerKey) -> None: ...

    def trigger_resumed(self, key: TriggerKey) -> None: ...

    def triggers_paused(self, group: str | None) -> None:
        """Called when a group is paused. `group` is None for `pause_all`."""

    def triggers_resumed(self, group: str | None) -> None: ...

    def job_interrupted(self, key: JobKey) -> None: ...

    def scheduling_data_cleared(self) -> None: ...

    def scheduler_starting(self) -> None: ...

    def scheduler_started(self) -> None: ...

    def scheduler_in_standby_mode(self) -> None: ...

    def scheduler_shutting_down(self) -> None: ...

    def scheduler_shutdown(self) -> None: ...

    def trigger_finalized(self, trigger: "Trigger") -> None:
        """Called when `trigger` has no further fire time."""

    def trigger_in_error(self, key: TriggerKey, message: str) -> None: ...

    def scheduler_error(self, message: str, error: BaseException) -> None: ...


_Listener = TypeVar("_Listener")
Registrations = tuple[tuple[_Listener, tuple[Matcher, ...]], ...]

JobFactory = Callable[[type["Job"], "JobExecutionContext"], "Job"]
"""Creates the Job instance for one run, from the class and the context."""


def _remove_listener(registrations: Registrations[_Listener], listener: object) -> Registrations[_Listener]:
    return tuple((other, matchers) for other, matchers in registrations if other is not listener)


def _add_listener(
    registrations: Registrations[_Listener],
    listener_class: type,
    listener: _Listener,
    matchers: tuple[Matcher, ...],
) -> Registrations[_Listener]:
    if not isinstance(listener, listener_class):
        raise InvalidValueError(
            f"Expected an instance of a {listener_class.__name__} subclass, not {listener!r}."
        )
    for event in vars(listener_class):
        if inspect.iscoroutinefunction(getattr(listener, event, None)):
            raise InvalidValueError(
                f"{type(listener).__qualname__}.{event} is async. {_ASYNC_LISTENER_MESSAGE}"
            )
    if not all(isinstance(matcher, Matcher) for matcher in matchers):
        raise InvalidValueError(
            f"Expected matchers, such as GroupMatcher.equals('reports'), not {matchers!r}."
        )
    return (*_remove_listener(registrations, listener), (listener, matchers))


class ListenerManager:
    """The listeners of one Scheduler. A listener with matchers is called for keys that any of them match."""

    def __init__(self) -> None:
        # The tuples are replaced on each change, so that threads can iterate over them without a lock.
        self.job_listeners: Registrations[JobListener] = ()
        self.trigger_listeners: Registrations[TriggerListener] = ()
        self.scheduler_listeners: Registrations[SchedulerListener] = ()
        self.middleware: tuple[Middleware, ...] = ()

    def add_middleware(self, middleware: Middleware) -> None:
        """Wrap every run of this process in `middleware`. The first one that is added is the outermost."""
        if not isinstance(middleware, Middleware):
            raise InvalidValueError(f"Expected an instance of a Middleware subclass, not {middleware!r}.")
        if middleware not in self.middleware:
            self.middleware += (middleware,)

    def add_job_listener(self, listener: JobListener, *matchers: Matcher) -> None:
        self.job_listeners = _add_listener(self.job_listeners, JobListener, listener, matchers)

    def add_trigger_listener(self, listener: TriggerListener, *matchers: Matcher) -> None:
        self.trigger_listeners = _add_listener(self.trigger_listeners, TriggerListener, listener, matchers)

    def add_scheduler_listener(self, listener: SchedulerListener) -> None:
        self.scheduler_listeners = _add_listener(self.scheduler_listeners, SchedulerListener, listener, ())

    def remove_job_listener(self, listener: JobListener) -> None:
        self.job_listeners = _remove_listener(self.job_listeners, listener)

    def remove_trigger_listener(self, listener: TriggerListener) -> None:
        self.trigger_listeners = _remove_listener(self.trigger_listeners, listener)

    def remove_scheduler_listener(self, listener: SchedulerListener) -> None:
        self.scheduler_listeners = _remove_listener(self.scheduler_listeners, listener)

    def emit_event(self, event: str, *args: object) -> None:
        """Call the method named `event` on each scheduler listener."""
        if self.scheduler_listeners:
            notify_listeners(self.scheduler_listeners, None, event, *args)


def notify_listeners(registrations: Registrations[Any], key: Key | None, event: str, *args: object) -> bool:
    """Call `event` on each matching listener, and return whether any result was true. Errors are logged."""
    has_true_result = False
    for listener, matchers in registrations:
        try:
            if key is None or not matchers or any(matcher.is_match(key) for matcher in matchers):
                result = getattr(listener, event)(*args)
                if inspect.iscoroutine(result):  # A synchronous decorator wraps an async method.
                    result.close()
                    raise TypeError(_ASYNC_LISTENER_MESSAGE)
                has_true_result |= bool(result)
        except (Exception, SystemExit):
            log.exception("Listener %s.%s raised.", type(listener).__qualname__, event)
    return has_true_result
