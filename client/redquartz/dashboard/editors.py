"""Reads, saves and deletes definitions as schedule file entries, for the forms and the HTTP API alike."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from redquartz.dashboard.context import ANY_VERSION, NO_VERSION, RequestContext
from redquartz.dashboard.errors import DeclaredDefinitionError, ObjectInUseError, VersionConflictError
from redquartz.dashboard.masked_values import restore_stored_values, to_displayed_value
from redquartz.declared.entry_builder import build_calendar_entry, build_job_entry, build_trigger_entry
from redquartz.declared.entry_parser import (
    check_table,
    parse_calendar_entry,
    parse_job_entry,
    parse_trigger_entry,
)
from redquartz.formatting import format_truncated_list, to_json_value
from redquartz.inspection import make_not_found_error
from redquartz.inspection.dashboard_state import get_shared_state
from redquartz.inspection.definitions import DefinitionReader
from redquartz_common.errors import InvalidValueError, NotFoundError, SchedulerError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.timing import Trigger
from redquartz_common.validation import check_name

Entry: TypeAlias = dict[str, Any]
_VERSION_LENGTH = 24


@dataclass(frozen=True, slots=True)
class StoredDefinition:
    entry: Entry
    """The definition with its secrets."""
    declaration: str | None = None
    """Where it is declared, in words, or None if it is not declared."""
    salt: bytes = b""
    """Stored and never shown, so that `version` cannot be used to test guesses of a secret."""

    @property
    def version(self) -> str:
        return hashlib.sha256(self.salt + ascii(to_json_value(self.entry)).encode()).hexdigest()[
            :_VERSION_LENGTH
        ]

    @property
    def displayed_entry(self) -> Entry:
        return dict(to_displayed_value(self.entry))


@contextmanager
def report_invalid_values() -> Iterator[None]:
    """Report a value that is too deep or too large for the parsers as InvalidValueError."""
    try:
        yield
    except (OverflowError, RecursionError, UnicodeError) as error:
        raise InvalidValueError(f"The definition contains a value that cannot be stored: {error}") from None


@contextmanager
def _report_conflict() -> Iterator[None]:
    """Convert the plain SchedulerError with which the API refuses to delete an object that is in use."""
    try:
        yield
    except SchedulerError as error:
        raise (ObjectInUseError(str(error)) if type(error) is SchedulerError else error) from None


class DefinitionEditor(ABC):
    object_type: ClassVar[str]

    def __init__(self, context: RequestContext) -> None:
        self._context, self._scheduler = context, context.scheduler
        self._definitions = DefinitionReader(context.scheduler)

    def parse_key(self, text: str) -> str:
        return check_name(text, f"{self.object_type} name")

    def describe_key(self, key: str) -> str:
        """Name the definition `key` for the audit log."""
        return key

    @abstractmethod
    def find_definition(self, key: str) -> StoredDefinition | None: ...

    @abstractmethod
    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None: ...

    @abstractmethod
    def _delete_entry(self, key: str) -> None: ...

    def get_definition(self, key: str) -> StoredDefinition:
        """Raise NotFoundError unless `key` is stored."""
        if (stored := self.find_definition(key)) is None:
            raise make_not_found_error(self.object_type, key)
        return stored

    def save_definition(self, key: str, submitted: Entry, expected_version: str | None) -> bool:
        """Store `submitted`, and return whether `key` is new. `expected_version` None accepts any state."""
        self._context.require_edits()
        with get_shared_state(self._scheduler).lock_edits(), report_invalid_values():
            stored = self.find_definition(key)
            self._check_editable(key, stored, expected_version)
            old_entry = stored.entry if stored else {}
            entry = restore_stored_values(submitted, old_entry)
            try:
                self._write_entry(key, entry, stored)
            except NotFoundError as error:  # The entry names a job or a calendar that does not exist.
                raise InvalidValueError(str(error)) from None
        changed_names = [name for name in {**entry, **old_entry} if entry.get(name) != old_entry.get(name)]
        detail = f"Changed {format_truncated_list(changed_names, 10) or 'nothing'}" if stored else "Created"
        self._context.record_change(f"save-{self.object_type}", self.describe_key(key), detail)
        return stored is None

    def delete_definition(self, key: str, expected_version: str | None = None) -> None:
        self._context.require_edits()
        with get_shared_state(self._scheduler).lock_edits():
            if expected_version is not None:
                self._check_editable(key, self.get_definition(key), expected_version)
            self._delete_entry(key)

    def _check_editable(
        self, key: str, stored: StoredDefinition | None, expected_version: str | None
    ) -> None:
        name = f"{self.object_type} {key!r}"
        if stored is not None:
            self._reject_declared(key, stored.declaration)
            if expected_version == NO_VERSION:
                raise VersionConflictError(f"The {name} already exists.")
        if expected_version in (None, NO_VERSION):
            return
        if stored is None or expected_version not in (ANY_VERSION, stored.version):
            change = "deleted" if stored is None else "changed"
            raise VersionConflictError(f"The {name} was {change} after you loaded it. Nothing was saved.")

    def _reject_declared(self, key: str, declaration: str | None) -> None:
        if declaration is not None:
            raise DeclaredDefinitionError(
                f"The {self.object_type} {key!r} is declared in {declaration}. Change it there and deploy it."
            )


class JobEditor(DefinitionEditor):
    """Edits a whole job: its options, its data map and all its triggers."""

    object_type = "job"

    def parse_key(self, text: str) -> str:
        return str(JobKey.of(text))

    def find_definition(self, key: str) -> StoredDefinition | None:
        if (job := self._scheduler.get_job_detail(key)) is None:
            return None
        summary = self._context.inspector.jobs.find_summary(key)
        is_task = summary is not None and summary.is_task
        declaration = "code, as a task" if is_task else self._definitions.describe_job_declaration(key)
        return StoredDefinition(self._build_entry(job), declaration, self._definitions.get_job_salt(key))

    def _build_entry(self, job: JobDetail) -> Entry:
        return build_job_entry(job, self._scheduler.get_triggers_of_job(job))

    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None:
        job, triggers = parse_job_entry(key, entry)
        old_triggers = self._scheduler.get_triggers_of_job(key)
        if triggers:
            self._scheduler.schedule_job(job, triggers, replace=True)
            # That call removes no named trigger, and unnamed ones only if it was given an unnamed one.
            new_keys = {trigger.key for trigger in triggers}
            old_triggers = [
                trigger
                for trigger in old_triggers
                if trigger.key not in new_keys
                and (None not in new_keys or "name" in build_trigger_entry(trigger))
            ]
        elif job.durable:
            self._scheduler.add_job(job, replace=True)
        else:
            raise InvalidValueError("A job without triggers must be durable. Add a trigger or set durable.")
        self._scheduler.unschedule_jobs(old_triggers)
        if stored is not None and job.stateful:  # Replacing a stateful job keeps its data map.
            self._update_data_map(key, stored.entry.get("job_data_map", {}), job.job_data_map)

    def _update_data_map(self, key: str, old_map: Mapping[str, Any], new_map: Mapping[str, Any]) -> None:
        """Write only the differences, so that a concurrent run's changes to other entries survive."""
        changes = {
            name: value
            for name, value in new_map.items()
            if name not in old_map or repr(old_map[name]) != repr(value)
        }
        self._scheduler.update_job_data(key, changes, remove=old_map.keys() - new_map.keys())

    def _delete_entry(self, key: str) -> None:
        self._reject_declared(key, self._definitions.describe_job_declaration(key))
        if not self._scheduler.delete_job(key):
            raise make_not_found_error("job", key)


class JobOptionsEditor(JobEditor):
    """Edits a stored job's options alone, so that a run that updates its data map causes no conflict."""

    def _build_entry(self, job: JobDetail) -> Entry:
        entry = build_job_entry(job, [])
        options = {name: value for name, value in entry.items() if name not in ("job_data_map", "triggers")}
        return options | {"durable": job.durable}

    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None:
        if entry.keys() & {"job_data_map", "triggers"}:
            raise InvalidValueError("Edit job_data_map and triggers with their own forms, on the job's page.")
        if (stored_job := self._scheduler.get_job_detail(key)) is None:
            raise make_not_found_error("job", key)
        job, _ = parse_job_entry(key, {**entry, "job_data_map": stored_job.job_data_map})
        self._scheduler.add_job(job, replace=True)


class JobDataEditor(JobEditor):
    def _build_entry(self, job: JobDetail) -> Entry:
        return {"job_data_map": dict(job.job_data_map)}

    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None:
        if stored is None:
            raise make_not_found_error("job", key)
        self._update_data_map(key, stored.entry["job_data_map"], entry.get("job_data_map", {}))


class TriggerEditor(DefinitionEditor):
    """Edits one trigger. Its entry has `job`, the key of its job, in place of `name`."""

    object_type = "trigger"

    def parse_key(self, text: str) -> str:
        return str(TriggerKey.of(text))

    def find_definition(self, key: str) -> StoredDefinition | None:
        if (trigger := self._scheduler.get_trigger(key)) is None:
            return None
        job_key = str(trigger.job_key)
        entry = {"job": job_key, **build_trigger_entry(trigger)}
        return StoredDefinition(
            {name: value for name, value in entry.items() if name not in ("name", "group")},
            self._definitions.describe_job_declaration(job_key),
            self._definitions.get_job_salt(job_key),
        )

    def parse_trigger(self, key: str, entry: Entry) -> Trigger:
        """Build the trigger `key`, or an unnamed one if `key` is empty."""
        options = dict(entry)
        job_key = options.pop("job", None)
        if not isinstance(job_key, str):
            raise InvalidValueError('A trigger needs job, the key of its job, such as "reports.daily".')
        if options.keys() & {"name", "group"}:
            raise InvalidValueError("A trigger is named by its key, so omit name and group.")
        trigger = copy.copy(parse_trigger_entry(options))
        trigger.key, trigger.job_key = TriggerKey.of(key) if key else None, JobKey.of(job_key)
        return trigger

    def add_unnamed_trigger(self, submitted: Entry) -> None:
        self._context.require_edits()
        with report_invalid_values():
            trigger = self.parse_trigger("", restore_stored_values(submitted, {}))
            self._add_trigger(trigger)
        self._context.record_change("save-job", str(trigger.job_key), "Added a trigger")

    def _add_trigger(self, trigger: Trigger) -> None:
        job_key = str(trigger.job_key)
        if declaration := self._definitions.describe_job_declaration(job_key):
            raise DeclaredDefinitionError(
                f"The job {job_key!r} is declared in {declaration}. Change it there."
            )
        self._scheduler.schedule_job(trigger)

    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None:
        trigger = self.parse_trigger(key, entry)
        if stored is None:
            self._add_trigger(trigger)
        elif self._scheduler.reschedule_job(key, trigger) is None:
            raise make_not_found_error("trigger", key)

    def _delete_entry(self, key: str) -> None:
        if (summary := self._context.inspector.triggers.find_summary(key)) and summary.job:
            self._reject_declared(key, self._definitions.describe_job_declaration(summary.job))
        if not self._scheduler.unschedule_job(key):
            raise make_not_found_error("trigger", key)


class CalendarEditor(DefinitionEditor):
    object_type = "calendar"

    def find_definition(self, key: str) -> StoredDefinition | None:
        if (calendar := self._scheduler.get_calendar(key)) is None:
            return None
        declaration = self._definitions.describe_calendar_declaration(key)
        return StoredDefinition(build_calendar_entry(calendar), declaration)

    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None:
        self._scheduler.add_calendar(key, parse_calendar_entry(entry), replace=True)

    def _delete_entry(self, key: str) -> None:
        self._reject_declared(key, self._definitions.describe_calendar_declaration(key))
        with _report_conflict():
            was_stored = self._scheduler.delete_calendar(key)
        if not was_stored:
            raise make_not_found_error("calendar", key)


class QueueEditor(DefinitionEditor):
    object_type = "queue"

    def find_definition(self, key: str) -> StoredDefinition | None:
        queue = next((queue for queue in self._scheduler.get_queues() if queue.name == key), None)
        if queue is None:
            return None
        return StoredDefinition({} if queue.limit is None else {"limit": queue.limit})

    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None:
        self._scheduler.set_queue_limit(key, check_table(entry, "A queue", {"limit"}).get("limit"))

    def _delete_entry(self, key: str) -> None:
        with _report_conflict():
            was_stored = self._scheduler.delete_queue(key)
        if not was_stored:
            raise make_not_found_error("queue", key)


class LimitEditor(DefinitionEditor):
    """Edits the override of a limit or, with the parameter `key_value`, of one of its keys."""

    object_type = "limit"

    @property
    def _key_value(self) -> str | None:
        return self._context.get_text("key_value") or None

    def describe_key(self, key: str) -> str:
        return key if self._key_value is None else f"{key} for {self._key_value}"

    def find_definition(self, key: str) -> StoredDefinition | None:
        if self._key_value is None:
            limit = self._scheduler.get_limit(key)
            settings = limit.settings if limit else None
        else:
            key_infos = self._scheduler.get_limit_keys(key, self._key_value)
            settings = next((info.settings for info in key_infos if info.override), None)
        if settings is None:
            return None
        burst = settings.burst if settings.rate else None
        entry = {"concurrency": settings.concurrency, "rate": settings.rate, "burst": burst}
        return StoredDefinition({name: value for name, value in entry.items() if value is not None})

    def _write_entry(self, key: str, entry: Entry, stored: StoredDefinition | None) -> None:
        settings = check_table(entry, "A limit", {"concurrency", "rate", "burst"})
        self._scheduler.set_limit(key, key_value=self._key_value, **settings)

    def _delete_entry(self, key: str) -> None:
        if not self._scheduler.clear_limit(key, key_value=self._key_value):
            raise NotFoundError(f"The limit {self.describe_key(key)} has no override.")
