"""Writes plans with optimistic concurrency.

A write names the records that it was planned from, and is planned again if they have changed. Errors are
raised during planning, so a call that raises one has stored nothing.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from redquartz.client import Store
from redquartz.reconcile.job_write import create_job_write
from redquartz.reconcile.plan import JobPlan, JobRequest, PlanContext, plan_request
from redquartz.reconcile.policy import API_POLICY
from redquartz.reconcile.trigger_lookup import look_up_trigger
from redquartz.reconcile.trigger_position import recompute_position, should_restart
from redquartz_common.errors import InvalidValueError, SchedulerError
from redquartz_common.iterables import batched
from redquartz_common.store.catalog import ABSENT_JOB, StoredTrigger
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.schema.trigger_record import TriggerRecord
from redquartz_common.store.writer import ANY_JOB, JobWrite, TriggerWrite

MAX_WRITE_ATTEMPTS = 100
_BATCH_SIZE = 1000


def make_contention_error(job_key: str) -> SchedulerError:
    return SchedulerError(
        f"Cannot store the job {job_key!r}: it was modified concurrently in each of {MAX_WRITE_ATTEMPTS} "
        "attempts. Retry the call."
    )


def _create_context(store: Store, traceparent: bytes = b"") -> PlanContext:
    rules = RuleCache(store.catalog.get_calendar)
    return PlanContext(store.session.get_time_ms(), API_POLICY, rules, rules, traceparent)


def _build_query(store: Store, request: JobRequest) -> tuple[str, bool, Sequence[str]]:
    """Return the item of `Catalog.load_jobs` that reads what the plan of `request` depends on."""
    named_keys = [trigger.key for trigger in request.triggers if trigger.key]
    has_unnamed = len(named_keys) < len(request.triggers)
    is_addition = has_unnamed and request.definition is None and not request.replace
    if is_addition and (lookup := look_up_trigger(store, request.key, request.triggers[0])):
        request.free_key = lookup.free_key
        named_keys, has_unnamed = [*lookup.candidate_keys, lookup.free_key], False
    return request.key, has_unnamed, (*named_keys, *request.removed_keys)


def plan_requests(store: Store, requests: Sequence[JobRequest], traceparent: bytes = b"") -> list[JobPlan]:
    """Read the stored jobs and plan each of `requests`, without writing."""
    stored_jobs = store.catalog.load_jobs(_build_query(store, request) for request in requests)
    context = _create_context(store, traceparent)
    return [
        plan_request(request, stored, context) for request, stored in zip(requests, stored_jobs, strict=True)
    ]


def _plan_without_read(
    store: Store, requests: Sequence[JobRequest], traceparent: bytes
) -> list[JobPlan] | None:
    """Plan a single job as a new one, which saves a round trip. If it exists, the write conflicts."""
    if len(requests) != 1 or requests[0].definition is None or requests[0].replace:
        return None
    try:
        return [plan_request(requests[0], ABSENT_JOB, _create_context(store, traceparent))]
    except InvalidValueError:  # The request may be valid for the job that is stored.
        return None


def write_requests(store: Store, requests: Sequence[JobRequest], traceparent: bytes = b"") -> list[JobPlan]:
    """Store `requests`, which must be for different jobs. Return the plan that was written for each."""
    written: dict[str, JobPlan] = {}
    pending, plans = requests, _plan_without_read(store, requests, traceparent)
    for _ in range(MAX_WRITE_ATTEMPTS):
        plans = plans or plan_requests(store, pending, traceparent)
        conflicting_keys = store.writer.write_jobs(plan.write for plan in plans if plan.has_changes)
        written.update((plan.write.job, plan) for plan in plans)
        if not conflicting_keys:
            return list(written.values())
        pending, plans = [request for request in pending if request.key in conflicting_keys], None
    raise make_contention_error(pending[0].key)


def list_restart_requests(
    store: Store, requests: Sequence[JobRequest], plans: Sequence[JobPlan]
) -> list[JobRequest]:
    """Return the requests that must be written again, to fire an unchanged, completed trigger once more.

    A replacing call promises a run that starts after it. If the trigger's last run is still waiting, that
    run fulfils the promise. This is checked after the write, so that the run sees what was written.
    """
    candidates = [
        (request, key, record)
        for request, plan in zip(requests, plans, strict=True)
        if request.replace and not request.restarts_unchanged
        for (key, record), definition in zip(plan.records.items(), request.triggers, strict=True)
        if should_restart(record, definition.trigger, API_POLICY)
    ]
    if not candidates:
        return []
    running_keys = {run.stored.trigger for run in store.open_runs.scan_running()}
    run_counts = store.open_runs.count_unfinished(record.generation_id for _, _, record in candidates)
    restarts = {
        request.key: replace(request, restarts_unchanged=True)
        for (request, key, _), run_count in zip(candidates, run_counts, strict=True)
        if key in running_keys or not run_count
    }
    return list(restarts.values())


def _build_reposition_write(key: str, stored: StoredTrigger, context: PlanContext) -> JobWrite:
    old = TriggerRecord.parse(stored.record)
    record = recompute_position(key, old, context.rules.get_rule(old, key.encode()), context.now_ms)
    write = create_job_write(old.job.decode(), ANY_JOB)
    write.trigger_writes.append(TriggerWrite(key, stored.record, record.pack(), map=False))
    return write


def reposition_triggers(store: Store, keys: Iterable[str]) -> None:
    """Recompute the next fire time of each trigger and clear its error state."""
    for pending_keys in batched(keys, _BATCH_SIZE):
        for _ in range(MAX_WRITE_ATTEMPTS):
            context = _create_context(store)
            writes = {
                key: _build_reposition_write(key, stored, context)
                for key, stored in store.catalog.load_triggers(pending_keys).items()
            }
            conflicting_jobs = store.writer.write_jobs(writes.values())
            pending_keys = [key for key, write in writes.items() if write.job in conflicting_jobs]
            if not pending_keys:
                break
