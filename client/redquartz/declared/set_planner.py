"""Compares a whole declaration with the store. It only reads, so an invalid declaration changes nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from msgspec import Struct

from redquartz.client import Store
from redquartz.declared.changes import Change, Changes
from redquartz.declared.declaration import Declaration
from redquartz.declared.diff import describe_changes
from redquartz.declared.entry import Entry
from redquartz.declared.job_code import list_required_parameters
from redquartz.declared.manifest import (
    EntryPlan,
    is_up_to_date,
    list_pending_one_offs,
    mark_removed,
    plan_entry,
)
from redquartz.declared.problems import raise_if_problems
from redquartz.declared.set_resolution import ResolvedSet
from redquartz.reconcile.definitions import parse_trigger_record
from redquartz.reconcile.job_write import get_new_map, get_new_record
from redquartz.reconcile.plan import JobPlan, PlanContext
from redquartz.reconcile.policy import DECLARED_POLICY
from redquartz.reconcile.trigger_matching import is_unnamed_key
from redquartz_common import serialization
from redquartz_common.errors import InvalidValueError, suggest
from redquartz_common.iterables import batched
from redquartz_common.store.catalog import StoredJob
from redquartz_common.store.declared_sets import DeclaredSetStore, JobPrune
from redquartz_common.store.rules import RuleCache, StoredRule
from redquartz_common.store.schema.data_map import strip_version_prefix
from redquartz_common.store.schema.job_record import JobRecord, get_job_generation_id
from redquartz_common.store.schema.manifest import JobManifest, PrunedJobTombstone, SetRecord
from redquartz_common.store.schema.trigger_record import PauseState, TriggerStatus
from redquartz_common.store.writer import JobWrite
from redquartz_common.timing import Calendar, from_ms

BATCH_SIZE = 1000
_EMPTY_MANIFEST = JobManifest.parse(b"")


@dataclass(slots=True)
class LastAppliedState:
    """What a node remembers of the set that it applied, for use after Redis has lost its data."""

    record: SetRecord = field(default_factory=SetRecord)
    manifests: dict[str, bytes] = field(default_factory=dict)
    calendars: dict[str, Calendar] = field(default_factory=dict)
    last_seen_ms: int | None = None
    """When the node last read the set from Redis."""


@dataclass(slots=True)
class SetPlan:
    changes: Changes
    job_writes: dict[str, JobWrite] = field(default_factory=dict)
    manifest_writes: dict[str, bytes] = field(default_factory=dict)
    calendar_writes: dict[str, Calendar] = field(default_factory=dict)
    pruned_jobs: dict[str, JobPrune] = field(default_factory=dict)
    pruned_calendars: list[str] = field(default_factory=list)


class _PlannedJob(Struct, frozen=True, gc=False):
    entry: Entry
    stored: StoredJob
    entry_plan: EntryPlan
    was_pruned: bool


def _list_fire_times(
    rule: StoredRule, next_ms: int, anchor_ms: int, now_ms: int, count: int
) -> tuple[datetime, ...]:
    """Return `next_ms` and the times that follow both it and `now_ms`, up to `count` in total."""
    times_ms = [next_ms]
    while len(times_ms) < count:
        time_ms = rule.timeline.find_first_time(max(times_ms[-1], now_ms), anchor_ms)
        if time_ms is None:
            break
        times_ms.append(time_ms)
    return tuple(map(from_ms, times_ms))


def _is_paused(plan: JobPlan, stored: StoredJob) -> bool:
    if {record.pause_state for record in plan.records.values()} == {PauseState.PAUSED}:
        return True
    return JobRecord.parse(get_new_record(plan.write) or stored.record).is_paused


class SetPlanner:
    """Builds the plan for one attempt to apply a declaration."""

    def __init__(
        self,
        store: Store,
        declaration: Declaration,
        resolved_set: ResolvedSet,
        last_applied: LastAppliedState | None = None,
    ) -> None:
        self._store, self._set_store = store, DeclaredSetStore(store.session)
        self.declaration, self.resolved_set = declaration, resolved_set
        self._set_records = self._set_store.read_records()
        stored_record = self._set_records.get(resolved_set.name)
        self.old_record = stored_record or (last_applied.record if last_applied else SetRecord())
        is_intact = stored_record is not None and bool(stored_record.version)
        self._fallback = LastAppliedState() if last_applied is None or is_intact else last_applied
        self.old_manifests = self._set_store.read_manifests(resolved_set.name)
        self.calendars = dict(declaration.calendars)
        """The declared calendars, and the stored ones that declared triggers use."""
        self.plan = SetPlan(Changes(resolved_set.name, declaration.version))
        self._warnings = self.plan.changes.warnings
        self._transferred_manifests: dict[str, bytes] = {}
        self._problems: list[str] = []
        # Thousands of entries share a few rules and functions.
        self._list_fire_times = cache(_list_fire_times)
        self._list_required_parameters = cache(list_required_parameters)

    def build_plan(self, fire_time_count: int, renew_lock: Callable[[], object] | None = None) -> SetPlan:
        """Plan the whole set, with `fire_time_count` next times per change. Raises InvalidValueError."""
        changes, declaration = self.plan.changes, self.declaration
        if self.resolved_set.warning:
            self._warnings.append(self.resolved_set.warning)
        self._check_owners()
        self._plan_calendars()
        context = self._create_context()
        for keys in batched(declaration.entries, BATCH_SIZE):
            if renew_lock is not None:
                renew_lock()
            for job in self._plan_jobs(keys, context):
                self._report_job(job, context, fire_time_count)
        changes.unchanged = len(declaration.entries) + len(declaration.calendars) - len(changes.changes)
        self._plan_job_prunes()
        self._check_follow_up_jobs()
        raise_if_problems(self._problems)
        self.plan.pruned_calendars = list(self._find_obsolete_calendars())
        changes.changes += (Change("prune", "calendar", name) for name in self.plan.pruned_calendars)
        return self.plan

    def replan_jobs(self, keys: Sequence[str]) -> None:
        """Plan jobs again whose writes conflicted with a concurrent change."""
        for key in keys:
            self.plan.job_writes.pop(key, None)
            self.plan.manifest_writes.pop(key, None)
        self._plan_jobs(keys, self._create_context())
        raise_if_problems(self._problems)

    def _get_calendar(self, name: str) -> Calendar:
        calendar = self.calendars.get(name) or self._store.catalog.get_calendar(name)
        if calendar is None and name in self._fallback.calendars:
            calendar = self.plan.calendar_writes[name] = self._fallback.calendars[name]
        if calendar is None:
            known_names = [*self.calendars, *self._store.catalog.list_calendar_names()]
            raise InvalidValueError(
                f"The calendar {name!r} is neither declared nor stored.{suggest(name, known_names)}"
            )
        self.calendars[name] = calendar
        return calendar

    def _load_jobs(self, manifests: Mapping[str, JobManifest]) -> list[StoredJob]:
        """Read each job with its unnamed triggers and the triggers that it names now or named earlier."""
        queries = []
        for key, manifest in manifests.items():
            trigger_keys = [
                item.key for item in manifest.triggers.values() if not is_unnamed_key(key, item.key)
            ]
            queries.append((key, True, trigger_keys + self.declaration.entries[key].trigger_names))
        return self._store.catalog.load_jobs(queries)

    def _get_manifest(self, key: str, tombstone: PrunedJobTombstone | None) -> JobManifest:
        if tombstone is not None:
            return JobManifest.parse(tombstone.manifest)
        packed = (
            self.old_manifests.get(key)
            or self._transferred_manifests.get(key)
            or self._fallback.manifests.get(key)
        )
        return JobManifest.parse(packed) if packed else _EMPTY_MANIFEST

    def _create_context(self) -> PlanContext:
        return PlanContext(
            now_ms=self._store.session.get_time_ms(),
            policy=DECLARED_POLICY._replace(data_loss_since_ms=self._fallback.last_seen_ms),
            rules=RuleCache(self._get_calendar),
            stored_rules=RuleCache(self._store.catalog.get_calendar),
        )

    def _plan_jobs(self, keys: Sequence[str], context: PlanContext) -> list[_PlannedJob]:
        """Add the writes for `keys` to the plan. Return the jobs that may have changed."""
        tombstones = self._set_store.find_tombstones([key for key in keys if not self.old_manifests.get(key)])
        manifests = {key: self._get_manifest(key, tombstones.get(key)) for key in keys}
        jobs, named_triggers = [], self.declaration.named_triggers
        for (key, manifest), stored in zip(manifests.items(), self._load_jobs(manifests), strict=True):
            entry, is_in_set = self.declaration.entries[key], bool(self.old_manifests.get(key))
            try:
                self._check_references(entry, stored)
                if is_in_set and is_up_to_date(entry, stored, manifest):
                    self._check_arguments(entry, stored.map)
                    continue
                entry_plan = plan_entry(entry, stored, manifest, tombstones.get(key), named_triggers, context)
                new_map = get_new_map(entry_plan.plan.write)
                self._check_arguments(entry, stored.map if new_map is None else new_map)
            except InvalidValueError as error:
                self._problems.append(f"{entry.source}, job {key!r}: {error}")
                continue
            if not is_in_set or entry_plan.manifest != manifest:
                self.plan.manifest_writes[key] = entry_plan.manifest.pack()
            if entry_plan.plan.has_changes:
                self.plan.job_writes[key] = entry_plan.plan.write
            jobs.append(_PlannedJob(entry, stored, entry_plan, key in tombstones))
        return jobs

    def _check_references(self, entry: Entry, stored: StoredJob) -> None:
        """Reject an unknown calendar, and a trigger name that a job outside the set uses."""
        for definition in entry.trigger_definitions.values():
            if isinstance(definition.trigger.calendar, str):
                self._get_calendar(definition.trigger.calendar)
        for key in entry.trigger_names:
            record = parse_trigger_record(stored.triggers[key].record) if key in stored.triggers else None
            owner = record.job.decode() if record else entry.key
            if owner not in self.declaration.entries and owner not in self.old_manifests:
                raise InvalidValueError(f"The trigger {key!r} belongs to the job {owner!r}. Rename it.")

    def _check_arguments(self, entry: Entry, job_map: bytes) -> None:
        """Reject a trigger whose runs would lack a required argument of the job's function."""
        required_names = self._list_required_parameters(entry.job.class_name)
        if not required_names:
            return
        job_data = serialization.decode_map(strip_version_prefix(job_map))
        for trigger in entry.triggers.values():
            supplied_names = {*entry.job.job_data_map, *job_data, *trigger.job_data_map}
            if missing_names := [name for name in required_names if name not in supplied_names]:
                raise InvalidValueError(
                    f"{entry.job.class_name} requires the argument {', '.join(map(repr, missing_names))}, "
                    f"which is not in the job_data_map of the job or of its trigger {trigger!r}. Add it "
                    "there, or give the parameter a default value."
                )

    def _report_job(self, job: _PlannedJob, context: PlanContext, fire_time_count: int) -> None:
        entry, stored, plan = job.entry, job.stored, job.entry_plan.plan
        for trigger in job.entry_plan.expired_triggers:
            advice = ". To fire it again, give it a new name." if trigger.is_one_off else ""
            self._warnings.append(
                f"A trigger of {entry.key!r} has no future fire time and is omitted: {trigger!r}{advice}"
            )
        if entry.key not in self.plan.job_writes:
            return
        self.plan.changes.changes.append(
            Change(
                action="change" if stored.record else "restore" if job.was_pruned else "add",
                kind="job",
                key=entry.key,
                details=describe_changes(entry.job, stored, plan.write) if stored.record else (),
                triggers=tuple([definition.trigger for definition in entry.trigger_definitions.values()]),
                next_fire_times=self._list_next_times(plan, context, fire_time_count)
                if fire_time_count
                else (),
                paused=_is_paused(plan, stored),
            )
        )

    def _list_next_times(self, plan: JobPlan, context: PlanContext, count: int) -> tuple[datetime, ...]:
        times: list[datetime] = []
        for key, record in plan.records.items():
            if record.status != TriggerStatus.COMPLETE:
                rule = context.rules.get_rule(record, key.encode())
                times += self._list_fire_times(rule, record.next_ms, record.anchor_ms, context.now_ms, count)
        return tuple(sorted(times)[:count])

    def _list_other_declaring_sets(self, calendar_name: str) -> list[str]:
        return [
            name
            for name, record in self._set_records.items()
            if name != self.resolved_set.name and calendar_name in record.calendars
        ]

    def _plan_calendars(self) -> None:
        for name, calendar in self.declaration.calendars.items():
            stored = self._store.catalog.get_calendar(name)
            if stored == calendar:
                continue
            for set_name in self._list_other_declaring_sets(name) if stored else ():
                if self.declaration.name is None or self._set_records[set_name].is_named:
                    self._problems.append(
                        f"The calendar {name!r} is declared differently by the set {set_name!r}."
                    )
            self.plan.calendar_writes[name] = calendar
            change = Change("add" if stored is None else "change", "calendar", name, (calendar.describe(),))
            self.plan.changes.changes.append(change)

    def _find_obsolete_calendars(self) -> Iterator[str]:
        """Yield the calendars that the set no longer declares and that nothing else declares or uses."""
        for name in () if self.resolved_set.unloaded_sources else self.old_record.calendars:
            if name not in self.calendars and not self._list_other_declaring_sets(name):
                manifests = map(JobManifest.parse, self.old_manifests.values())
                own_trigger_keys = {item.key for manifest in manifests for item in manifest.triggers.values()}
                if own_trigger_keys.issuperset(self._store.catalog.list_calendar_users(name)):
                    yield name

    def _plan_job_prunes(self) -> None:
        set_name, unloaded_sources = self.resolved_set.name, self.resolved_set.unloaded_sources
        undeclared_keys = sorted(self.old_manifests.keys() - self.declaration.entries.keys())
        manifests = {key: JobManifest.parse(self.old_manifests[key]) for key in undeclared_keys}
        if kept_keys := [key for key, manifest in manifests.items() if manifest.source in unloaded_sources]:
            self._warnings.append(
                f"{len(kept_keys):,} job(s) of the set {set_name!r}, such as {kept_keys[0]!r} from "
                f"{manifests[kept_keys[0]].source}, are kept, because this process has not loaded their "
                f"source. If it was removed, name the set to prune them: set_name={set_name!r} or --set."
            )
            for key in kept_keys:
                del manifests[key]
        for keys in batched(manifests, BATCH_SIZE):
            now_ms, stored_jobs = self._store.session.get_time_ms(), self._store.catalog.load_whole_jobs(keys)
            run_counts = self._store.open_runs.count_unfinished(
                get_job_generation_id(job.record) for job in stored_jobs
            )
            for key, stored, run_count in zip(keys, stored_jobs, run_counts, strict=True):
                self._plan_job_prune(key, manifests[key], stored, run_count, now_ms)

    def _plan_job_prune(
        self, key: str, manifest: JobManifest, stored: StoredJob, manual_run_count: int, now_ms: int
    ) -> None:
        one_off_keys = list_pending_one_offs(manifest, stored)
        manifest = manifest._replace(triggers=mark_removed(manifest.triggers, stored, now_ms))
        self.plan.pruned_jobs[key] = JobPrune(manifest, one_off_keys)
        if not stored.record or manifest.generation_id not in (b"", get_job_generation_id(stored.record)):
            return
        self.plan.changes.changes.append(Change("prune", "job", key))
        if manual_run_count or one_off_keys:
            self._warnings.append(
                f"The job {key!r} is pruned with {manual_run_count:,} unfinished manual run(s) "
                f"and {len(one_off_keys):,} pending one-off trigger(s). Those that have not started become "
                f"dead runs. If its code was only renamed, keep the job by declaring it with name={key!r}."
            )

    def _check_owners(self) -> None:
        """Reject jobs of other sets. Only a named set may take over jobs, from an unnamed one."""
        entries, set_name = self.declaration.entries, self.resolved_set.name
        owners = self._set_store.find_owners(entries.keys() - self.old_manifests.keys())
        for owner in sorted(set(owners.values()) - {set_name}):
            keys = sorted(key for key in owners if owners[key] == owner)
            is_owner_named = owner in self._set_records and self._set_records[owner].is_named
            if self.declaration.name is not None and not is_owner_named:
                manifests = self._set_store.read_manifests(owner)
                self._transferred_manifests.update((key, manifests.get(key, b"")) for key in keys)
                self._warnings.append(
                    f"{len(keys):,} of the {len(manifests):,} job(s) of the set {owner!r} "
                    f"move to {set_name!r}."
                )
                continue
            advice = (
                f"Pass --set {owner}, remove it from that set"
                if is_owner_named
                else "Pass --set NAME to move it"
            )
            self._problems += (
                f"{entries[key].source}, job {key!r}: It belongs to the set {owner!r}, not to {set_name!r}. "
                f"{advice}, or rename the job."
                for key in keys
            )

    def _check_follow_up_jobs(self) -> None:
        entries = self.declaration.entries
        referrers = {
            str(follow_up_key): key
            for key, entry in entries.items()
            for follow_up_key in entry.job.on_success + entry.job.on_failure
        }
        for key in sorted(referrers.keys() - entries.keys()):
            if key in self.plan.pruned_jobs or not self._store.catalog.check_exists("job", key):
                self._warnings.append(
                    f"The job {referrers[key]!r} is followed by {key!r}, which is neither declared nor "
                    f"stored.{suggest(key, entries)}"
                )
