"""Maps stored class names to the job code of this process."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import cast

from redquartz_common.errors import JobLoadError, SchedulerError
from redquartz_common.model.context import JobExecutionContext
from redquartz_common.model.job_code import (
    JobClassFlags,
    JobCode,
    TaskBase,
    get_class_flags,
    get_decorated_function,
    get_job_name,
    has_explicit_name,
    is_job_function,
    is_runnable,
    list_job_names,
)
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.job_registry import JOB_REGISTRY, is_name_reserved
from redquartz_common.model.jobs import Job
from redquartz_common.model.signatures import FunctionSignature
from redquartz_common.store.schema.job_record import get_job_template
from redquartz_common.store.schema.permits import Routing, resolve_routing

_MAX_CACHED_HANDLERS = 10_000


def create_job_instance(job_class: type[Job], context: JobExecutionContext) -> Job:
    """Call the constructor of `job_class` without arguments. This is the default job factory."""
    try:
        return job_class()
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise  # The constructor's body raised it.
        raise SchedulerError(
            f"Cannot create a {job_class.__qualname__}: {error}. The default job factory needs a constructor "
            "without arguments; set scheduler.job_factory to supply them."
        ) from None


def _get_execution_flags(code: JobCode) -> JobClassFlags:
    """Return the flags of `code`, counting an async function under a synchronous decorator as async."""
    flags = get_class_flags(code)
    function = getattr(code, "execute", code) if isinstance(code, type) else code
    is_async = inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))
    return flags._replace(is_async=flags.is_async or is_async)


class JobHandler:
    """A job's options combined with its code. All jobs with equal options share one handler."""

    def __init__(self, options: JobDetail, code: JobCode) -> None:
        flags = _get_execution_flags(code)
        self.options = options
        self.job_class = code if isinstance(code, type) else None
        self.signature = None if self.job_class else FunctionSignature(code)
        self.is_async = flags.is_async
        self.has_sync_wrapper = flags.is_async and not get_class_flags(code).is_async
        self.is_stateful = flags.stateful or options.stateful
        self.timeout_s = options.timeout.total_seconds() if options.timeout else None
        self.requests_recovery = options.requests_recovery
        self.needs_executor_process = self.timeout_s is not None or options.isolated
        self.has_routing_keys = bool(options.limits or options.fairness_key)
        self.is_fast_path = not (self.is_stateful or self.timeout_s)
        """Whether a normal return without a result needs no further evaluation."""

    def resolve_routing(self, merged_data: Mapping[str, object]) -> Routing:
        """Return the limit permits and the fairness key of a run. A parameter's default is a value too."""
        key_names = filter(None, (self.options.fairness_key, *(limit.key for limit in self.options.limits)))
        defaults = self.signature.get_defaults(key_names) if self.signature else {}
        return resolve_routing(self.options, {**defaults, **merged_data})


def _list_job_functions(module: ModuleType) -> Iterator[JobCode]:
    for attribute_name, value in tuple(vars(module).items()):
        if is_job_function(value):
            # A factory or decorator in another module may have created it for this one.
            is_generated = "<locals>" in value.__qualname__ and has_explicit_name(value)
            if is_generated or (value.__module__ == module.__name__ and not attribute_name.startswith("_")):
                yield value


class JobHandlerRegistry:
    """The job code that `modules` define or, without `modules`, that this process has registered."""

    def __init__(self, modules: Iterable[ModuleType] | None = None) -> None:
        self._modules = None if modules is None else {module.__name__: module for module in modules}
        self._handlers: dict[bytes, JobHandler] = {}
        self.code_by_name: dict[str, JobCode] = {}
        self.class_flags: dict[str, JobClassFlags] = {}
        self.has_async_jobs = False
        self.refresh()

    def _find_job_code(self) -> dict[str, JobCode]:
        registered = JOB_REGISTRY.copy()
        if self._modules is None:
            return registered
        code_by_name = {name: code for name, code in registered.items() if code.__module__ in self._modules}
        for module in self._modules.values():
            for function in _list_job_functions(module):
                name = get_job_name(function)
                known = code_by_name.get(name)
                is_same = known is not None and inspect.unwrap(known) is inspect.unwrap(function)
                if is_same or not is_name_reserved(name, function):
                    code_by_name[name] = function
        return code_by_name

    def refresh(self) -> None:
        """Include the code that was registered since the last call."""
        runnable = {
            name: get_decorated_function(code)
            for name, code in self._find_job_code().items()
            if is_runnable(code)
        }
        aliases = {name: code for code in runnable.values() for name in list_job_names(code)}
        self.code_by_name = aliases | runnable
        self._handlers = {}
        self.class_flags = {name: _get_execution_flags(code) for name, code in self.code_by_name.items()}
        self.has_async_jobs = any(flags.is_async for flags in self.class_flags.values())

    def list_task_jobs(self) -> list[JobDetail]:
        """Return a job with the options of each task that the modules define."""
        return [JobDetail(cast(JobCode, task)) for task in self.list_tasks()]

    def list_tasks(self) -> list[TaskBase]:
        """Return the tasks that the modules define."""
        return [
            value
            for module in (self._modules or {}).values()
            for value in tuple(vars(module).values())
            if issubclass(type(value), TaskBase)
        ]

    def get_handler(self, packed_options: bytes) -> JobHandler:
        """Return the handler for a job's stored options. Raises CorruptRecordError or JobLoadError."""
        handler = self._handlers.get(packed_options)
        if handler is None:
            if len(self._handlers) >= _MAX_CACHED_HANDLERS:
                self._handlers.clear()
            options = get_job_template(packed_options)
            if options.class_name not in self.code_by_name:
                raise JobLoadError(f"The worker's modules no longer define {options.class_name}.")
            handler = JobHandler(options, self.code_by_name[options.class_name])
            self._handlers[packed_options] = handler
        return handler
