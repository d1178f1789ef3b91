"""A task call as a value: the packed arguments and the options with which it will be enqueued."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import msgspec

from redquartz_common.errors import InvalidValueError
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.signatures import FunctionSignature
from redquartz_common.serialization import Placeholder
from redquartz_common.timing.instants import to_ms
from redquartz_common.timing.parsing import parse_duration, parse_int, to_duration_ms
from redquartz_common.timing.triggers.base import DEFAULT_PRIORITY
from redquartz_common.validation import check_name

_Result_co = TypeVar("_Result_co", covariant=True)

CALL_OPTION_NAMES = frozenset({"priority", "delay", "at", "unique_key", "debounce", "max_delay"})
_MIN_PRIORITY, _MAX_PRIORITY = -(1 << 31), (1 << 31) - 1
_DEFAULT_MAX_DELAY_FACTOR = 10


def _parse_duration_ms(value: timedelta | str | None, parameter_name: str) -> int:
    return 0 if value is None else to_duration_ms(parse_duration(value, parameter_name))


class CallOptions(NamedTuple):
    """The options that determine when a call runs, and whether it duplicates another."""

    priority: int = DEFAULT_PRIORITY
    delay_ms: int = 0
    at_ms: int | None = None
    unique_key: str | None = None
    debounce_ms: int = 0
    max_delay_ms: int = 0
    retains_arguments: bool = False
    """Whether the arguments are kept with the outcome."""

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Validate those entries of `options` that are in CALL_OPTION_NAMES. None selects the default."""
        priority, at, unique_key = options.get("priority"), options.get("at"), options.get("unique_key")
        delay, debounce, max_delay = options.get("delay"), options.get("debounce"), options.get("max_delay")
        if delay is not None and at is not None:
            raise InvalidValueError("delay and at both set the time of the run. Pass only one of them.")
        debounce_ms = _parse_duration_ms(debounce, "debounce")
        max_delay_ms = _parse_duration_ms(max_delay, "max_delay")
        if max_delay is None:
            max_delay_ms = debounce_ms * _DEFAULT_MAX_DELAY_FACTOR
        elif max_delay_ms < debounce_ms:
            raise InvalidValueError(
                f"max_delay ({max_delay}) must not be shorter than debounce ({debounce})."
            )
        return cls(
            DEFAULT_PRIORITY
            if priority is None
            else parse_int(priority, "priority", _MIN_PRIORITY, _MAX_PRIORITY),
            _parse_duration_ms(delay, "delay"),
            None if at is None else to_ms(at, "at"),
            None if unique_key is None else check_name(unique_key, "unique_key"),
            debounce_ms,
            max_delay_ms,
        )

    def check_complete(self) -> None:
        """Check the rules between options that a later `using` call could still have satisfied."""
        if self.max_delay_ms and not self.debounce_ms:
            raise InvalidValueError("max_delay limits debounce, so it needs debounce= too.")
        if self.debounce_ms and self.unique_key is None:
            raise InvalidValueError("debounce needs unique_key=, which identifies the calls to combine.")
        if self.debounce_ms and (self.delay_ms or self.at_ms is not None):
            raise InvalidValueError("debounce sets the time of the run, so it excludes delay and at.")


DEFAULT_CALL_OPTIONS = CallOptions()


@dataclass(eq=False)
class TaskTemplate:
    """What the calls of one task with the same job options share. It is compared by identity."""

    job: JobDetail
    """The job under which the task is registered, with the decorator's options."""
    run_job: JobDetail
    """`job` with the overrides of `using`. It is `job` itself if there are none."""
    signature: FunctionSignature
    encoded_task: Any = field(default=None, init=False, repr=False)
    """Cached by store/calls.py. A global cache would keep `job` alive, and so its class name reserved."""

    @cached_property
    def name(self) -> str:
        return str(self.job.key)


class TaskCall(msgspec.Struct, Generic[_Result_co], frozen=True):
    """A validated call that has not been sent. Pass it to `Scheduler.enqueue` or `Workflow.add`."""

    template: TaskTemplate
    options: CallOptions
    packed_arguments: bytes
    """A packed data map."""
    key_arguments: Mapping[str, Any]
    """The arguments that the job's limits and its fairness key refer to."""
    placeholders: tuple[Placeholder, ...]
    """The results of workflow steps that occur in the arguments."""

    @property
    def name(self) -> str:
        """The task's name, which is its job key."""
        return self.template.name

    def __hash__(self) -> int:
        return hash((self.template, self.options, self.packed_arguments))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, TaskCall)
            and self.template is other.template
            and (self.options, self.packed_arguments) == (other.options, other.packed_arguments)
        )

    def __repr__(self) -> str:
        return f"TaskCall({self.name!r})"
