"""The decision table of `compute_position`, without Redis."""

from datetime import UTC, datetime, timedelta

import pytest

from redquartz import CronTrigger, RecurrenceTrigger, SimpleTrigger
from redquartz.reconcile.definitions import TriggerDefinition
from redquartz.reconcile.policy import API_POLICY, DECLARED_POLICY
from redquartz.reconcile.trigger_position import (
    PreviousTrigger,
    Transition,
    TriggerChange,
    classify_transition,
    compute_position,
)
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.schema.trigger_record import TriggerStatus
from redquartz_common.timing import to_ms

MIDNIGHT = datetime(2100, 1, 4, tzinfo=UTC)
HOUR_MS = 3_600_000
KEY = "g.job#1"


def get_time(hour):
    return MIDNIGHT + timedelta(hours=hour)


def make_change(trigger, previous=None, key=KEY, preserved_anchor_ms=None):
    definition = TriggerDefinition.create(trigger)
    rule = RuleCache(lambda name: None).get_rule(definition.template, key.encode(), trigger)
    return TriggerChange("g.job", key, definition, rule, previous, preserved_anchor_ms)


def make_previous(trigger, fired_hour=None, next_hour=None):
    """Store `trigger` at midnight. With `fired_hour` and no `next_hour`, it is complete."""
    change = make_change(trigger)
    record = compute_position(change, to_ms(MIDNIGHT), API_POLICY).record
    if fired_hour is not None:
        record.previous_ms = b"%d" % to_ms(get_time(fired_hour))
        if next_hour is None:
            record.status = TriggerStatus.COMPLETE
        else:
            record.next_ms = to_ms(get_time(next_hour))
    return PreviousTrigger(KEY, record, change.rule, has_same_data=True)


def get_next_hour(position):
    is_complete = position.record.status == TriggerStatus.COMPLETE
    return None if is_complete else (position.record.next_ms - to_ms(MIDNIGHT)) / HOUR_MS


def make_interval(hours, **options):
    return SimpleTrigger(interval=timedelta(hours=hours), **options)


ON_TIME = make_previous(make_interval(4), fired_hour=8, next_hour=12)
OVERDUE = make_previous(CronTrigger("0 9 * * *"))
FIRED_ONE_OFF = make_previous(SimpleTrigger(), fired_hour=0)


@pytest.mark.parametrize(
    ("previous", "trigger", "key", "policy", "transition", "next_hour"),
    [
        (None, make_interval(4), KEY, API_POLICY, Transition.START, 10),
        (None, make_interval(4, start=MIDNIGHT), KEY, API_POLICY, Transition.START, 0),
        (FIRED_ONE_OFF, SimpleTrigger(), "g.other", DECLARED_POLICY, Transition.START, 10),
        (FIRED_ONE_OFF, SimpleTrigger(), KEY, API_POLICY, Transition.RESTART, 10),
        (FIRED_ONE_OFF, SimpleTrigger(priority=9), KEY, DECLARED_POLICY, Transition.KEEP, None),
        (ON_TIME, make_interval(4, priority=9), KEY, API_POLICY, Transition.KEEP, 12),
        (ON_TIME, make_interval(4), "g.other", API_POLICY, Transition.KEEP, 12),
        (OVERDUE, CronTrigger("0 9 * * *", priority=9), KEY, API_POLICY, Transition.KEEP, 9),
        (ON_TIME, make_interval(4, end=get_time(20)), KEY, API_POLICY, Transition.CHANGE_BOUNDS, 12),
        (ON_TIME, make_interval(4, end=get_time(11)), KEY, API_POLICY, Transition.CHANGE_BOUNDS, None),
        (OVERDUE, CronTrigger("0 9 * * *", end=get_time(11)), KEY, API_POLICY, Transition.CHANGE_BOUNDS, 9),
        (ON_TIME, make_interval(3), KEY, API_POLICY, Transition.CHANGE_SCHEDULE, 10),
        (ON_TIME, make_interval(3, start=MIDNIGHT), KEY, API_POLICY, Transition.CHANGE_SCHEDULE, 12),
        (OVERDUE, CronTrigger("0 9,17 * * *"), KEY, API_POLICY, Transition.CHANGE_SCHEDULE, 9),
        (OVERDUE, CronTrigger("0 8,17 * * *"), KEY, API_POLICY, Transition.CHANGE_SCHEDULE, 17),
        (ON_TIME, SimpleTrigger(start=get_time(5)), KEY, API_POLICY, Transition.CHANGE_SCHEDULE, 5),
        (ON_TIME, SimpleTrigger(start=get_time(4)), KEY, API_POLICY, Transition.CHANGE_SCHEDULE, None),
        (ON_TIME._replace(rule=None), make_interval(4), KEY, API_POLICY, Transition.CHANGE_SCHEDULE, 10),
    ],
)
def test_decision_table(previous, trigger, key, policy, transition, next_hour):
    change = make_change(trigger, previous, key)
    assert classify_transition(change, policy) is transition
    assert get_next_hour(compute_position(change, to_ms(get_time(10)), policy)) == next_hour


@pytest.mark.parametrize(
    ("trigger", "is_expired"),
    [
        (CronTrigger("0 1 * * *", start=MIDNIGHT, end=get_time(2)), True),
        (make_interval(1, start=MIDNIGHT, end=get_time(2), misfire="fire_all"), True),
        (SimpleTrigger(start=MIDNIGHT, end=get_time(2)), True),
        (RecurrenceTrigger("FREQ=HOURLY;UNTIL=21000104T020000Z", start=MIDNIGHT), True),
        (make_interval(1, start=MIDNIGHT, end=get_time(10) - timedelta(seconds=5)), False),
        (make_interval(1, start=MIDNIGHT, repeat_count=2), False),
        (SimpleTrigger(start=MIDNIGHT), False),
    ],
)
def test_new_trigger_expires_after_end(trigger, is_expired):
    assert compute_position(make_change(trigger), to_ms(get_time(10)), API_POLICY).is_expired == is_expired


def test_replaced_overdue_times_are_reported():
    now_ms = to_ms(get_time(10))
    position = compute_position(make_change(CronTrigger("0 17 * * *"), OVERDUE), now_ms, API_POLICY)
    assert position.skipped == (b"%d" % to_ms(get_time(9)), b"%d" % (now_ms - 1), "replaced")


@pytest.mark.parametrize(("data_loss_hour", "next_hour"), [(None, None), (7, 8)])
def test_preserved_anchor_fires_last_time_only_after_data_loss(data_loss_hour, next_hour):
    policy = DECLARED_POLICY._replace(data_loss_since_ms=data_loss_hour and to_ms(get_time(data_loss_hour)))
    change = make_change(make_interval(4, repeat_count=2), preserved_anchor_ms=to_ms(MIDNIGHT))
    assert get_next_hour(compute_position(change, to_ms(get_time(10)), policy)) == next_hour


@pytest.mark.parametrize(
    ("previous", "key", "keeps_generation"),
    [
        (ON_TIME._replace(has_same_data=False), KEY, True),
        (ON_TIME, "g.other", False),
        (FIRED_ONE_OFF, KEY, True),
        (FIRED_ONE_OFF._replace(has_same_data=False), KEY, False),
    ],
)
def test_generation(previous, key, keeps_generation):
    record = compute_position(
        make_change(make_interval(1), previous, key), to_ms(get_time(10)), API_POLICY
    ).record
    assert (record.generation_id == previous.record.generation_id) == keeps_generation
