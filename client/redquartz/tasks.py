"""`@task`, which makes a function callable through a queue."""

import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import (
    Any,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from redquartz.async_calls import AsyncRunHandle
from redquartz.default_scheduler import get_default_scheduler
from redquartz.outbox.dispatch import enqueue_in_transaction
from redquartz.run_handle import RunHandle
from redquartz.scheduler import AsyncScheduler, Scheduler
from redquartz_common import serialization
from redquartz_common.errors import InvalidValueError, suggest
from redquartz_common.keys import JobKey
from redquartz_common.model.job_code import TaskBase, get_job_name, is_job_function
from redquartz_common.model.job_detail import JobDetail, JobRef
from redquartz_common.model.limits import Limit
from redquartz_common.model.policies import Overlap, Retry
from redquartz_common.model.signatures import FunctionSignature
from redquartz_common.model.task_call import CALL_OPTION_NAMES, CallOptions, TaskCall, TaskTemplate
from redquartz_common.model.workflow import Workflow

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Return_co = TypeVar("_Return_co", covariant=True)

# The methods of Task derive a run's result type from the function's return type. Overloading the decorator
# instead would make mypy drop the parameter types of a function that returns Any.
_ReturnsWorkflow: TypeAlias = Coroutine[Any, Any, Workflow] | Workflow
"""The result of such a run is that of the workflow's last step, whose type is unknown."""


class TaskOptions(TypedDict, total=False):
    """The options of `@task`. Those down to `on_failure` have the same meaning as in JobDetail."""

    name: JobKey | str
    description: str | None
    queue: str
    requests_recovery: bool
    overlap: Overlap | str
    timeout: timedelta | str | None
    retry: Retry | None
    isolated: bool
    limits: Limit | Iterable[Limit]
    fairness_key: str | None
    on_success: JobRef | Iterable[JobRef]
    on_failure: JobRef | Iterable[JobRef]
    priority: int | None
    unique_key: str | None
    debounce: timedelta | str | None
    max_delay: timedelta | str | None


class UsingOptions(TaskOptions, total=False):
    """The options of `Task.using`."""

    delay: timedelta | str | None
    at: datetime | None
    scheduler: Scheduler | AsyncScheduler | None
    transaction: object
    """For `enqueue_on_commit`: a SQLAlchemy session, or the alias of a Django database."""


_JOB_OPTION_NAMES = TaskOptions.__optional_keys__ - CALL_OPTION_NAMES


def _check_option_names(options: Mapping[str, Any], valid_names: frozenset[str], caller: str) -> None:
    for name in options.keys() - valid_names:
        if name in UsingOptions.__optional_keys__:
            hint = " Pass it to using()."
        elif name == "deadline":
            hint = " It applies to scheduled times, so pass it to @scheduled or JobDetail."
        else:
            hint = suggest(name, valid_names)
        raise InvalidValueError(f"{caller} has no option {name!r}.{hint}")


def _select_job_options(options: Mapping[str, Any]) -> dict[str, Any]:
    # An iterator would be exhausted by the first JobDetail that is built from it.
    return {
        name: tuple(value) if isinstance(value, Iterator) else value
        for name, value in options.items()
        if name in _JOB_OPTION_NAMES
    }


def _get_default_name(function: Callable[..., Any]) -> str:
    """Return `module.function`. The module is included, since two modules may use one function name."""
    return get_job_name(function).replace(":", ".").replace(".<locals>", "")


def _to_stored_value(value: object) -> object:
    """Return `value` as a job's data map would hold it, so that tasks and jobs agree on a limit's key."""
    if type(value) in (str, int):
        return value
    return serialization.decode(serialization.encode(value, "a limit's key or the fairness key", []))


class Task(TaskBase, Generic[_Parameters, _Return_co]):
    """A function that workers can run. Calling it directly runs it in the caller."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        if not is_job_function(function):
            raise InvalidValueError(
                f"@task takes a function, and options by keyword, but got {function!r:.80}."
            )
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.job_options = _select_job_options(options)
        self._explicit_name: JobKey | str | None = self.job_options.pop("name", None)
        self._options = options
        self._call_options = CallOptions.parse(options)
        self._scheduler: Scheduler | None = None
        self._transaction: object = None
        self.rebuild_job()

    def _build_job(self) -> JobDetail:
        name = _get_default_name(self.function) if self._explicit_name is None else self._explicit_name
        return JobDetail(self.function, name, durable=True, **self.job_options)

    def rebuild_job(self) -> None:
        job = self._build_job()
        self._set_template(TaskTemplate(job, job, FunctionSignature(self.function)))

    def _set_template(self, template: TaskTemplate) -> None:
        job, signature = template.run_job, template.signature
        key_names = {name for name in (job.fairness_key, *(limit.key for limit in job.limits)) if name}
        for name in key_names:
            if not signature.accepts_argument(name):
                raise InvalidValueError(
                    f"A limit's key or the fairness_key is {name!r}, "
                    f"but {self.__qualname__}() has no such parameter."
                )
        self._template = template
        self._key_names = key_names
        self._key_defaults = signature.get_defaults(key_names)

    @property
    def name(self) -> str:
        """The job key under which the task appears in lists, history and metrics."""
        return str(self._template.job.key)

    def __repr__(self) -> str:
        return f"Task({self.name!r})"

    def __reduce__(self) -> str:
        # Like a function, a task is pickled by name, as multiprocessing requires, and is never copied.
        return self.__qualname__

    def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Return_co:
        result: _Return_co = self.function(*args, **kwargs)
        return result

    def _override_job_options(self, overrides: dict[str, Any]) -> None:
        name = overrides.pop("name", None)
        self._explicit_name = self._explicit_name if name is None else name
        self.job_options = {**self.job_options, **overrides}
        job, run_job = self._template.job, self._build_job()
        if name is not None:
            job = job.with_identity(run_job.key, job.job_data_map)
        self._set_template(TaskTemplate(job, job if run_job == job else run_job, self._template.signature))

    def using(self, **options: Unpack[UsingOptions]) -> Self:
        """Return a copy of this task whose calls have `options`. The task itself is unchanged."""
        _check_option_names(options, UsingOptions.__optional_keys__, "using()")
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__.copy()
        if not CALL_OPTION_NAMES.isdisjoint(options):
            # A new `delay` replaces an earlier `at`, and the reverse.
            cleared = {"delay": None, "at": None} if "delay" in options or "at" in options else {}
            copy._options = {**self._options, **cleared, **options}
            copy._call_options = CallOptions.parse(copy._options)
        if not _JOB_OPTION_NAMES.isdisjoint(options):
            copy._override_job_options(_select_job_options(options))
        copy._transaction = options.get("transaction", self._transaction)
        if "scheduler" in options:
            scheduler = options["scheduler"]
            if not isinstance(scheduler, Scheduler | AsyncScheduler | None):
                raise InvalidValueError(
                    f"scheduler must be a Scheduler or an AsyncScheduler, not {scheduler!r:.80}."
                )
            copy._scheduler = scheduler.sync if isinstance(scheduler, AsyncScheduler) else scheduler
        return copy

    @overload
    def bind(
        self: "Task[_Parameters, _ReturnsWorkflow]", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> TaskCall[Any]: ...

    @overload
    def bind(
        self: "Task[_Parameters, Coroutine[Any, Any, _Result]]",
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> TaskCall[_Result]: ...

    @overload
    def bind(
        self: "Task[_Parameters, _Result]",
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> TaskCall[_Result]: ...

    def bind(self, /, *args: Any, **kwargs: Any) -> TaskCall[Any]:
        """Validate and serialize a call without sending it.

        Raises TypeError if the arguments do not match the signature, and InvalidValueError if one of them
        cannot be stored.
        """
        template, options = self._template, self._call_options
        if options.max_delay_ms:
            options.check_complete()
        arguments = template.signature.bind_arguments(args, kwargs)
        key_arguments = {}
        if self._key_names:
            arguments = self._key_defaults | arguments
            key_arguments = {
                name: _to_stored_value(arguments[name]) for name in arguments.keys() & self._key_names
            }
        placeholders: list[serialization.Placeholder] = []
        packed_arguments = serialization.try_encode_flat_map(arguments) if arguments else b""
        if packed_arguments is None:
            description = f"the arguments of {self.__qualname__}()"
            packed_arguments = serialization.encode(arguments, description, placeholders)
        if template.signature.has_typed_parameters:
            template.signature.check_arguments(arguments)
        return TaskCall(template, options, packed_arguments, key_arguments, tuple(placeholders))

    def get_scheduler(self) -> Scheduler:
        """Return the scheduler to which `enqueue` would send a call now."""
        if self._transaction is not None:
            raise InvalidValueError(
                "using(transaction=...) applies only to enqueue_on_commit(), so call that."
            )
        return self._scheduler or get_default_scheduler()

    def enqueue_on_commit(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> None:
        """Enqueue a call exactly once if the database transaction commits, and never if it rolls back.

        The transaction is that of Django's default database, unless `using(transaction=...)` names another.
        """
        call, scheduler = self.bind(*args, **kwargs), self._scheduler or get_default_scheduler()
        enqueue_in_transaction(self._transaction, call, scheduler)

    @overload
    def enqueue(
        self: "Task[_Parameters, _ReturnsWorkflow]", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> RunHandle[Any]: ...

    @overload
    def enqueue(
        self: "Task[_Parameters, Coroutine[Any, Any, _Result]]",
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> RunHandle[_Result]: ...

    @overload
    def enqueue(
        self: "Task[_Parameters, _Result]",
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> RunHandle[_Result]: ...

    def enqueue(self, /, *args: Any, **kwargs: Any) -> RunHandle[Any]:
        """Send a call to the task's queue, and return the handle of its run."""
        return self.get_scheduler().enqueue(self.bind(*args, **kwargs))

    @overload
    async def aenqueue(
        self: "Task[_Parameters, _ReturnsWorkflow]", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> AsyncRunHandle[Any]: ...

    @overload
    async def aenqueue(
        self: "Task[_Parameters, Coroutine[Any, Any, _Result]]",
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> AsyncRunHandle[_Result]: ...

    @overload
    async def aenqueue(
        self: "Task[_Parameters, _Result]",
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> AsyncRunHandle[_Result]: ...

    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> AsyncRunHandle[Any]:
        """Send a call without blocking the event loop. Concurrent calls share one round trip."""
        return await self.get_scheduler().as_async().enqueue(self.bind(*args, **kwargs))


class _TaskDecorator(Protocol):
    def __call__(self, function: Callable[_Parameters, _Result], /) -> Task[_Parameters, _Result]: ...


@overload
def task(
    function: Callable[_Parameters, _Result], /, **options: Unpack[TaskOptions]
) -> Task[_Parameters, _Result]: ...


@overload
def task(**options: Unpack[TaskOptions]) -> _TaskDecorator: ...


def task(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a task, as `@task` or `@task(queue="mail", retry=Retry(5))`. This does no I/O."""
    _check_option_names(options, TaskOptions.__optional_keys__, "@task")
    return functools.partial(Task, options=options) if function is None else Task(function, options)
