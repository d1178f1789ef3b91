"""Builds a trigger from its identity, its bounds and a schedule."""

from datetime import datetime, timedelta
from typing import Any, Self

from redquartz.builders.options import DescribedBuilder
from redquartz.builders.schedules import (
    CronScheduleBuilder,
    ScheduleBuilder,
    SimpleScheduleBuilder,
    create_schedule_builder,
)
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.timing import Calendar, SimpleTrigger, Trigger
from redquartz_common.timing.triggers.base import HasJobKey

_COPIED_OPTIONS = ("description", "start", "end", "priority", "calendar", "misfire_threshold", "jitter")


class TriggerBuilder(DescribedBuilder):
    """Builds a trigger. By default it fires once, at the time at which it is stored."""

    def __init__(self) -> None:
        super().__init__()
        self._schedule: ScheduleBuilder = SimpleScheduleBuilder()

    @classmethod
    def create(cls) -> Self:
        return cls()

    new_trigger = create

    @classmethod
    def from_trigger(cls, trigger: Trigger) -> Self:
        """Create a builder with the options of `trigger`, like Quartz's `Trigger.getTriggerBuilder`."""
        if not isinstance(trigger, Trigger):
            raise InvalidValueError(f"from_trigger takes a trigger, not {trigger!r:.80}.")
        builder = cls().with_schedule(create_schedule_builder(trigger)).set_job_data(trigger.job_data_map)
        options = {name: getattr(trigger, name) for name in _COPIED_OPTIONS}
        return builder._set_options(name=trigger.key, job=trigger.job_key, **options)

    def _set_options(self, **options: Any) -> Self:
        SimpleTrigger(**options)  # Validate now, so that the call that passed an invalid value raises.
        return super()._set_options(**options)

    def with_identity(self, name: str | TriggerKey, group: str | None = None) -> Self:
        return self._set_options(name=name, group=group)

    def for_job(self, job: JobKey | str | HasJobKey, group: str | None = None) -> Self:
        return self._set_options(job=job if group is None else JobKey(job, group))  # type: ignore[arg-type]

    def with_priority(self, priority: int) -> Self:
        return self._set_options(priority=priority)

    def modified_by_calendar(self, calendar: str | Calendar | None) -> Self:
        return self._set_options(calendar=calendar)

    def start_at(self, start: datetime) -> Self:
        return self._set_options(start=start)

    def start_now(self) -> Self:
        """Start when the trigger is first stored, by Redis's clock. Storing it again has no effect."""
        return self._set_options(start=None)

    def end_at(self, end: datetime | None) -> Self:
        return self._set_options(end=end)

    def with_jitter(self, jitter: timedelta | str) -> Self:
        return self._set_options(jitter=jitter)

    def with_misfire_threshold(self, threshold: timedelta | str) -> Self:
        return self._set_options(misfire_threshold=threshold)

    def with_schedule(self, schedule: ScheduleBuilder) -> Self:
        if not isinstance(schedule, ScheduleBuilder):
            raise InvalidValueError(
                "with_schedule takes a schedule builder, such as CronScheduleBuilder.cron_schedule(...), "
                f"not {schedule!r:.80}."
            )
        self._schedule = schedule
        return self

    def with_cron_schedule(self, expression: str) -> Self:
        return self.with_schedule(CronScheduleBuilder.cron_schedule(expression))

    def build(self) -> Trigger:
        return self._schedule.build(**self._options)
