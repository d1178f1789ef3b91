"""Records and lists the changes that operators make with the dashboard, the HTTP API and the CLI."""

import getpass
import logging
import os
import socket

from redquartz.client import Client
from redquartz_common.errors import SchedulerError
from redquartz_common.redaction import mask_text
from redquartz_common.store.audit_log import AuditEntry, AuditLog

__all__ = ["AuditEntry", "list_changes", "record_change"]

log = logging.getLogger("redquartz.audit")


def _get_local_actor() -> str:
    try:
        user_name = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no passwd entry.
        user_name = f"uid {os.getuid()}"
    return f"{user_name}@{socket.gethostname()}"


def record_change(
    scheduler: Client,
    *,
    action: str,
    target: object,
    detail: str = "",
    source: str = "cli",
    actor: str | None = None,
) -> None:
    """Append a change to the audit log. `actor` defaults to this process's user and host.

    The change has already been made, so a failure to record it is logged and not raised.
    """
    try:
        AuditLog(scheduler._store.session).append_entry(
            source=source,
            actor=actor or _get_local_actor(),
            action=action,
            target=str(target),
            detail=mask_text(detail),
        )
    except SchedulerError as error:
        log.warning(
            "Could not add %s %r to the audit log: %s", action, target, error, extra={"event": "audit_failed"}
        )


def list_changes(scheduler: Client, limit: int, before: str | None = None) -> list[AuditEntry]:
    """Return up to `limit` changes that are older than the entry id `before`, newest first."""
    return AuditLog(scheduler._store.session).list_entries(limit, before)
