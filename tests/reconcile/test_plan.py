"""Plans and serialized definitions, without Redis."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from redquartz import CronTrigger, JobDetail, SimpleTrigger, WeeklyCalendar
from redquartz.reconcile.definitions import DefinitionCache, JobDefinition, TriggerDefinition
from redquartz.reconcile.plan import JobRequest, PlanContext, build_plan, plan_new_job
from redquartz.reconcile.policy import API_POLICY
from redquartz.reconcile.trigger_matching import DesiredTrigger, match_triggers
from redquartz_common import serialization
from redquartz_common.store.catalog import StoredJob
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.schema.data_map import compute_map_digest
from redquartz_common.timing import to_ms

NOW = datetime(2100, 1, 2, tzinfo=UTC)


@dataclass
class Address:
    street: str
    city: str


@pytest.mark.parametrize(
    "trigger",
    [
        SimpleTrigger(),
        SimpleTrigger(start=NOW, name="g.t", job_data_map={"a": 1}),
        CronTrigger("H H * * *"),
        CronTrigger("@daily", jitter="1h"),
        CronTrigger("@daily", calendar=WeeklyCalendar()),
    ],
)
def test_new_job_shortcut_equals_general_plan(trigger):
    rules = RuleCache(lambda name: None)
    context = PlanContext(to_ms(NOW), API_POLICY, rules, rules, b"trace")
    definition = TriggerDefinition.create(trigger)
    for key in ("g.a", "g.b"):
        job = JobDefinition(JobDetail("app:run", key))
        match = match_triggers(key, [DesiredTrigger(definition, definition.key)], {}, (), API_POLICY)
        general = build_plan(JobRequest(key, job, [definition]), StoredJob(b"", b"", {}), match, context)
        actual, expected = (
            {name: replace(record, generation_id=b"") for name, record in plan.records.items()}
            for plan in (plan_new_job(key, job, definition, context), general)
        )
        assert actual == expected != {}


def test_cache_distinguishes_definitions():
    cache = DefinitionCache()
    for options in ({}, {"queue": "slow"}, {"queue": "slow", "timeout": "1s"}, {}):
        job = JobDetail("app:run", **options)
        assert cache.define_job(job).options == JobDefinition(job).options
    for options in ({}, {"priority": 9}, {"name": "t"}, {"job_data_map": {"a": 1}}, {"start": NOW}, {}):
        trigger = CronTrigger("@daily", **options)
        assert cache.define_trigger(trigger).fingerprint == TriggerDefinition.create(trigger).fingerprint


@pytest.mark.parametrize("data", [{"a": 1, "b": "x"}, {"b": 1, "a": None}, {"to": Address("High St", "Ely")}])
def test_map_digest_equals_that_of_stored_map(data):
    definition = TriggerDefinition.create(SimpleTrigger(job_data_map=data))
    assert definition.map_digest == compute_map_digest(serialization.decode_map(definition.packed_map))
