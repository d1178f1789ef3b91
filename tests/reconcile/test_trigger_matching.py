"""Key assignment by `match_triggers`, without Redis."""

import pytest

from redquartz import CronTrigger
from redquartz.reconcile.definitions import TriggerDefinition
from redquartz.reconcile.policy import API_POLICY, DECLARED_POLICY
from redquartz.reconcile.trigger_matching import DesiredTrigger, match_triggers
from redquartz_common.store.catalog import StoredTrigger


def define_trigger(hour, region=None, **options):
    data = region and {"region": region}
    return TriggerDefinition.create(CronTrigger(f"0 {hour} * * *", job_data_map=data, **options))


STORED = {
    f"g.j#{number}": StoredTrigger(definition.create_record("g.j", 0).pack(), definition.packed_map)
    for number, definition in enumerate([define_trigger(1, "eu"), define_trigger(2, "us")], 1)
}


@pytest.mark.parametrize(
    ("definitions", "is_removable", "policy", "numbers", "deleted_numbers"),
    [
        ([define_trigger(2, "us"), define_trigger(1, "eu")], True, API_POLICY, [2, 1], []),
        ([define_trigger(2, "eu")], True, API_POLICY, [2], [1]),
        ([define_trigger(9, "us")], True, API_POLICY, [2], [1]),
        ([define_trigger(9), define_trigger(1, "eu"), define_trigger(8)], True, API_POLICY, [2, 1, 3], []),
        ([define_trigger(2, "us")], False, API_POLICY, [2], []),
        ([define_trigger(2, "us", priority=9)], False, API_POLICY, [3], []),
        ([define_trigger(2, "us", priority=9)], False, DECLARED_POLICY, [2], []),
        ([], True, DECLARED_POLICY, [], [1, 2]),
    ],
)
def test_unnamed_key_assignment(definitions, is_removable, policy, numbers, deleted_numbers):
    desired = [DesiredTrigger(definition, "") for definition in definitions]
    match = match_triggers("g.j", desired, STORED, STORED if is_removable else (), policy)
    assert match.keys == [f"g.j#{number}" for number in numbers]
    assert match.deleted_keys == [f"g.j#{number}" for number in deleted_numbers]


def test_preferred_key_is_reused_if_free():
    desired = [
        DesiredTrigger(define_trigger(hour), "", key) for hour, key in [(7, ""), (8, "g.j#3"), (9, "g.j#1")]
    ]
    assert match_triggers("g.j", desired, STORED, (), DECLARED_POLICY).keys == ["g.j#4", "g.j#3", "g.j#5"]


def test_named_trigger_replaces_most_similar_deleted_one():
    desired = [DesiredTrigger(define_trigger(2, name="g.two"), "g.two")]
    assert match_triggers("g.j", desired, STORED, STORED, API_POLICY).replaced_keys == {"g.two": "g.j#2"}
