"""Stores and deletes jobs, triggers and calendars."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from redquartz.client import Service, TriggerRef, parse_job_pair, to_trigger_key
from redquartz.reconcile.definitions import DefinitionCache, TriggerDefinition, validate_trigger
from redquartz.reconcile.job_write import create_job_write, get_new_record, make_already_exists_error
from redquartz.reconcile.plan import JobPlan, JobRequest
from redquartz.reconcile.write import list_restart_requests, reposition_triggers, write_requests
from redquartz_common import serialization, tracing
from redquartz_common.errors import InvalidValueError, ObjectAlreadyExistsError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.job_detail import JobDetail, JobRef, to_job_key
from redquartz_common.store.retention import clear_records
from redquartz_common.store.schema.data_map import add_version_prefix, is_written_by_run, strip_version_prefix
from redquartz_common.store.schema.job_record import get_job_generation_id
from redquartz_common.store.schema.trigger_record import TriggerRecord
from redquartz_common.timing import Calendar, Trigger, from_ms
from redquartz_common.validation import check_name

Triggers = Trigger | Iterable[Trigger]


def _to_list(values: object) -> list[Any]:
    """Convert an iterable to a list. Any other value, and a string, becomes a list of one item."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


class _RequestBuilder:
    """Groups the arguments of one call into one request per job, and drops repeated definitions."""

    def __init__(self, replace: bool) -> None:
        self.requests: dict[str, JobRequest] = {}
        self._replace = replace
        self._cache = DefinitionCache()
        self._named_triggers: dict[str, tuple[str, Trigger]] = {}

    def add_job(self, job: JobDetail, triggers: object) -> None:
        key = str(job.key)
        request = self.requests.get(key)
        if request is None:
            request = self.requests[key] = JobRequest(key, self._cache.define_job(job), [], self._replace)
        elif request.job is not job and request.job != job:
            raise InvalidValueError(f"The job {key!r} is given twice, with different definitions.")
        for trigger in (triggers,) if isinstance(triggers, Trigger) else _to_list(triggers):
            definition = self._cache.define_trigger(validate_trigger(trigger, key))
            if definition.key:
                first_use = self._named_triggers.setdefault(definition.key, (key, trigger))
                if first_use != (key, trigger):
                    raise InvalidValueError(
                        f"The trigger {definition.key!r} is given twice, with different definitions or jobs."
                    )
            request.triggers.append(definition)

    def build_requests(self) -> list[JobRequest]:
        for request in self.requests.values():
            if len(request.triggers) > 1:
                request.triggers = list(
                    {trigger.fingerprint: trigger for trigger in request.triggers}.values()
                )
        return list(self.requests.values())


def build_requests(pairs: Iterable[object], replace: bool) -> list[JobRequest]:
    builder = _RequestBuilder(replace)
    for job, triggers in map(parse_job_pair, pairs):
        builder.add_job(job, triggers)
    return builder.build_requests()


def _get_first_fire_time(plan: JobPlan) -> datetime:
    return from_ms(min(record.next_ms for record in plan.records.values()))


class Scheduling(Service):
    def _write_requests(self, requests: Sequence[JobRequest]) -> list[JobPlan]:
        self._client.stored_code.record_jobs(request.job for request in requests)
        with tracing.trace_scheduling(len(requests), requests[0].key if requests else ""):
            plans = write_requests(self._store, requests, tracing.get_traceparent())
        if self.listener_manager.scheduler_listeners:
            for request, plan in zip(requests, plans, strict=True):
                self._emit_write_events(request, plan)
        if restarts := list_restart_requests(self._store, requests, plans):
            restart_plans = {plan.write.job: plan for plan in self._write_requests(restarts)}
            return [restart_plans.get(plan.write.job, plan) for plan in plans]
        return plans

    def _emit_write_events(self, request: JobRequest, plan: JobPlan) -> None:
        listeners = self.listener_manager
        if get_new_record(plan.write):
            listeners.emit_event("job_added", request.job)
        for key in plan.write.deleted_trigger_keys:
            listeners.emit_event("job_unscheduled", TriggerKey.stored(key))
        for write in plan.write.trigger_writes:
            packed_map = write.map if isinstance(write.map, bytes) else None
            listeners.emit_event(
                "job_scheduled", TriggerRecord.parse(write.record).to_trigger(write.key, packed_map)
            )

    def schedule_job(
        self, job: JobDetail | Trigger, trigger: Triggers | None = None, replace: bool = False
    ) -> datetime:
        """Store a job with its trigger(s), or a trigger for a stored job. Return the first fire time.

        Storing the same definition again changes nothing. A different one raises ObjectAlreadyExistsError
        unless `replace` is set. The job and its unnamed or same-named triggers are then replaced
        atomically, and pauses and a stateful job's data are kept.
        """
        if isinstance(job, Trigger) and trigger is None:
            if job.job_key is None:
                raise InvalidValueError(
                    "The trigger names no job. Pass job=, or call schedule_job(job, trigger)."
                )
            request = JobRequest(str(job.job_key), None, [TriggerDefinition.create(job)], replace)
        else:
            (request,) = build_requests([(job, () if trigger is None else trigger)], replace)
        if not request.triggers:
            raise InvalidValueError("schedule_job needs a trigger. To store a job without one, use add_job.")
        (plan,) = self._write_requests([request])
        return _get_first_fire_time(plan)

    def schedule_jobs(
        self, jobs: Iterable[tuple[JobDetail, Triggers]] | Mapping[JobDetail, Triggers], replace: bool = False
    ) -> None:
        """Store many jobs as `schedule_job` does. If any is invalid, nothing is stored."""
        pairs = list(jobs.items() if isinstance(jobs, Mapping) else jobs)
        self._write_requests(build_requests(pairs, replace))

    def add_job(
        self, job: JobDetail, replace: bool = False, store_non_durable_while_awaiting_scheduling: bool = False
    ) -> None:
        """Store a job without changing its triggers. A new job must be durable."""
        (request,) = build_requests([(job, ())], replace)
        request.allows_no_trigger = store_non_durable_while_awaiting_scheduling
        self._write_requests([request])

    def reschedule_job(self, key: TriggerRef, trigger: Trigger) -> datetime | None:
        """Replace a trigger, keeping its job and its pause state. Return None if it does not exist."""
        old_key = to_trigger_key(key)
        (status,) = self._store.catalog.get_trigger_statuses([str(old_key)])
        if status.record is None:
            return None
        job_key = status.record.job.decode()
        trigger = copy.copy(validate_trigger(trigger, job_key))
        trigger.key = trigger.key or old_key
        if trigger.key != old_key and self._store.catalog.check_exists("trigger", str(trigger.key)):
            raise ObjectAlreadyExistsError(f"Another trigger is stored as '{trigger.key}'.")
        request = JobRequest(
            job_key,
            None,
            [TriggerDefinition.create(trigger)],
            replace=True,
            removed_keys=[str(old_key)],
            restarts_unchanged=True,
        )
        (plan,) = self._write_requests([request])
        return _get_first_fire_time(plan)

    def unschedule_job(self, key: TriggerRef) -> bool:
        """Delete a trigger and return whether it existed. The last one also deletes a non-durable job."""
        return self.unschedule_jobs([key])

    def unschedule_jobs(self, keys: Iterable[TriggerRef]) -> bool:
        """Delete triggers, and return whether all of them existed."""
        requested_keys = {str(to_trigger_key(key)) for key in _to_list(keys)}
        deleted_keys = self._store.writer.delete_triggers(requested_keys)
        for key in deleted_keys:
            self.listener_manager.emit_event("job_unscheduled", TriggerKey.stored(key))
        return len(deleted_keys) == len(requested_keys)

    def delete_job(self, key: JobRef) -> bool:
        """Delete a job and its triggers. Its queued runs are skipped, and started runs finish."""
        return self.delete_jobs([key])

    def delete_jobs(self, keys: Iterable[JobRef]) -> bool:
        """Delete jobs, and return whether all of them existed."""
        requested_keys = {str(to_job_key(key)) for key in _to_list(keys)}
        job_keys, trigger_keys = self._store.writer.delete_jobs(requested_keys)
        for key in trigger_keys:
            self.listener_manager.emit_event("job_unscheduled", TriggerKey.stored(key))
        for key in job_keys:
            self.listener_manager.emit_event("job_deleted", JobKey.stored(key))
        return len(job_keys) == len(requested_keys)

    def update_job_data(self, key: JobRef, data: Mapping[str, Any], remove: Iterable[str] = ()) -> None:
        """Set and remove entries of a job's data map. A concurrent run overwrites only those it changes."""
        job_key, removed_names = str(to_job_key(key)), set(_to_list(remove))
        updates = serialization.decode_map(serialization.encode_map(data))
        while True:
            stored = self._store.catalog.load_job(job_key)
            entries = {**serialization.decode_map(strip_version_prefix(stored.map)), **updates}
            packed_map = serialization.encode_map(
                {name: entries[name] for name in entries if name not in removed_names}
            )
            new_map = add_version_prefix(packed_map, written_by_run=is_written_by_run(stored.map))
            write = create_job_write(job_key, get_job_generation_id(stored.record), None, new_map, stored.map)
            if not self._store.writer.write_jobs([write]):
                return

    def add_calendar(
        self, name: str, calendar: Calendar, replace: bool = False, update_triggers: bool = True
    ) -> None:
        """Store a calendar under a name that triggers can use.

        New exclusions apply immediately. `update_triggers` also recomputes each trigger's next fire time,
        which restores times that only the old calendar excluded.
        """
        if not isinstance(calendar, Calendar):
            raise InvalidValueError(
                f"Expected a calendar, such as HolidayCalendar([...]), not {calendar!r:.80}."
            )
        outcome = self._store.writer.write_calendar(check_name(name, "calendar's name"), calendar, replace)
        if outcome == "exists":
            raise make_already_exists_error("calendar", name)
        if outcome == "stored" and update_triggers:
            reposition_triggers(self._store, self._store.catalog.list_calendar_users(name))

    def delete_calendar(self, name: str) -> bool:
        """Delete a calendar and return whether it existed. Raises SchedulerError while a trigger uses it."""
        return self._store.writer.delete_calendar(check_name(name, "calendar's name"))

    def clear(self) -> None:
        """Delete every job, trigger, calendar and group pause of the namespace, and all records of runs."""
        catalog, writer = self._store.catalog, self._store.writer
        writer.delete_jobs(catalog.list_keys("job"), deletes_history=True)
        writer.delete_triggers(catalog.list_keys("trigger"))
        for name in catalog.list_calendar_names():
            writer.delete_calendar(name)
        writer.set_paused(False, groups=list(catalog.list_paused_groups()))
        clear_records(self._store.session)
        self.listener_manager.emit_event("scheduling_data_cleared")
