"""Migrates a namespace on an operator's request."""

from redquartz.client import Client
from redquartz_common.store.migration import migrate_at_start
from redquartz_common.store.migration.runner import ProgressCallback


def migrate_namespace(scheduler: Client, on_progress: ProgressCallback) -> bool:
    """Migrate even if the older release is running. Returns whether there was anything to migrate.

    Raises FormatError if a newer release wrote the namespace.
    """
    session = scheduler._store.session
    was_migrated = migrate_at_start(session, on_progress)
    session.read()  # Checks the stored format.
    return was_migrated
