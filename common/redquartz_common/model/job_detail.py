"""A job's definition: its code, key, data and options."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Self, TypeAlias, TypeVar, cast

from redquartz_common import serialization
from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey
from redquartz_common.model.job_code import JobCode, TaskBase, get_class_flags
from redquartz_common.model.job_registry import JOB_REGISTRY, UsageToken, reserve_job_code
from redquartz_common.model.limits import Limit, parse_limits
from redquartz_common.model.policies import Overlap, Retry
from redquartz_common.timing.instants import ONE_MS
from redquartz_common.timing.parsing import parse_bool, parse_duration, parse_text
from redquartz_common.validation import check_name

MAX_FOLLOW_UP_JOBS = 100
DEFAULT_QUEUE = "default"

_Initializer = TypeVar("_Initializer", bound=Callable[..., None])


def _parse_follow_up_jobs(jobs: "JobRef | Iterable[JobRef]", parameter_name: str) -> tuple[JobKey, ...]:
    if jobs == ():
        return ()
    references = list(jobs) if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]
    if any(isinstance(reference, TaskBase) for reference in references):
        raise InvalidValueError(
            f"{parameter_name} names stored jobs, and a task is not stored until its first call. "
            "Store JobDetail(task, name, durable=True) and pass that, or use a Workflow."
        )
    keys = tuple(dict.fromkeys(map(to_job_key, references)))
    if len(keys) > MAX_FOLLOW_UP_JOBS:
        raise InvalidValueError(
            f"{parameter_name} names {len(keys)} jobs and the limit is {MAX_FOLLOW_UP_JOBS}."
        )
    return keys


def _parse_time_limit(value: timedelta | str | None, parameter_name: str) -> timedelta | None:
    if value is None:
        return None
    duration = parse_duration(value, parameter_name)
    if duration < ONE_MS:
        raise InvalidValueError(
            f"{parameter_name} must be at least 1 ms, not {value!r}. Omit it for no limit."
        )
    return duration


def _check_queue_name(queue: str) -> str:
    check_name(queue, "queue name")
    if "," in queue or queue != queue.strip():  # A worker's --queue option could not express it.
        raise InvalidValueError(f"A job has one queue, with no comma or outer space, not {queue!r}.")
    return queue


def _inherit_task_options(initializer: _Initializer) -> _Initializer:
    """Use a task's options for the arguments that the caller omits, which the initializer cannot detect."""

    @functools.wraps(initializer)
    def initialize(self: object, job: object, *args: object, **options: object) -> None:
        if isinstance(job, TaskBase):
            options = {**job.job_options, **options}
        initializer(self, job, *args, **options)

    return cast(_Initializer, initialize)


class JobDetail:
    """One job. `job` is a Job class, a function, a task, or the name of one (`"app.jobs:Report"`)."""

    @_inherit_task_options
    def __init__(
        self,
        job: JobCode | str,
        name: JobKey | str | None = None,
        group: str | None = None,
        *,
        description: str | None = None,
        job_data_map: Mapping[str, Any] | None = None,
        queue: str = DEFAULT_QUEUE,
        durable: bool = False,
        requests_recovery: bool = True,
        overlap: Overlap | str = Overlap.ALLOW,
        timeout: timedelta | str | None = None,
        retry: Retry | None = None,
        on_success: "JobRef | Iterable[JobRef]" = (),
        on_failure: "JobRef | Iterable[JobRef]" = (),
        stateful: bool = False,
        isolated: bool = False,
        limits: Limit | Iterable[Limit] = (),
        fairness_key: str | None = None,
        deadline: timedelta | str | None = None,
    ) -> None:
        self.usage_token: UsageToken | None = None
        """Reserves `class_name` for this job's code. None if the code was given by name."""
        if isinstance(job, str):
            self.class_name = check_name(job, "job class name")
        else:
            self.class_name, self.usage_token = reserve_job_code(job)
        if isinstance(name, JobKey):
            self.key = name
        else:
            self.key = JobKey(os.urandom(12).hex() if name is None else name, group)
        self.description = None if description is None else parse_text(description, "description")
        self.job_data_map = serialization.decode_map(serialization.encode_map(job_data_map))
        self.queue = _check_queue_name(queue)
        self.durable = parse_bool(durable, "durable")
        self.requests_recovery = parse_bool(requests_recovery, "requests_recovery")
        self.timeout = _parse_time_limit(timeout, "timeout")
        if retry is not None and not isinstance(retry, Retry):
            raise InvalidValueError(f"retry must be a Retry, such as Retry(attempts=3), not {retry!r}.")
        self.retry = retry
        self.on_success = _parse_follow_up_jobs(on_success, "on_success")
        self.on_failure = _parse_follow_up_jobs(on_failure, "on_failure")
        self._overlap = overlap if isinstance(overlap, Overlap) else Overlap(overlap)
        self._stateful = parse_bool(stateful, "stateful")
        self.isolated = parse_bool(isolated, "isolated")
        self.limits = () if limits == () else parse_limits(limits)
        self.fairness_key = None if fairness_key is None else check_name(fairness_key, "fairness_key")
        self.deadline = _parse_time_limit(deadline, "deadline")

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def group(self) -> str:
        return self.key.group

    @property
    def job_class(self) -> JobCode | None:
        """The class or function, if it is registered in this process."""
        return JOB_REGISTRY.get(self.class_name)

    @property
    def stateful(self) -> bool:
        """Whether the data map is stored after each run, by option or by a class in this process."""
        return self._stateful or get_class_flags(self.job_class).stateful

    @property
    def overlap(self) -> Overlap:
        if self._overlap is Overlap.ALLOW and (self._stateful or get_class_flags(self.job_class).exclusive):
            return Overlap.WAIT
        return self._overlap

    def spec(self) -> dict[str, Any]:
        """Return the options that differ from their defaults as plain data, without key and data map."""
        # The order of the entries is part of the stored bytes, which are compared to detect a change.
        options = {
            "job": self.class_name,
            "description": self.description,
            "queue": None if self.queue == DEFAULT_QUEUE else self.queue,
            "durable": self.durable or None,
            "requests_recovery": None if self.requests_recovery else False,
            "overlap": None if self._overlap is Overlap.ALLOW else self._overlap.value,
            "stateful": self._stateful or None,
            "timeout": self.timeout and self.timeout // ONE_MS,
            "retry": self.retry and self.retry.spec(),
            "on_success": list(map(str, self.on_success)) or None,
            "on_failure": list(map(str, self.on_failure)) or None,
            "isolated": self.isolated or None,
            "limits": list(map(Limit.spec, self.limits)) or None,
            "fairness_key": self.fairness_key,
            "deadline": self.deadline and self.deadline // ONE_MS,
        }
        return {name: value for name, value in options.items() if value is not None}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any], key: JobKey) -> Self:
        """Build a job with an empty data map from the result of `spec`."""
        options = dict(spec)
        for name in options.keys() & {"timeout", "deadline"}:
            options[name] *= ONE_MS
        if "retry" in options:
            options["retry"] = Retry.from_spec(options["retry"])
        if "limits" in options:
            options["limits"] = list(map(Limit.from_spec, options["limits"]))
        return cls(name=key, **options)

    def with_identity(self, key: JobKey, job_data_map: JobDataMap) -> Self:
        """Return a copy with another key and data map. `job_data_map` itself is not copied."""
        copy = object.__new__(type(self))
        copy.__dict__ = {**self.__dict__, "key": key, "job_data_map": job_data_map}
        return copy

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, JobDetail):
            return NotImplemented
        return (self.key, self.spec(), self.job_data_map) == (other.key, other.spec(), other.job_data_map)

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"JobDetail({self.class_name!r}, name={str(self.key)!r})"


JobRef: TypeAlias = JobDetail | TaskBase | JobKey | str


def to_job_key(job: JobRef) -> JobKey:
    if isinstance(job, JobDetail):
        return job.key
    return JobKey.of(job.name if isinstance(job, TaskBase) else job)
