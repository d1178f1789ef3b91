"""The `@scheduled` decorator, and the registry of what it has declared in this process."""

import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

from redquartz.declared.entry import Entry
from redquartz_common.errors import InvalidValueError, suggest
from redquartz_common.keys import JobKey
from redquartz_common.model import job_registry
from redquartz_common.model.job_code import (
    JobCode,
    get_job_name,
    has_explicit_name,
    list_job_names,
    validate_job_code,
)
from redquartz_common.model.job_detail import JobDetail, JobRef
from redquartz_common.model.job_registry import register_job_code
from redquartz_common.model.limits import Limit
from redquartz_common.model.module_names import get_module_name_of_globals
from redquartz_common.model.policies import Overlap, Retry
from redquartz_common.timing import Trigger

_Code = TypeVar("_Code", bound=JobCode)


class JobOptions(TypedDict, total=False):
    """The keyword arguments of JobDetail."""

    name: JobKey | str | None
    group: str | None
    description: str | None
    job_data_map: Mapping[str, Any] | None
    queue: str
    durable: bool
    requests_recovery: bool
    overlap: Overlap | str
    timeout: timedelta | str | None
    retry: Retry | None
    on_success: JobRef | Iterable[JobRef]
    on_failure: JobRef | Iterable[JobRef]
    stateful: bool
    isolated: bool
    limits: Limit | Iterable[Limit]
    fairness_key: str | None
    deadline: timedelta | str | None


class _Decoration(NamedTuple):
    code: JobCode
    module_name: str
    """The module that called the decorator. The code may be defined in another one."""
    entry: Entry


DECORATED: dict[tuple[str, str], _Decoration] = {}
"""Keyed by the code's name and the job's key, so that reloading a module declares nothing twice."""


def _is_being_imported(module_globals: Mapping[str, Any]) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(frame.f_globals is module_globals and frame.f_code.co_name == "<module>" for frame in frames)


def _release_registry_key(code: JobCode, job_key: str, caller_globals: Mapping[str, Any]) -> None:
    """Move or remove the decoration of other code that has the same name and job key as `code`."""
    code_name = get_job_name(code)
    existing = DECORATED.get((code_name, job_key))
    if existing is None or existing.code is code:
        return
    current_name = get_job_name(existing.code)
    if current_name != code_name:  # @job_name was applied after @scheduled.
        DECORATED[current_name, job_key] = DECORATED.pop((code_name, job_key))
    elif not _is_being_imported(caller_globals):  # The enclosing function, such as a test, runs again.
        del DECORATED[code_name, job_key]


def _register_decoration(
    code: JobCode, triggers: list[Trigger], options: JobOptions, caller_globals: Mapping[str, Any]
) -> None:
    code_name = get_job_name(validate_job_code(code))
    name = options.get("name")
    if not isinstance(name, JobKey):
        name = JobKey(code.__name__ if name is None else name, options.get("group"))
    _release_registry_key(code, str(name), caller_globals)
    job_options: JobOptions = {"durable": not triggers, **options, "name": name}
    job = JobDetail(code, **job_options)
    existing = DECORATED.get((code_name, str(name)))
    if existing is not None and existing.code is code:
        if existing.entry.job != job:
            raise InvalidValueError(
                f"{code_name} is declared twice as '{job.key}', with different options. "
                "Pass all the triggers to one @scheduled, or give each @scheduled its own name=."
            )
        triggers = [*triggers, *existing.entry.triggers.values()]
    entry = Entry.create(job, triggers, get_module_name_of_globals(caller_globals))
    DECORATED[code_name, entry.key] = _Decoration(code, caller_globals.get("__name__", ""), entry)


def scheduled(
    *triggers: Trigger | Iterable[Trigger], **options: Unpack[JobOptions]
) -> Callable[[_Code], _Code]:
    """Declare a function, task or Job class as a job with `triggers`, and return it unchanged.

    The job's name defaults to the code's name. A job without triggers is durable by default. Nothing is
    stored until a node starts with the module, or the module is applied.
    """
    trigger_list: list[Any] = []
    for argument in triggers:
        trigger_list += (
            argument if isinstance(argument, Iterable) and not isinstance(argument, str) else [argument]
        )
    if any(map(callable, trigger_list)):
        raise InvalidValueError("@scheduled needs its triggers: write @scheduled(CronTrigger('0 9 * * *')).")
    for option in options.keys() - JobOptions.__annotations__.keys():
        raise InvalidValueError(
            f"@scheduled has no option {option!r}.{suggest(option, JobOptions.__annotations__)}"
        )
    caller_globals = sys._getframe(1).f_globals

    def decorate(code: _Code) -> _Code:
        _register_decoration(code, trigger_list, options, caller_globals)
        return code

    return decorate


def list_decorated_entries(module_names: Collection[str] | None = None) -> list[Entry]:
    """Return the entries that `module_names` declare, or those of the whole process if it is None."""
    entries: dict[tuple[str, str], Entry] = {}
    for code, module_name, entry in list(DECORATED.values()):
        is_selected = module_names is None or module_name in module_names or code.__module__ in module_names
        if not is_selected or job_registry.is_superseded(get_job_name(code), code):
            continue
        if "<locals>" in code.__qualname__ and code.__module__ != module_name and not has_explicit_name(code):
            raise InvalidValueError(
                f"{entry.source}, job {entry.key!r}: Its code is named {get_job_name(code)}, which a worker "
                f"cannot find in {entry.source}. If a decorator created it, that decorator needs "
                "functools.wraps. Otherwise add @job_name(...)."
            )
        entry.job.class_name = register_job_code(code)  # @job_name may have been applied after @scheduled.
        # A script that is also imported by name must declare its jobs only once.
        qualified_name = max(list_job_names(code), key=len)
        entries[qualified_name, entry.key] = Entry.create(entry.job, entry.triggers.values(), entry.source)
    return list(entries.values())
