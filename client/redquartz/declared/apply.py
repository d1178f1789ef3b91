"""Writes the plan of a declared set, under the namespace's apply lock.

Each job is written atomically. The set's version is cleared first and stored last, so an apply that is
interrupted leaves a set with no version, which a node applies again.
"""

from dataclasses import replace

from redquartz.client import Store
from redquartz.declared.set_planner import BATCH_SIZE, LastAppliedState, SetPlanner
from redquartz.reconcile.write import MAX_WRITE_ATTEMPTS, make_contention_error, reposition_triggers
from redquartz_common.iterables import batched
from redquartz_common.store.declared_sets import ApplyLock, ApplyLockLostError, DeclaredSetStore
from redquartz_common.store.schema.manifest import SetRecord

_MAX_REMEMBERED_VERSIONS = 100


def compute_first_seen_ms(version: str, record: SetRecord | None, now_ms: int) -> int:
    """Return when `version` was first applied. A new version gets a later time than all known ones."""
    first_seen_ms = record.first_seen_ms if record else {}
    return first_seen_ms.get(version) or max(now_ms, max(first_seen_ms.values(), default=0) + 1)


class ApplyOperation:
    """Writes the plan that `planner` has built."""

    def __init__(self, store: Store, planner: SetPlanner, lock: ApplyLock) -> None:
        self._store, self._planner, self._plan, self._lock = store, planner, planner.plan, lock
        self._set_name = planner.resolved_set.name
        self._current_keys: list[str] = []

    def execute(self, *, applied_manually: bool) -> LastAppliedState:
        """Write the plan. Raises ApplyLockLostError if another process took the lock meanwhile."""
        record = self._build_set_record(applied_manually)
        try:
            self._write_plan(record)
        except ApplyLockLostError:
            self._invalidate_set()
            raise
        manifests = self._planner.old_manifests | self._plan.manifest_writes
        return LastAppliedState(record, manifests, self._planner.calendars, self._store.session.get_time_ms())

    def _build_set_record(self, applied_manually: bool) -> SetRecord:
        declaration, old = self._planner.declaration, self._planner.old_record
        unloaded_sources, version = self._planner.resolved_set.unloaded_sources, declaration.version
        first_seen_ms = {name: time_ms for name, time_ms in old.first_seen_ms.items() if name != version}
        first_seen_ms[version] = compute_first_seen_ms(version, old, self._store.session.get_time_ms())
        return SetRecord(
            version=version,
            applied_manually=applied_manually,
            is_named=declaration.name is not None,
            sources=sorted(declaration.sources | unloaded_sources),
            packages=sorted(declaration.packages.union(old.packages if unloaded_sources else ())),
            calendars=sorted(
                {*declaration.calendars, *old.calendars}.difference(self._plan.pruned_calendars)
            ),
            first_seen_ms=dict(list(first_seen_ms.items())[-_MAX_REMEMBERED_VERSIONS:]),
        )

    def _write_plan(self, record: SetRecord) -> None:
        plan, lock, store = self._plan, self._lock, self._store
        if plan.changes or plan.manifest_writes or plan.pruned_jobs:
            calendars = record.calendars + plan.pruned_calendars
            lock.write_record(
                self._set_name, replace(record, version="", applied_manually=False, calendars=calendars)
            )
        for name, calendar in plan.calendar_writes.items():
            store.writer.write_calendar(name, calendar, replace=True)
        for keys in batched(dict.fromkeys([*plan.manifest_writes, *plan.job_writes]), BATCH_SIZE):
            lock.renew()
            self._current_keys = keys
            lock.claim_jobs(self._set_name, (key for key in keys if key not in self._planner.old_manifests))
            self._write_jobs(keys)
        lock.prune_jobs(self._set_name, plan.pruned_jobs)
        for name in plan.calendar_writes:
            for trigger_keys in batched(store.catalog.list_calendar_users(name), BATCH_SIZE):
                lock.renew()
                reposition_triggers(store, trigger_keys)
        for name in plan.pruned_calendars:
            if next(store.catalog.list_calendar_users(name), None) is None:
                store.writer.delete_calendar(name)
        lock.write_record(self._set_name, record)

    def _write_jobs(self, keys: list[str]) -> None:
        writes, manifests = self._plan.job_writes, self._plan.manifest_writes
        for _ in range(MAX_WRITE_ATTEMPTS):
            conflicting_keys = self._store.writer.write_jobs(writes[key] for key in keys if key in writes)
            written = {
                key: manifests[key] for key in keys if key in manifests and key not in conflicting_keys
            }
            self._lock.write_manifests(self._set_name, written)
            if not conflicting_keys:
                return
            keys = sorted(conflicting_keys)
            self._planner.replan_jobs(keys)
        raise make_contention_error(keys[0])

    def _invalidate_set(self) -> None:
        """Clear the set's version, because the last batch may have overwritten part of a newer one."""
        set_store = DeclaredSetStore(self._store.session)
        with self._lock:
            if record := set_store.read_records().get(self._set_name):
                self._lock.write_record(self._set_name, replace(record, version="", applied_manually=False))
                owners = set_store.find_owners(self._current_keys)
                self._lock.claim_jobs(
                    self._set_name, (key for key in self._current_keys if key not in owners)
                )
