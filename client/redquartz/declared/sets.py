"""DeclaredSet: the public interface for planning and applying declared schedules."""

import os
from collections.abc import Iterable, Mapping
from typing import Self

from redquartz.client import Client, parse_job_pair
from redquartz.declared.apply import ApplyOperation
from redquartz.declared.changes import Changes
from redquartz.declared.declaration import Declaration, read_sources
from redquartz.declared.entry import Entry
from redquartz.declared.set_planner import SetPlanner
from redquartz.declared.set_resolution import resolve_set
from redquartz_common.errors import InvalidValueError
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.store.declared_sets import ApplyLock, DeclaredSetStore
from redquartz_common.timing import Calendar, Trigger
from redquartz_common.validation import check_name


class DeclaredSet:
    """Jobs and calendars that are stored together. Those that only an earlier version had are pruned."""

    def __init__(
        self,
        name: str,
        jobs: Iterable[tuple[JobDetail, Trigger | Iterable[Trigger]]] = (),
        calendars: Mapping[str, Calendar] | None = None,
    ) -> None:
        entries = [
            Entry.create(job, triggers if isinstance(triggers, Iterable) else [triggers], name)
            for job, triggers in map(parse_job_pair, jobs)
        ]
        for calendar_name, calendar in (calendars or {}).items():
            if not isinstance(calendar, Calendar):
                raise InvalidValueError(f"Expected a calendar as {calendar_name!r}, not {calendar!r:.80}.")
            check_name(calendar_name, "calendar's name")
        self._declaration = Declaration(entries, calendars or {}, (), check_name(name, "set's name"))

    @classmethod
    def load(cls, *sources: str | os.PathLike[str], name: str | None = None) -> Self:
        """Load modules, .py files and .toml files. With no source, use this process's `@scheduled` jobs."""
        declared_set = object.__new__(cls)
        declared_set._declaration = read_sources([os.fspath(source) for source in sources] or None, name)
        return declared_set

    def plan(self, scheduler: Client, times: int = 3) -> Changes:
        """Return what `apply` would change now, with up to `times` next fire times for each job."""
        return self._reconcile(scheduler, times, None)

    def apply(self, scheduler: Client) -> Changes:
        """Make the store match the set. An invalid entry raises InvalidValueError before any write."""
        with ApplyLock(scheduler._store.session) as lock:
            return self._reconcile(scheduler, 1, lock)

    def _reconcile(self, scheduler: Client, fire_time_count: int, lock: ApplyLock | None) -> Changes:
        """Plan the set, and write the plan if `lock` is given."""
        store, declaration = scheduler._store, self._declaration
        set_store = DeclaredSetStore(store.session)
        planner = SetPlanner(store, declaration, resolve_set(declaration, set_store))
        changes = planner.build_plan(fire_time_count, lock.renew if lock else None).changes
        record, registrations = set_store.read_versions(changes.set_name)
        if node_count := sum(registration.version != declaration.version for registration in registrations):
            changes.warnings.append(
                f"{node_count} node(s) were started with another version of the set {changes.set_name!r}. "
                "Update their sources too, because a node applies its own version again when it restarts."
            )
        if lock is not None and (record or changes or not declaration.is_empty):
            ApplyOperation(store, planner, lock).execute(applied_manually=True)
        return changes
