"""Reads what an editor needs to know about a definition, besides its content."""

from redquartz.client import Client
from redquartz.declared.ownership import DeclaringSet, get_calendar_declaration, get_job_declaration
from redquartz_common.store.schema.job_record import get_job_generation_id


def _describe_declaration(declaring_set: DeclaringSet | None) -> str | None:
    if declaring_set is None:
        return None
    set_text = f"the set {declaring_set.name!r}"
    return f"{', '.join(declaring_set.sources)}, in {set_text}" if declaring_set.sources else set_text


class DefinitionReader:
    def __init__(self, scheduler: Client) -> None:
        self._store = scheduler._store

    def describe_job_declaration(self, key: str) -> str | None:
        """Name the source and the set that declare a job, or return None if no set does."""
        return _describe_declaration(get_job_declaration(self._store, key))

    def describe_calendar_declaration(self, name: str) -> str | None:
        return _describe_declaration(get_calendar_declaration(self._store, name))

    def get_job_salt(self, key: str) -> bytes:
        """Return random bytes that last as long as the job and appear in no output."""
        return get_job_generation_id(self._store.catalog.load_job(key).record)
