"""Looks up the set that declares a stored job or calendar."""

from typing import NamedTuple

from redquartz.client import Store
from redquartz_common.store.declared_sets import DeclaredSetStore


class DeclaringSet(NamedTuple):
    name: str
    sources: list[str]


def get_job_declaration(store: Store, job_key: str) -> DeclaringSet | None:
    """Return the set that declares the job, with the job's source. Return None if no set declares it."""
    set_store = DeclaredSetStore(store.session)
    set_name = set_store.find_owners([job_key]).get(job_key)
    if set_name is None:
        return None
    source = set_store.read_manifest(set_name, job_key).source
    return DeclaringSet(set_name, [source] if source else [])


def get_calendar_declaration(store: Store, name: str) -> DeclaringSet | None:
    """Return the first set that declares the calendar, with all its sources, or None if there is none."""
    records = DeclaredSetStore(store.session).read_records()
    matches = (
        DeclaringSet(key, record.sources) for key, record in records.items() if name in record.calendars
    )
    return next(matches, None)
