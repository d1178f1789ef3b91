"""Defines the options, previews and stored form that all triggers share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, ClassVar, Protocol, Self, TypedDict

from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.redaction import mask_value
from redquartz_common.serialization import encode_map, is_equal
from redquartz_common.timing.calendars import Calendar
from redquartz_common.timing.enums import Misfire
from redquartz_common.timing.instants import (
    FIRST_MS,
    FIRST_YEAR,
    LAST_MS,
    LAST_YEAR,
    ONE_MS,
    ceil_ms,
    from_ms,
    to_ms,
)
from redquartz_common.timing.parsing import (
    format_duration,
    parse_duration,
    parse_int,
    parse_misfire_policy,
    parse_text,
    to_duration_ms,
)
from redquartz_common.timing.rule import Rule
from redquartz_common.timing.timeline import Timeline
from redquartz_common.timing.timezones import get_timezone_name, parse_timezone
from redquartz_common.validation import check_name

DEFAULT_PRIORITY = 5
DEFAULT_MISFIRE_THRESHOLD = timedelta(seconds=60)
NO_JITTER = timedelta(0)
_NON_SCHEDULE_FIELDS = {
    "end",
    "calendar",
    "description",
    "priority",
    "misfire",
    "misfire_threshold",
    "jitter",
}


class HasJobKey(Protocol):
    @property
    def key(self) -> JobKey | None: ...


class TriggerOptions(TypedDict, total=False):
    """The keyword arguments that every trigger accepts."""

    name: str | TriggerKey | None
    group: str | None
    job: JobKey | str | HasJobKey | None
    description: str | None
    start: datetime | None
    end: datetime | None
    tz: str | tzinfo | None
    job_data_map: Mapping[str, Any] | None
    priority: int
    calendar: str | Calendar | None
    misfire: Misfire | str
    misfire_threshold: timedelta | str | None
    jitter: timedelta | str | None


def _parse_trigger_key(name: str | TriggerKey | None, group: str | None) -> TriggerKey:
    if name is None:
        raise InvalidValueError(f"A trigger in the group {group!r:.80} needs a name too.")
    return TriggerKey.of(name) if group is None else TriggerKey(name, group)  # type: ignore[arg-type]


def _parse_whole_ms(value: timedelta | str, parameter_name: str) -> timedelta:
    """Parse a duration and round it up to the millisecond, which is the stored resolution."""
    return ONE_MS * to_duration_ms(parse_duration(value, parameter_name))


def _parse_misfire(value: Misfire | str, trigger_kind: str) -> Misfire:
    policy = value if isinstance(value, Misfire) else parse_misfire_policy(value)
    if policy is Misfire.RESUME and trigger_kind != "simple":
        raise InvalidValueError(
            "Misfire.RESUME shifts the schedule, which only a SimpleTrigger allows. "
            "Use FIRE_ONCE, SKIP or FIRE_ALL."
        )
    return policy


def _parse_bounds(start: datetime | None, end: datetime | None) -> tuple[int | None, int | None]:
    """Convert `start` and `end` to instants, rounding both inwards."""
    start_ms = None if start is None else ceil_ms(start, "start")
    end_ms = None if end is None else min(to_ms(end, "end"), LAST_MS)
    if any(bound_ms is not None and not FIRST_MS <= bound_ms <= LAST_MS for bound_ms in (start_ms, end_ms)):
        raise InvalidValueError(f"start and end must be in the years {FIRST_YEAR} to {LAST_YEAR}.")
    if start and end and start_ms is not None and end_ms is not None and end_ms < start_ms:
        if end.astimezone(UTC) < start.astimezone(UTC):
            raise InvalidValueError(
                f"end ({end}) is before start ({start}), so the trigger would never fire."
            )
        return start_ms, start_ms  # Both are within one millisecond, and rounding reversed their order.
    return start_ms, end_ms


def get_schedule_fields(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a trigger's spec that generate its times. `end` and `calendar` only filter."""
    # A simple trigger's zone affects only its calendar.
    return {
        name: value
        for name, value in spec.items()
        if name not in _NON_SCHEDULE_FIELDS and (name, spec["kind"]) != ("tz", "simple")
    }


class Trigger(ABC):
    """Defines when a job runs. Treat it as immutable: to change a stored trigger, store a new one.

    `start` and `end` are inclusive. `start` defaults to the time at which the trigger is first stored.
    `tz` is the time zone of its wall times and of its calendar's days.
    """

    __slots__ = (
        "anchor_ms",
        "calendar",
        "description",
        "end_ms",
        "jitter",
        "job_data_map",
        "job_key",
        "key",
        "misfire",
        "misfire_threshold",
        "next_fire_time",
        "previous_fire_time",
        "priority",
        "start_ms",
        "tz",
    )

    kind: ClassVar[str]
    """The type's name in stored specs."""

    def __init__(
        self,
        *,
        name: str | TriggerKey | None = None,
        group: str | None = None,
        job: JobKey | str | HasJobKey | None = None,
        description: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        tz: str | tzinfo | None = None,
        job_data_map: Mapping[str, Any] | None = None,
        priority: int = DEFAULT_PRIORITY,
        calendar: str | Calendar | None = None,
        misfire: Misfire | str = Misfire.FIRE_ONCE,
        misfire_threshold: timedelta | str | None = None,
        jitter: timedelta | str | None = None,
    ) -> None:
        self.key = None if name is None and group is None else _parse_trigger_key(name, group)
        self.job_key = None if job is None else JobKey.of(getattr(job, "key", job))  # type: ignore[arg-type]
        self.description = None if description is None else parse_text(description, "description")
        self.start_ms, self.end_ms = (
            (None, None) if start is None and end is None else _parse_bounds(start, end)
        )
        self.tz = parse_timezone(tz)
        if job_data_map is not None:
            encode_map(job_data_map)  # Raises if a value cannot be stored.
        self.job_data_map = JobDataMap(job_data_map or ())
        self.priority = (
            priority if priority is DEFAULT_PRIORITY else parse_int(priority, "priority", -(2**31), 2**31 - 1)
        )
        if calendar is not None and not isinstance(calendar, Calendar):
            check_name(calendar, "calendar name")
        self.calendar = calendar
        self.misfire = misfire if misfire is Misfire.FIRE_ONCE else _parse_misfire(misfire, self.kind)
        self.misfire_threshold = (
            DEFAULT_MISFIRE_THRESHOLD
            if misfire_threshold is None
            else _parse_whole_ms(misfire_threshold, "misfire_threshold")
        )
        self.jitter = NO_JITTER if jitter is None else _parse_whole_ms(jitter, "jitter")
        # These are set only on a trigger that was read from the store.
        self.anchor_ms: int | None = None
        self.next_fire_time: datetime | None = None
        self.previous_fire_time: datetime | None = None

    @abstractmethod
    def compile_rule(self, seed: str) -> Rule:
        """Compile the rule for a trigger whose key is `seed`."""

    @abstractmethod
    def get_rule_arguments(self) -> dict[str, Any]:
        """Return the arguments that are specific to this type, in stored form, omitting defaults."""

    @abstractmethod
    def _describe_rule(self) -> str: ...

    @classmethod
    def from_stored_arguments(cls, arguments: dict[str, Any]) -> Self:
        """Create a trigger from common options and the result of `get_rule_arguments`."""
        return cls(**arguments)

    @property
    def uses_seed(self) -> bool:
        """Whether the times depend on the trigger's key."""
        return False

    @property
    def _has_finite_rule(self) -> bool:
        """Whether the rule has a last time even without `end`."""
        return False

    @property
    def is_one_off(self) -> bool:
        return False

    @property
    def is_endless(self) -> bool:
        """Whether every scheduled time is certain to be followed by another."""
        return self.end_ms is None and self.calendar is None and not self._has_finite_rule

    @property
    def _seed(self) -> str:
        return str(self.key or self.job_key or "")

    @property
    def _effective_start_ms(self) -> int | None:
        return self.start_ms if self.anchor_ms is None else self.anchor_ms

    @property
    def start(self) -> datetime | None:
        return None if self.start_ms is None else from_ms(self.start_ms)

    @property
    def end(self) -> datetime | None:
        return None if self.end_ms is None else from_ms(self.end_ms)

    @property
    def final_fire_time(self) -> datetime | None:
        """The last scheduled time. None if there is none, or if it depends on a start that is not yet set."""
        anchor_ms = self._effective_start_ms
        if anchor_ms is None and self.kind == "cron":
            anchor_ms = 0  # Cron times do not depend on the start.
        if anchor_ms is None or (self.end_ms is None and not self._has_finite_rule):
            return None
        last_ms = Timeline(self, self._seed).find_latest_allowed_time(anchor_ms, LAST_MS, anchor_ms)
        return None if last_ms is None else from_ms(last_ms)

    def fire_times(self, after: datetime | None = None, count: int = 10) -> list[datetime]:
        """Return up to `count` scheduled times in UTC, strictly after `after`, or from now on.

        A trigger without a start is treated as if it had been stored at `after`. An inline calendar is
        applied, but a named calendar and jitter are not.
        """
        parse_int(count, "count", 0, 2**63)
        origin_ms = max(to_ms(datetime.now(UTC) if after is None else after, "after"), FIRST_MS)
        anchor_ms = origin_ms if self._effective_start_ms is None else self._effective_start_ms
        timeline = Timeline(self, self._seed)
        times: list[datetime] = []
        after_ms = origin_ms - 1 if after is None else origin_ms
        while len(times) < count and (next_ms := timeline.find_first_time(after_ms, anchor_ms)) is not None:
            times.append(from_ms(next_ms))
            after_ms = next_ms
        return times

    def get_fire_time_after(self, after: datetime | None = None) -> datetime | None:
        """Return the first of `fire_times(after)`, or None if there is none."""
        return next(iter(self.fire_times(after, 1)), None)

    def describe(self) -> str:
        """Describe the schedule in English."""
        description = self._describe_rule()
        if self.tz is not UTC:
            description += f" ({get_timezone_name(self.tz)})"
        for label, bound in (("starting", self.start), ("until", self.end)):
            if bound is not None:
                description += f", {label} {bound.astimezone(self.tz):%Y-%m-%d %H:%M:%S %Z}"
        if self.jitter:
            description += f", up to {format_duration(self.jitter)} later"
        if isinstance(self.calendar, Calendar):
            description += f". {self.calendar.describe()}"
        elif self.calendar is not None:
            description += f", except as the calendar {self.calendar!r} excludes"
        return description

    def get_rule_spec(self) -> dict[str, Any]:
        """Return the fields of `spec` that determine the scheduled times."""
        spec = {"kind": self.kind, **self.get_rule_arguments()}
        if self.tz is not UTC:
            spec["tz"] = get_timezone_name(self.tz)
        if self.start_ms is not None:
            spec["start"] = self.start_ms
        if self.end_ms is not None:
            spec["end"] = self.end_ms
        if self.calendar is not None:
            spec["calendar"] = self.calendar if isinstance(self.calendar, str) else self.calendar.spec()
        return spec

    def spec(self) -> dict[str, Any]:
        """Return the stored form of the definition, which omits the keys, the data map and defaults."""
        spec = self.get_rule_spec()
        if self.description is not None:
            spec["description"] = self.description
        if self.priority != DEFAULT_PRIORITY:
            spec["priority"] = self.priority
        if self.misfire is not Misfire.FIRE_ONCE:
            spec["misfire"] = self.misfire.value
        if self.misfire_threshold != DEFAULT_MISFIRE_THRESHOLD:
            spec["misfire_threshold"] = to_duration_ms(self.misfire_threshold)
        if self.jitter:
            spec["jitter"] = to_duration_ms(self.jitter)
        return spec

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Trigger)
            and (self.key, self.job_key, self.spec()) == (other.key, other.job_key, other.spec())
            and is_equal(self.job_data_map, other.job_data_map)
        )

    def __hash__(self) -> int:
        return hash((self.kind, self.key, self.job_key, self.start_ms, repr(self.get_rule_arguments())))

    def __repr__(self) -> str:
        fields = {
            "name": self.key and str(self.key),
            "job": self.job_key and str(self.job_key),
            **self.spec(),
        }
        del fields["kind"]
        for name in fields.keys() & {"start", "end"}:
            fields[name] = from_ms(fields[name]).isoformat()
        for name in fields.keys() & {"interval", "misfire_threshold", "jitter"}:
            if isinstance(duration := getattr(self, name), timedelta):
                fields[name] = format_duration(duration)
        fields.update(calendar=self.calendar, job_data_map=mask_value(self.job_data_map) or None)
        arguments = ", ".join(f"{name}={value!r}" for name, value in fields.items() if value is not None)
        return f"{type(self).__name__}({arguments})"
