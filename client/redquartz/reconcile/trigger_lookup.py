"""Finds out in constant time whether a job with very many unnamed triggers already has a given one.

The store keeps an index from fingerprint to key for such a job. The index is a cache: it is built by the
first call that needs it, and it expires. It may name a trigger that has since changed or been deleted, so
the planner still reads and compares that trigger.
"""

from typing import NamedTuple

from redquartz.client import Store
from redquartz.reconcile.definitions import TriggerDefinition, compute_stored_fingerprint
from redquartz.reconcile.trigger_matching import format_unnamed_key, is_unnamed_key
from redquartz_common.iterables import batched

_BATCH_SIZE = 500


class LookupResult(NamedTuple):
    candidate_keys: list[str]
    """The stored triggers that may equal the new one."""
    free_key: str


def _build_index(store: Store, job_key: str, token: bytes) -> None:
    (stored,) = store.catalog.load_jobs([(job_key, True, [])])
    entries = (
        (fingerprint, key)
        for key, trigger in stored.triggers.items()
        # A corrupt trigger has no fingerprint, but its number is in use.
        if is_unnamed_key(job_key, key)
        and (fingerprint := compute_stored_fingerprint(trigger) or key.encode())
    )
    for batch in batched(entries, _BATCH_SIZE):
        store.writer.add_to_trigger_lookup(job_key, token, batch, is_last=False)
    store.writer.add_to_trigger_lookup(job_key, token, [], is_last=True)


def look_up_trigger(store: Store, job_key: str, trigger: TriggerDefinition) -> LookupResult | None:
    """Return the keys that adding `trigger` needs, or None if the job has few unnamed triggers."""
    while lookup := store.writer.query_trigger_lookup(job_key, trigger.fingerprint):
        if lookup.is_complete:
            candidate_keys = [lookup.trigger_key] if lookup.trigger_key else []
            return LookupResult(candidate_keys, format_unnamed_key(job_key, lookup.max_number + 1))
        _build_index(store, job_key, lookup.token)
    return None
