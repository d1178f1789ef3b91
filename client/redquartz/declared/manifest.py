"""Plans one declared job, using the manifest of what its set stored earlier.

The manifest distinguishes a one-off that has fired from one that was never stored, and the set's own
triggers from those that were added to the job through the API.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from redquartz.declared.entry import Entry
from redquartz.reconcile.definitions import parse_trigger_record
from redquartz.reconcile.job_write import get_new_record
from redquartz.reconcile.plan import JobPlan, JobRequest, PlanContext, RestoredState, build_plan, plan_new_job
from redquartz.reconcile.trigger_matching import (
    DesiredTrigger,
    MatchKeys,
    get_edit_match_keys,
    is_unnamed_key,
    match_triggers,
    pair_by_similarity,
)
from redquartz_common.errors import CorruptRecordError
from redquartz_common.store.catalog import StoredJob, StoredTrigger
from redquartz_common.store.schema.job_record import JobRecord, get_job_generation_id
from redquartz_common.store.schema.manifest import (
    TOMBSTONE_RETENTION_MS,
    Fingerprint,
    FingerprintParts,
    JobManifest,
    PrunedJobTombstone,
    TriggerManifestEntry,
)
from redquartz_common.store.schema.trigger_record import (
    TriggerRecord,
    TriggerStatus,
    get_trigger_generation_id,
)
from redquartz_common.timing import Trigger

ManifestEntries = dict[Fingerprint, TriggerManifestEntry]


class EntryPlan(Struct, frozen=True, gc=False):
    plan: JobPlan
    manifest: JobManifest
    expired_triggers: Sequence[Trigger]
    """New or edited triggers that are not stored, because they have no remaining fire time."""


def find_stored_trigger(manifest_entry: TriggerManifestEntry, stored: StoredJob) -> StoredTrigger | None:
    """Return the trigger that the entry refers to, unless it was deleted or another one has its key."""
    trigger = stored.triggers.get(manifest_entry.key)
    if trigger is None or manifest_entry.removed_at_ms:
        return None
    is_same_generation = get_trigger_generation_id(trigger.record) == manifest_entry.generation_id
    return trigger if is_same_generation or parse_trigger_record(trigger.record) is None else None


def is_up_to_date(entry: Entry, stored: StoredJob, manifest: JobManifest) -> bool:
    """Return True if neither the job nor its manifest needs a write. False means that it must be planned."""
    record, definitions = JobRecord.parse(stored.record), entry.trigger_definitions
    if not (
        record.generation_id == manifest.generation_id
        and record.options == entry.definition.options
        and record.digest == entry.definition.map_digest
        and entry.source == manifest.source
    ):
        return False
    declared = {key: item for key, item in manifest.triggers.items() if not item.removed_at_ms}
    if declared.keys() != definitions.keys():
        return False
    for fingerprint, definition in definitions.items():
        trigger = find_stored_trigger(declared[fingerprint], stored)
        trigger_record = trigger and parse_trigger_record(trigger.record)
        if not (trigger and trigger_record and definition.is_stored_as(trigger, trigger_record)):
            return False
    return True


def mark_removed(entries: ManifestEntries, stored: StoredJob, now_ms: int) -> ManifestEntries:
    """Mark `entries` as no longer declared, and drop those that were removed too long ago to remember."""
    marked = {}
    for fingerprint, item in entries.items():
        if 0 < item.removed_at_ms < now_ms - TOMBSTONE_RETENTION_MS:
            continue
        trigger, anchor_ms = find_stored_trigger(item, stored), item.anchor_ms
        if record := trigger and parse_trigger_record(trigger.record):
            has_fired = record.previous_ms and int(record.previous_ms) >= record.anchor_ms
            anchor_ms = record.anchor_ms if has_fired or record.status == TriggerStatus.COMPLETE else None
        marked[fingerprint] = item._replace(anchor_ms=anchor_ms, removed_at_ms=item.removed_at_ms or now_ms)
    return marked


def list_pending_one_offs(manifest: JobManifest, stored: StoredJob) -> list[str]:
    """Return the one-off triggers whose work a prune would lose: added ones, and any that has fired."""
    declared_keys = {item.key for item in manifest.triggers.values() if find_stored_trigger(item, stored)}
    keys = []
    for key, trigger in stored.triggers.items():
        with suppress(CorruptRecordError):
            record = TriggerRecord.parse(trigger.record)
            is_pending = key not in declared_keys or record.status == TriggerStatus.COMPLETE
            if is_pending and record.to_trigger(key).is_one_off:
                keys.append(key)
    return keys


def _get_manifest_match_keys(fingerprint: Fingerprint, item: TriggerManifestEntry) -> MatchKeys:
    match_keys = get_edit_match_keys(fingerprint)
    if not item.removed_at_ms:
        return match_keys
    # A trigger that was removed earlier returns only with the same data. With other data it is a new one.
    exact, with_same_data, *_ = match_keys
    return exact, with_same_data, None, None


def _rekey_edited(entries: ManifestEntries, entry: Entry) -> ManifestEntries:
    """Return `entries` with each edited trigger under its new fingerprint, so that it is not seen as new."""
    if not entries:
        return entries
    declared_first = sorted(entries, key=lambda fingerprint: entries[fingerprint].removed_at_ms > 0)
    pairs = pair_by_similarity(
        {fingerprint: get_edit_match_keys(fingerprint) for fingerprint in entry.trigger_definitions},
        {
            fingerprint: _get_manifest_match_keys(fingerprint, entries[fingerprint])
            for fingerprint in declared_first
        },
    )
    new_fingerprints = {old: new for new, old in pairs.items()}
    return {new_fingerprints.get(fingerprint, fingerprint): item for fingerprint, item in entries.items()}


def _get_schedule_digest(fingerprint: Fingerprint) -> bytes:
    return FingerprintParts.parse(fingerprint).schedule


def _compute_preserved_anchors(
    entry: Entry, keys: Mapping[Fingerprint, str], entries: ManifestEntries, stored: StoredJob, now_ms: int
) -> dict[str, int]:
    """Return the anchors of triggers that replace a deleted one, and so must continue from now."""
    deleted = {
        fingerprint: item
        for fingerprint, item in entries.items()
        if item.anchor_ms is not None and find_stored_trigger(item, stored) is None
    }
    anchors_ms = {
        keys[fingerprint]: item.anchor_ms
        for fingerprint, item in deleted.items()
        if fingerprint in keys and item.anchor_ms is not None
    }
    completed = {fingerprint: item for fingerprint, item in deleted.items() if fingerprint not in keys}
    return _find_past_starts(entry, keys, completed, stored, now_ms) | anchors_ms


def _find_past_starts(
    entry: Entry, keys: Mapping[Fingerprint, str], completed: ManifestEntries, stored: StoredJob, now_ms: int
) -> dict[str, int]:
    """Return the starts of new rules that begin in the past and replace a `completed` trigger.

    Such a rule must not fire past times, just as if that trigger were still stored.
    """
    anchors_ms: dict[str, int] = {}
    is_replacement = any(not (item.removed_at_ms and stored.record) for item in completed.values())
    completed_schedules = set(map(_get_schedule_digest, completed))
    for fingerprint, definition in entry.trigger_definitions.items():
        key, start_ms = keys[fingerprint], definition.trigger.start_ms
        if start_ms is None or start_ms >= now_ms or definition.trigger.is_one_off or key in stored.triggers:
            continue
        if is_replacement or _get_schedule_digest(fingerprint) in completed_schedules:
            anchors_ms.setdefault(key, start_ms)
    return anchors_ms


def _find_paused_keys(
    keys: Mapping[Fingerprint, str], entries: ManifestEntries, tombstone: PrunedJobTombstone
) -> set[str]:
    """Return the keys of the triggers whose closest predecessors were paused when the job was pruned."""
    pruned_at_ms = max((item.removed_at_ms for item in entries.values()), default=0)
    old_keys = {
        fingerprint: item.key for fingerprint, item in entries.items() if item.removed_at_ms == pruned_at_ms
    }
    pairs = pair_by_similarity(
        {
            key: (fingerprint, _get_schedule_digest(fingerprint), key, None)
            for fingerprint, key in keys.items()
        },
        {
            key: (fingerprint, _get_schedule_digest(fingerprint), key, None)
            for fingerprint, key in old_keys.items()
        },
    )
    return {key for key, old_key in pairs.items() if old_key.encode() in tombstone.paused_trigger_keys}


def _compute_restored_state(
    entry: Entry,
    keys: Mapping[Fingerprint, str],
    entries: ManifestEntries,
    stored: StoredJob,
    tombstone: PrunedJobTombstone | None,
    now_ms: int,
) -> RestoredState:
    anchors_ms = _compute_preserved_anchors(entry, keys, entries, stored, now_ms) if entries else {}
    if tombstone is None or not tombstone.record or stored.record:
        return RestoredState(anchors_ms)
    pruned_job = StoredJob(tombstone.record, tombstone.map, {})
    return RestoredState(anchors_ms, _find_paused_keys(keys, entries, tombstone), pruned_job)


def _list_desired_triggers(entry: Entry, entries: ManifestEntries, stored: StoredJob) -> list[DesiredTrigger]:
    desired = []
    for fingerprint, definition in entry.trigger_definitions.items():
        item = entries.get(fingerprint)
        if definition.key or item is None:
            desired.append(DesiredTrigger(definition, definition.key))
        elif find_stored_trigger(item, stored):
            desired.append(DesiredTrigger(definition, item.key))
        else:
            desired.append(DesiredTrigger(definition, "", preferred_key=item.key))
    return desired


def _list_owned_keys(entry: Entry, stored: StoredJob, manifest: JobManifest) -> set[str]:
    """Return the keys of the job's stored triggers that the set may replace or delete."""
    keys = {item.key for item in manifest.triggers.values() if find_stored_trigger(item, stored)}
    if manifest.generation_id != get_job_generation_id(stored.record):
        # A set that takes over a job also takes over its unnamed triggers.
        keys.update(key for key in stored.triggers if is_unnamed_key(entry.key, key))
    return keys


def _plan_new_entry(entry: Entry, context: PlanContext) -> EntryPlan | None:
    """Plan an entry that has no stored state. Return None unless `plan_new_job` can handle it."""
    if len(entry.trigger_definitions) != 1:
        return None
    ((fingerprint, trigger),) = entry.trigger_definitions.items()
    plan = plan_new_job(entry.key, entry.definition, trigger, context)
    if plan is None:
        return None
    ((key, record),) = plan.records.items()
    entries = {fingerprint: TriggerManifestEntry(key, record.generation_id, record.anchor_ms)}
    generation_id = get_job_generation_id(get_new_record(plan.write) or b"")
    return EntryPlan(plan, JobManifest(generation_id, entry.source, entries), ())


def _list_removable_keys(
    entry: Entry, stored: StoredJob, manifest: JobManifest, named_triggers: Collection[str]
) -> list[str]:
    owned_keys = _list_owned_keys(entry, stored, manifest) if stored.triggers else ()
    return [key for key in owned_keys if key not in named_triggers]


def plan_entry(
    entry: Entry,
    stored: StoredJob,
    manifest: JobManifest,
    tombstone: PrunedJobTombstone | None,
    named_triggers: Collection[str],
    context: PlanContext,
) -> EntryPlan:
    """Plan the write and the new manifest for `entry`. `named_triggers` are those of the whole set."""
    is_new = not (stored.record or stored.triggers or manifest.triggers or tombstone)
    if is_new and (entry_plan := _plan_new_entry(entry, context)):
        return entry_plan

    definitions, entries = entry.trigger_definitions, _rekey_edited(manifest.triggers, entry)
    removable_keys = _list_removable_keys(entry, stored, manifest, named_triggers)
    desired = _list_desired_triggers(entry, entries, stored)
    match = match_triggers(entry.key, desired, stored.triggers, removable_keys, context.policy)
    keys = dict(zip(definitions, match.keys, strict=True))
    restored = _compute_restored_state(entry, keys, entries, stored, tombstone, context.now_ms)
    request = JobRequest(entry.key, entry.definition, list(definitions.values()), replace=True)
    plan = build_plan(request, stored, match, context, restored)

    undeclared = {fingerprint: item for fingerprint, item in entries.items() if fingerprint not in keys}
    new_entries, expired_triggers = mark_removed(undeclared, stored, context.now_ms), []
    for fingerprint, key in keys.items():
        record, is_omitted = plan.records[key], key in plan.omitted_keys
        new_entries[fingerprint] = TriggerManifestEntry(
            key, b"" if is_omitted else record.generation_id, record.anchor_ms
        )
        if is_omitted and fingerprint not in manifest.triggers:
            expired_triggers.append(definitions[fingerprint].trigger)
    generation_id = (
        get_job_generation_id(get_new_record(plan.write) or stored.record) or manifest.generation_id
    )
    return EntryPlan(plan, JobManifest(generation_id, entry.source, new_entries), expired_triggers)
