"""Compares one job's definition with what is stored, and builds the write that makes them equal."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from msgspec import Struct

from redquartz.reconcile.definitions import (
    JobDefinition,
    TriggerDefinition,
    copy_record,
    parse_trigger_record,
)
from redquartz.reconcile.job_write import (
    build_job_write,
    build_new_job_write,
    create_job_write,
    get_new_map,
    get_new_record,
    keep_job,
    make_already_exists_error,
)
from redquartz.reconcile.policy import ReconcilePolicy
from redquartz.reconcile.trigger_matching import (
    DesiredTrigger,
    TriggerMatch,
    format_unnamed_key,
    is_unnamed_key,
    match_triggers,
)
from redquartz.reconcile.trigger_position import (
    PreviousTrigger,
    TriggerChange,
    compute_position,
    should_restart,
)
from redquartz_common.errors import (
    CorruptRecordError,
    InvalidValueError,
    ObjectAlreadyExistsError,
    SchedulerError,
)
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.store.catalog import StoredJob, StoredTrigger, make_not_found_error
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.schema.constants import DEFAULT_PRIORITY
from redquartz_common.store.schema.trigger_record import (
    PauseState,
    TriggerRecord,
    TriggerStatus,
    is_trigger_paused,
)
from redquartz_common.store.writer import JobWrite, TriggerWrite


class JobRequest(Struct, gc=False):
    """The desired state of one job. With no `definition`, it changes only the triggers of a stored job."""

    key: str
    definition: JobDefinition | None
    triggers: list[TriggerDefinition]
    replace: bool = False
    removed_keys: Sequence[str] = ()
    """Triggers of the job to delete in the same write. A new trigger can replace one of them."""
    allows_no_trigger: bool = False
    """Whether a new job that is not durable may be stored without a trigger."""
    restarts_unchanged: bool = False
    """Whether a completed trigger with no `start` and no `end` fires again although it is unchanged."""
    free_key: str = ""
    """The key for a new unnamed trigger, if not all of the job's unnamed triggers were read."""

    @property
    def job(self) -> JobDetail | None:
        return None if self.definition is None else self.definition.job

    @property
    def has_unnamed_trigger(self) -> bool:
        return not all(trigger.key for trigger in self.triggers)


@dataclass(slots=True)
class PlanContext:
    """What all plans of one batch share."""

    now_ms: int
    policy: ReconcilePolicy
    rules: RuleCache
    """Compiles new rules, with the calendars that will be stored."""
    stored_rules: RuleCache
    """Compiles stored rules, with the calendars that are stored now."""
    traceparent: bytes = b""
    first_records: dict[TriggerDefinition, TriggerRecord] = field(default_factory=dict)
    """The positioned record of each new trigger whose position does not depend on its key."""


class RestoredState(NamedTuple):
    """State of a deleted job or trigger that a declared set remembers, and restores when it returns."""

    anchors_ms: Mapping[str, int] = MappingProxyType({})
    paused_keys: Collection[str] = ()
    job: StoredJob | None = None


class JobPlan(Struct, gc=False):
    write: JobWrite
    records: dict[str, TriggerRecord]
    """The record that each requested trigger has after the write, by key and in the request's order."""
    omitted_keys: frozenset[str] = frozenset()
    """New triggers that are not stored, because they have no remaining fire time."""

    @property
    def has_changes(self) -> bool:
        write = self.write
        if write.trigger_writes or write.deleted_trigger_keys:
            return True
        return get_new_record(write) is not None or get_new_map(write) is not None


_NO_RESTORED_STATE = RestoredState()


def plan_new_job(
    job_key: str, definition: JobDefinition, trigger: TriggerDefinition, context: PlanContext
) -> JobPlan | None:
    """Plan a job and its only trigger, neither of which is stored. Return None if the trigger has expired.

    This is a shortcut for bulk calls. The result equals that of `match_triggers` and `build_plan`.
    """
    key = trigger.key or format_unnamed_key(job_key, 1)
    if (template := context.first_records.get(trigger)) is not None:
        record = copy_record(template, job_key)
    else:
        rule = context.rules.get_rule(trigger.template, key.encode(), trigger.trigger)
        change = TriggerChange(job_key, key, trigger, rule)
        position = compute_position(change, context.now_ms, context.policy)
        if position.is_expired:
            return None
        record = position.record
        record.traceparent = context.traceparent
        if not (rule.jitter_ms or trigger.trigger.uses_seed):
            context.first_records[trigger] = record
    can_insert = trigger.trigger.priority == DEFAULT_PRIORITY and not record.calendar
    write = build_new_job_write(job_key, definition, record.due_ms if can_insert else None)
    write.trigger_writes.append(TriggerWrite(key, b"", record.pack(), trigger.packed_map))
    return JobPlan(write, {key: record})


def _reject_implicit_replacement(
    job: str, unnamed_keys: Sequence[str], matched_keys: Sequence[str], stored: StoredJob, plan: JobPlan
) -> None:
    """Raise ObjectAlreadyExistsError if `plan` adds an unnamed trigger beside a different stored one."""
    unmatched_keys = [key for key in unnamed_keys if key not in plan.records]
    is_added = (key not in stored.triggers and is_unnamed_key(job, key) for key in matched_keys)
    if unmatched_keys and any(is_added):
        raise make_already_exists_error("trigger", unmatched_keys[0])


def plan_request(request: JobRequest, stored: StoredJob, context: PlanContext) -> JobPlan:
    """Plan an API call, which identifies the stored triggers by their keys and definitions alone."""
    is_new = not (stored.record or stored.triggers)
    if is_new and request.definition is not None and len(request.triggers) == 1:
        new_plan = plan_new_job(request.key, request.definition, request.triggers[0], context)
        if new_plan is not None:
            return new_plan

    unnamed_keys = []
    if stored.triggers and request.has_unnamed_trigger:
        unnamed_keys = [key for key in stored.triggers if is_unnamed_key(request.key, key)]
    removable_keys = [*request.removed_keys, *unnamed_keys] if request.replace else request.removed_keys
    desired = [DesiredTrigger(trigger, trigger.key, request.free_key) for trigger in request.triggers]
    match = match_triggers(request.key, desired, stored.triggers, removable_keys, context.policy)
    plan = build_plan(request, stored, match, context)

    if unnamed_keys and request.definition is not None and not request.replace:
        _reject_implicit_replacement(request.key, unnamed_keys, match.keys, stored, plan)
    return plan


def build_plan(
    request: JobRequest,
    stored: StoredJob,
    match: TriggerMatch,
    context: PlanContext,
    restored: RestoredState = _NO_RESTORED_STATE,
) -> JobPlan:
    """Build the write for `request`, whose triggers have the keys in `match`."""
    plan = JobPlan(_plan_job(request, stored, restored), {})
    plan.write.deleted_trigger_keys = match.deleted_keys
    for key, definition in zip(match.keys, request.triggers, strict=True):
        record = (
            _find_unchanged_record(request, key, definition, stored, context) if stored.triggers else None
        )
        if record is None:
            old_key = match.replaced_keys.get(key, key)
            record = _plan_trigger(plan, key, old_key, definition, stored, context, restored)
        plan.records[key] = record

    job = request.job
    if job and not (stored.record or plan.write.trigger_writes or job.durable or request.allows_no_trigger):
        if context.policy.rejects_expired:
            raise InvalidValueError(
                f"The job {request.key!r} has no trigger, so it would be deleted immediately. "
                "Add a trigger, or pass durable=True."
            )
        plan.write = create_job_write(request.key, b"")
    return plan


def _plan_job(request: JobRequest, stored: StoredJob, restored: RestoredState) -> JobWrite:
    if request.definition is None:
        if not stored.record:
            raise make_not_found_error("job", request.key)
        return keep_job(request.key, stored)
    if stored.record or restored.job is None:
        return build_job_write(request.key, request.definition, stored, request.replace)
    update = build_job_write(request.key, request.definition, restored.job, replace=True)
    record, new_map = get_new_record(update) or restored.job.record, get_new_map(update)
    return create_job_write(request.key, b"", record, restored.job.map if new_map is None else new_map)


def _find_unchanged_record(
    request: JobRequest, key: str, definition: TriggerDefinition, stored: StoredJob, context: PlanContext
) -> TriggerRecord | None:
    """Return the record stored under `key` if it needs no write.

    Raises ObjectAlreadyExistsError if it has another definition and the request does not replace it.
    """
    old = stored.triggers.get(key)
    if old is None:
        return None
    record = parse_trigger_record(old.record)
    owner = request.key if record is None else record.job.decode()
    if record is not None and owner == request.key and definition.is_stored_as(old, record):
        restarts = request.restarts_unchanged and should_restart(record, definition.trigger, context.policy)
        return None if restarts else record
    if request.replace:
        return None
    if owner == request.key:
        raise make_already_exists_error("trigger", key)
    raise ObjectAlreadyExistsError(
        f"The trigger {key!r} belongs to the job {owner!r}. Rename the new trigger, or unschedule the "
        "stored one."
    )


def _parse_previous(
    key: str, old: StoredTrigger, definition: TriggerDefinition, rules: RuleCache
) -> PreviousTrigger | None:
    """Parse the trigger that `definition` replaces. Return None if its record is corrupt."""
    try:
        record = TriggerRecord.parse(old.record)
        if not record.decode_spec():
            return None
    except CorruptRecordError:
        return None
    rule, has_same_data = None, False
    with suppress(SchedulerError):
        rule = rules.get_rule(record, key.encode())
    with suppress(CorruptRecordError):
        has_same_data = definition.has_same_data(old)
    return PreviousTrigger(key, record, rule, has_same_data)


def _plan_trigger(
    plan: JobPlan,
    key: str,
    old_key: str,
    definition: TriggerDefinition,
    stored: StoredJob,
    context: PlanContext,
    restored: RestoredState,
) -> TriggerRecord:
    """Add to `plan` the write that stores `definition` as `key`, in place of any trigger at `old_key`."""
    old = stored.triggers.get(old_key)
    change = TriggerChange(
        job_key=plan.write.job,
        key=key,
        definition=definition,
        rule=context.rules.get_rule(definition.template, key.encode(), definition.trigger),
        previous=None if old is None else _parse_previous(old_key, old, definition, context.stored_rules),
        preserved_anchor_ms=restored.anchors_ms.get(key),
    )
    position = compute_position(change, context.now_ms, context.policy)
    record = position.record
    record.traceparent = context.traceparent
    if key in restored.paused_keys or (old is not None and is_trigger_paused(old.record)):
        record.pause_state = PauseState.PAUSED

    if context.policy.rejects_expired:
        if position.is_expired:
            raise InvalidValueError(
                f"The trigger {key!r} would never fire: its start, end, count and calendar exclude every "
                f"future time. {definition.trigger!r}"
            )
    elif key not in stored.triggers and record.status == TriggerStatus.COMPLETE:
        plan.omitted_keys |= {key}
        return record
    plan.write.trigger_writes.append(
        TriggerWrite(
            key=key,
            expected_record=old.record if old is not None and old_key == key else b"",
            record=record.pack(),
            map=definition.packed_map,
            skipped=position.skipped,
            fingerprint=definition.unnamed_fingerprint
            if stored.record and is_unnamed_key(plan.write.job, key)
            else None,
            replaces=(old_key, old.record) if old is not None and old_key != key else None,
        )
    )
    return record
