"""The outbox on Django's ORM."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import fields
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction
from django.db.models import Count, Min, Q

from redquartz.django_settings import get_setting
from redquartz.outbox.relay import Relay, get_relay
from redquartz.outbox.table import TABLE_NAME, OutboxMessage, TableSummary
from redquartz.scheduler import Scheduler

APP_NAME = "redquartz.integrations.django"

_COLUMNS = [field.name for field in fields(OutboxMessage)]
# The messages that each connection has inserted since its last commit, including rolled-back ones.
_unsent_messages: WeakKeyDictionary[Any, defaultdict[Relay, list[OutboxMessage]]] = WeakKeyDictionary()


class DjangoOutboxTable:
    """Implements OutboxTable for one database alias."""

    is_closed = False

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._is_table_known = False
        connection = connections[alias]
        host, port, name = (connection.settings_dict[key] for key in ("HOST", "PORT", "NAME"))
        self.database_name = f"{connection.vendor}://{host}{f':{port}' if port else ''}/{name}"

    def select_pending(self, namespace: str, limit: int) -> list[OutboxMessage]:
        return self._select(Q(namespace=namespace), limit) if self._has_table() else []

    def select_matching(
        self, namespace: str, message_ids: Collection[str], jobs: Collection[str], limit: int
    ) -> list[OutboxMessage]:
        return self._select(Q(namespace=namespace) & (Q(message_id__in=message_ids) | Q(job__in=jobs)), limit)

    def delete_messages(self, message_ids: Collection[str]) -> None:
        _get_rows(self._alias).filter(message_id__in=message_ids).delete()

    def mark_failed(self, message_id: str, error: str) -> None:
        _get_rows(self._alias).filter(message_id=message_id).update(error=error)

    def summarize_rows(self, namespace: str) -> TableSummary:
        if not self._has_table():
            return TableSummary(0, None, 0, None)
        rows, is_pending = _get_rows(self._alias).filter(namespace=namespace), Q(error__isnull=True)
        totals = rows.aggregate(
            pending_count=Count("id", filter=is_pending),
            oldest_pending_ms=Min("created_ms", filter=is_pending),
            failed_count=Count("error"),
        )
        errors = rows.exclude(is_pending).order_by("-id").values_list("error", flat=True)
        return TableSummary(**totals, latest_error=errors.first() if totals["failed_count"] else None)

    def release_connection(self) -> None:
        connections[self._alias].close_if_unusable_or_obsolete()

    def _has_table(self) -> bool:
        """Return whether the migration has run. A project that never uses the outbox need not run it."""
        if not self._is_table_known:
            self._is_table_known = TABLE_NAME in connections[self._alias].introspection.table_names()
        return self._is_table_known

    def _select(self, condition: Q, limit: int) -> list[OutboxMessage]:
        rows = _get_rows(self._alias).filter(condition, error__isnull=True).order_by("id").values(*_COLUMNS)
        return [OutboxMessage(**row | {"payload": bytes(row["payload"])}) for row in rows[:limit]]


def add_message(scheduler: Scheduler, message: OutboxMessage, alias: str | None) -> None:
    """Insert `message` in the current transaction of the database `alias`, and send it after the commit."""
    alias = alias or DEFAULT_DB_ALIAS
    try:
        _get_rows(alias).create(**vars(message))
    except DatabaseError as error:
        error.add_note(f"If the table {TABLE_NAME} is missing, run `manage.py migrate --database {alias}`.")
        raise
    connection = connections[alias]
    messages_by_relay = _unsent_messages.setdefault(connection, defaultdict(list))
    messages_by_relay[_get_database_relay(scheduler, alias)].append(message)
    # One callback for each message, because a savepoint's rollback discards its callbacks. The first one
    # that runs sends all messages in one batch.
    transaction.on_commit(partial(_send_messages, connection), alias)


def list_polled_databases() -> list[str]:
    """Return the aliases whose outbox tables workers poll."""
    aliases = get_setting("OUTBOX_DATABASES")
    if aliases is None:
        has_database = connections[DEFAULT_DB_ALIAS].settings_dict["ENGINE"] != "django.db.backends.dummy"
        return [DEFAULT_DB_ALIAS] if has_database and apps.is_installed(APP_NAME) else []
    if not isinstance(aliases, list | tuple) or not all(alias in connections for alias in aliases):
        raise ImproperlyConfigured(
            f'REDQUARTZ["OUTBOX_DATABASES"] must be a list of aliases from DATABASES, not {aliases!r}.'
        )
    return list(aliases)


def start_database_relay(scheduler: Scheduler, alias: str | None) -> Relay:
    relay = _get_database_relay(scheduler, alias or DEFAULT_DB_ALIAS)
    relay.start()
    return relay


def _get_database_relay(scheduler: Scheduler, alias: str) -> Relay:
    return get_relay(alias, scheduler, partial(DjangoOutboxTable, alias))


def _send_messages(connection: Any) -> None:
    for relay, messages in _unsent_messages.pop(connection, {}).items():
        relay.send_committed(messages)


def _get_rows(alias: str) -> Any:
    if not apps.is_installed(APP_NAME):
        raise ImproperlyConfigured(f"The outbox needs {APP_NAME!r} in INSTALLED_APPS, and its migration.")
    return apps.get_model("redquartz", "OutboxRow").objects.using(alias)
