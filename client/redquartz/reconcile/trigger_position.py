"""Computes a trigger's position (anchor, next fire time and generation) after its definition changes.

`classify_transition` selects the first row that applies:

| Previous trigger                                    | Transition      | Next fire time                    |
|-----------------------------------------------------|-----------------|-----------------------------------|
| None, or an equal one-off under another key or job  | START           | The first time from its start     |
| Completed, and the policy restarts it               | RESTART         | The first time from now           |
| Same schedule, end, calendar and zone               | KEEP            | Unchanged                         |
| Same schedule                                       | CHANGE_BOUNDS   | The next unfired time, same phase |
| Any other                                           | CHANGE_SCHEDULE | The first time from now           |

No transition repeats a time that has fired. An overdue time either still fires or is recorded as skipped.
"""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from redquartz.reconcile.definitions import TriggerDefinition
from redquartz.reconcile.policy import ReconcilePolicy
from redquartz_common.store.fire_step import SkippedRange
from redquartz_common.store.rules import StoredRule
from redquartz_common.store.schema.trigger_record import TriggerRecord, TriggerStatus
from redquartz_common.timing import Trigger, get_schedule_fields

_BOUND_FIELDS = ("end", "calendar", "tz")


class Transition(Enum):
    START = auto()
    RESTART = auto()
    KEEP = auto()
    CHANGE_BOUNDS = auto()
    CHANGE_SCHEDULE = auto()


class PreviousTrigger(NamedTuple):
    """The stored trigger that a new definition replaces."""

    key: str
    record: TriggerRecord
    rule: StoredRule | None
    """None if the stored rule cannot be compiled."""
    has_same_data: bool


class TriggerChange(Struct, frozen=True, gc=False):
    job_key: str
    key: str
    definition: TriggerDefinition
    rule: StoredRule
    previous: PreviousTrigger | None = None
    preserved_anchor_ms: int | None = None
    """The anchor of an earlier, deleted trigger. The new one continues from now, in that phase."""


class Position(Struct, frozen=True, gc=False):
    record: TriggerRecord
    is_expired: bool = False
    """Whether the new definition has no remaining fire time. The record is then complete."""
    skipped: SkippedRange | None = None
    """Past times of the previous trigger that will never fire."""


def should_restart(record: TriggerRecord, trigger: Trigger, policy: ReconcilePolicy) -> bool:
    """Return whether replacing the stored `record` with `trigger` starts it again from now."""
    is_unbounded = trigger.start_ms is None and trigger.end_ms is None
    return policy.restarts_completed and record.status == TriggerStatus.COMPLETE and is_unbounded


def compute_backdated_anchor(record: TriggerRecord, since_ms: int) -> int:
    """Return an anchor that extends the rule back to `since_ms`, if it has no `start` and no count."""
    spec, anchor_ms = record.decode_spec(), record.anchor_ms
    if since_ms < anchor_ms and not spec.keys() & {"start", "repeat_count"}:
        if spec["kind"] in ("cron", "daily_interval"):
            return since_ms
        if spec["kind"] == "simple" and "interval" in spec:
            return since_ms + int((anchor_ms - since_ms) % spec["interval"])
    return anchor_ms


def _has_same_identity(change: TriggerChange, previous: PreviousTrigger) -> bool:
    return previous.key == change.key and previous.record.job == change.job_key.encode()


def classify_transition(change: TriggerChange, policy: ReconcilePolicy) -> Transition:
    """Select the row of this module's decision table that applies to `change`."""
    previous, trigger = change.previous, change.definition.trigger
    if previous is None:
        return Transition.START
    old_spec, new_spec = previous.record.decode_spec(), change.definition.template.decode_spec()
    has_same_schedule = get_schedule_fields(old_spec) == get_schedule_fields(new_spec)
    if trigger.is_one_off and has_same_schedule and not _has_same_identity(change, previous):
        return Transition.START
    if should_restart(previous.record, trigger, policy):
        return Transition.RESTART
    # The times of a rule with `H` are derived from the key, so another key means another schedule.
    is_reseeded = trigger.uses_seed and change.key != previous.key
    if not has_same_schedule or is_reseeded or previous.rule is None:
        return Transition.CHANGE_SCHEDULE
    has_same_bounds = all(old_spec.get(name) == new_spec.get(name) for name in _BOUND_FIELDS)
    return Transition.KEEP if has_same_bounds else Transition.CHANGE_BOUNDS


def compute_position(change: TriggerChange, now_ms: int, policy: ReconcilePolicy) -> Position:
    """Create the record for `change`, positioned at its next fire time."""
    record = change.definition.create_record(change.job_key, now_ms)
    if change.preserved_anchor_ms is not None:
        record.anchor_ms = change.preserved_anchor_ms
    previous, transition = change.previous, classify_transition(change, policy)
    if previous is None or transition is Transition.START:
        return _start(change, record, now_ms, policy)

    old = previous.record
    record.pause_state = old.pause_state
    record.previous_ms = old.previous_ms
    record.misfire_cutoff_ms = old.misfire_cutoff_ms
    last_fired_ms = int(old.previous_ms) if old.previous_ms else record.anchor_ms - 1
    if transition is Transition.RESTART:
        record.anchor_ms = max(now_ms, last_fired_ms + 1)
        position = _advance(change, record, record.anchor_ms - 1, policy)
    elif transition is Transition.KEEP:
        position = _keep_position(change, record, old)
    elif transition is Transition.CHANGE_BOUNDS:
        position = _change_bounds(change, record, old, now_ms, policy)
    else:
        position = _change_schedule(change, record, previous, last_fired_ms, now_ms, policy)
    _inherit_generation(change, record, previous)
    return position


def _inherit_generation(change: TriggerChange, record: TriggerRecord, previous: PreviousTrigger) -> None:
    # A run reads its trigger's data map when it starts. If a completed trigger fires again with other
    # data, its unfinished run must not get that data. That run stays in the old generation, and is skipped.
    fires_again = previous.record.status == TriggerStatus.COMPLETE != record.status
    if _has_same_identity(change, previous) and (previous.has_same_data or not fires_again):
        record.generation_id = previous.record.generation_id
    elif record.status == TriggerStatus.THROTTLED:  # A new generation has no waiting runs.
        record.status = TriggerStatus.NORMAL


def _advance(
    change: TriggerChange, record: TriggerRecord, after_ms: int, policy: ReconcilePolicy
) -> Position:
    """Move `record` to its first time after `after_ms`, or complete it if there is none."""
    timeline = change.rule.timeline
    next_ms = timeline.find_first_time(after_ms, record.anchor_ms)
    if next_ms is None and policy.data_loss_since_ms and change.preserved_anchor_ms is not None:
        # The trigger's last time may have passed while Redis had no record of it.
        after_ms = policy.data_loss_since_ms
        next_ms = timeline.find_first_time(after_ms, record.anchor_ms)
    if next_ms is None:
        return _expire(record)
    change.rule.set_next_time(record, change.key.encode(), after_ms, next_ms)
    return Position(record)


def _expire(record: TriggerRecord) -> Position:
    record.status = TriggerStatus.COMPLETE
    return Position(record, is_expired=True)


def _has_ended(change: TriggerChange, record: TriggerRecord, now_ms: int) -> bool:
    """Return whether a new trigger ended more than its misfire threshold before `now_ms`.

    A one-off or a trigger with `repeat_count` that has no `end` is only late, so its misfire policy applies.
    """
    trigger, cutoff_ms = change.definition.trigger, now_ms - record.misfire_threshold_ms
    if trigger.end_ms is not None:
        return trigger.end_ms < cutoff_ms
    if record.anchor_ms >= cutoff_ms or trigger.is_one_off or "repeat_count" in record.decode_spec():
        return False
    return change.rule.timeline.find_next_time(cutoff_ms - 1, record.anchor_ms) is None


def _start(change: TriggerChange, record: TriggerRecord, now_ms: int, policy: ReconcilePolicy) -> Position:
    if change.preserved_anchor_ms is not None:
        return _advance(change, record, now_ms, policy)
    if record.start_ms and _has_ended(change, record, now_ms):
        return _expire(record)
    return _advance(change, record, record.anchor_ms - 1, policy)


def _keep_position(change: TriggerChange, record: TriggerRecord, old: TriggerRecord) -> Position:
    record.status, record.anchor_ms = old.status, old.anchor_ms
    # The jitter may have changed.
    change.rule.set_next_time(record, change.key.encode(), old.next_ms, old.next_ms)
    record.excluded_since_ms = old.excluded_since_ms
    return Position(record)


def _is_overdue(record: TriggerRecord, now_ms: int) -> bool:
    return record.status != TriggerStatus.COMPLETE and record.next_ms < now_ms


def _has_past_exclusions(record: TriggerRecord, now_ms: int) -> bool:
    """Return whether the calendar excluded past times that the history does not show yet."""
    is_active = record.status != TriggerStatus.COMPLETE
    return is_active and bool(record.excluded_since_ms) and int(record.excluded_since_ms) < now_ms


def _change_bounds(
    change: TriggerChange,
    record: TriggerRecord,
    old: TriggerRecord,
    now_ms: int,
    policy: ReconcilePolicy,
) -> Position:
    record.anchor_ms = old.anchor_ms
    after_ms = (old.next_ms if _is_overdue(old, now_ms) else now_ms) - 1
    position = _advance(change, record, max(int(old.previous_ms or after_ms), after_ms), policy)
    if _has_past_exclusions(old, now_ms):
        record.excluded_since_ms = old.excluded_since_ms
    return position


def _change_schedule(
    change: TriggerChange,
    record: TriggerRecord,
    previous: PreviousTrigger,
    last_fired_ms: int,
    now_ms: int,
    policy: ReconcilePolicy,
) -> Position:
    """Apply the new schedule from now. Only a shared overdue time or a late one-off fires in the past."""
    trigger, is_restored = change.definition.trigger, change.preserved_anchor_ms is not None
    since_ms = max(last_fired_ms + 1, now_ms + 1 if is_restored else now_ms)
    pending_ms = _find_shared_overdue_time(change, record, previous, now_ms)
    if pending_ms is not None:
        record.anchor_ms, since_ms = min(record.anchor_ms, pending_ms), pending_ms
    elif trigger.is_one_off and not is_restored:
        if trigger.start_ms is None:
            record.anchor_ms = since_ms
        if not _has_fired_at(previous, record.anchor_ms, last_fired_ms):
            since_ms = record.anchor_ms
    position = _advance(change, record, since_ms - 1, policy)
    last_skipped_ms = (record.next_ms if record.next_ms == pending_ms else now_ms) - 1
    return replace(position, skipped=_find_skipped_range(previous.record, last_skipped_ms, now_ms))


def _has_fired_at(previous: PreviousTrigger, time_ms: int, last_fired_ms: int) -> bool:
    """Return whether `previous` has fired at `time_ms`. Assume so if its rule is unknown."""
    if time_ms >= last_fired_ms:
        return time_ms == last_fired_ms
    if previous.rule is None:
        return True
    return previous.rule.timeline.find_next_time(time_ms - 1, previous.record.anchor_ms) == time_ms


def _find_shared_overdue_time(
    change: TriggerChange, record: TriggerRecord, previous: PreviousTrigger, now_ms: int
) -> int | None:
    """Return the latest overdue time of `previous`, if it is also the new rule's latest past time."""
    old = previous.record
    if previous.rule is None or not _is_overdue(old, now_ms):
        return None
    overdue_ms = previous.rule.timeline.find_latest_allowed_time(old.next_ms, now_ms - 1, old.anchor_ms)
    if overdue_ms is None:
        return None
    is_simple = change.definition.trigger.kind == "simple"
    anchor_ms = record.anchor_ms if is_simple else compute_backdated_anchor(record, overdue_ms)
    latest_ms = change.rule.timeline.find_latest_allowed_time(overdue_ms, now_ms - 1, anchor_ms)
    return overdue_ms if latest_ms == overdue_ms else None


def _find_skipped_range(old: TriggerRecord, last_ms: int, now_ms: int) -> SkippedRange | None:
    """Return the overdue and excluded times of `old` up to `last_ms`, with the reason to record."""
    is_overdue, has_exclusions = _is_overdue(old, now_ms), _has_past_exclusions(old, now_ms)
    first_ms = int(old.excluded_since_ms) if has_exclusions else old.next_ms
    if not (is_overdue or has_exclusions) or last_ms < first_ms:
        return None
    reason = "replaced" if is_overdue and old.next_ms <= last_ms else "calendar"
    return SkippedRange(b"%d" % first_ms, b"%d" % last_ms, reason)


def recompute_position(key: str, old: TriggerRecord, rule: StoredRule, now_ms: int) -> TriggerRecord:
    """Return a copy of `old` with its next time found again, after an error or a change of its calendar."""
    record, encoded_key = replace(old), key.encode()
    if old.status == TriggerStatus.COMPLETE or old.next_ms <= now_ms:
        return record
    after_ms = max(now_ms, int(old.previous_ms or now_ms))
    if old.excluded_since_ms:
        after_ms = max(after_ms, int(old.excluded_since_ms) - 1)
    rule.set_next_time(
        record, encoded_key, after_ms, rule.timeline.find_next_allowed_time(after_ms, old.anchor_ms)
    )
    if old.excluded_since_ms and int(old.excluded_since_ms) <= now_ms:
        record.excluded_since_ms = old.excluded_since_ms
    if record.status == TriggerStatus.COMPLETE and record.excluded_since_ms:
        # Stay active until the first excluded time, when the leader records the skipped times.
        first_excluded_ms = rule.timeline.find_next_time(after_ms, old.anchor_ms)
        if first_excluded_ms is not None:
            excluded_since_ms, record.status = record.excluded_since_ms, old.status
            rule.set_next_time(record, encoded_key, after_ms, first_excluded_ms)
            record.excluded_since_ms = (
                excluded_since_ms if int(excluded_since_ms) < first_excluded_ms else b""
            )
    return record
