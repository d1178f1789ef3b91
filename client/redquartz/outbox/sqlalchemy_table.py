"""The outbox table on SQLAlchemy, and the session events that send its rows."""

import asyncio
import contextvars
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypeAlias, TypeVar

import sqlalchemy as sa
from sqlalchemy import event, orm
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session
from sqlalchemy.util import await_only

from redquartz.outbox.relay import Relay, get_relay
from redquartz.outbox.table import MAX_NAME_LENGTH, TABLE_NAME, OutboxMessage, TableSummary
from redquartz.scheduler import Scheduler
from redquartz_common.errors import InvalidValueError

AnySession: TypeAlias = orm.Session | AsyncSession | orm.scoped_session[Any] | async_scoped_session[Any]

_Result = TypeVar("_Result")
_SESSION_INFO_KEY = "redquartz_outbox"
# Bounds the wait for an event loop that has stopped without being closed.
_ASYNC_QUERY_TIMEOUT_S = 60.0


def add_outbox_table(metadata: sa.MetaData) -> sa.Table:
    """Define the outbox table in `metadata`, so that Alembic or `create_all` creates it."""
    return sa.Table(
        TABLE_NAME,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("message_id", sa.String(32), nullable=False, unique=True),
        sa.Column("namespace", sa.String(MAX_NAME_LENGTH), nullable=False),
        sa.Column("operation", sa.String(32), nullable=False),
        sa.Column("job", sa.String(MAX_NAME_LENGTH), nullable=False, index=True),
        sa.Column(
            "payload", sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb"), nullable=False
        ),
        sa.Column("created_ms", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.Text()),
        # The queries below use the connection's default schema, whatever `metadata` has.
        schema=sa.BLANK_SCHEMA,
        sqlite_autoincrement=True,
    )


_TABLE = add_outbox_table(sa.MetaData())
_IS_PENDING = _TABLE.c.error.is_(None)


class _OutboxRow(orm.registry().generate_base()):  # type: ignore[misc]
    __table__ = _TABLE


class _EngineOutboxTable:
    """Implements OutboxTable for a synchronous engine."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        url = engine.url
        self.database_name = str(
            sa.URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database)
        )

    @property
    def is_closed(self) -> bool:
        return False

    def select_pending(self, namespace: str, limit: int) -> list[OutboxMessage]:
        return self._select(namespace, sa.true(), limit)

    def select_matching(
        self, namespace: str, message_ids: Collection[str], jobs: Collection[str], limit: int
    ) -> list[OutboxMessage]:
        return self._select(namespace, _TABLE.c.message_id.in_(message_ids) | _TABLE.c.job.in_(jobs), limit)

    def delete_messages(self, message_ids: Collection[str]) -> None:
        statement = _TABLE.delete().where(_TABLE.c.message_id.in_(message_ids))
        self._run_transaction(lambda connection: connection.execute(statement))

    def mark_failed(self, message_id: str, error: str) -> None:
        statement = _TABLE.update().where(_TABLE.c.message_id == message_id).values(error=error)
        self._run_transaction(lambda connection: connection.execute(statement))

    def summarize_rows(self, namespace: str) -> TableSummary:
        in_namespace = _TABLE.c.namespace == namespace
        errors = sa.select(_TABLE.c.error).where(in_namespace, ~_IS_PENDING).order_by(_TABLE.c.id.desc())
        query = sa.select(
            (sa.func.count() - sa.func.count(_TABLE.c.error)).label("pending_count"),
            sa.func.min(sa.case((_IS_PENDING, _TABLE.c.created_ms))).label("oldest_pending_ms"),
            sa.func.count(_TABLE.c.error).label("failed_count"),
        ).where(in_namespace)

        def read_summary(connection: sa.Connection) -> TableSummary:
            totals = connection.execute(query).mappings().one()
            latest_error = connection.scalar(errors.limit(1)) if totals["failed_count"] else None
            return TableSummary(**totals, latest_error=latest_error)

        return self._run_transaction(read_summary)

    def release_connection(self) -> None:
        """Do nothing: each query returns its connection to the engine's pool."""

    def run_blocking(self, function: Callable[[], None]) -> None:
        """Call `function`, which uses this table and Redis, from a session event."""
        function()

    def _select(self, namespace: str, condition: sa.ColumnElement[bool], limit: int) -> list[OutboxMessage]:
        query = (
            sa.select(*(_TABLE.c[column.name] for column in fields(OutboxMessage)))
            .where(_TABLE.c.namespace == namespace, _IS_PENDING, condition)
            .order_by(_TABLE.c.id)
            .limit(limit)
        )
        rows = self._run_transaction(lambda connection: connection.execute(query).mappings().all())
        return [OutboxMessage(**row) for row in rows]

    def _run_transaction(self, function: Callable[[sa.Connection], _Result]) -> _Result:
        with self._engine.begin() as connection:
            return function(connection)


class _AsyncEngineOutboxTable(_EngineOutboxTable):
    """The relay's code runs on other threads, and its queries on the event loop that owns the engine."""

    def __init__(self, engine: sa.Engine, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(engine)
        self.loop = loop
        # Not the loop's default executor: these threads wait for queries that need it for DNS lookups.
        self._executor = ThreadPoolExecutor(thread_name_prefix="redquartz-outbox")

    @property
    def is_closed(self) -> bool:
        return self.loop.is_closed()

    def run_blocking(self, function: Callable[[], None]) -> None:
        await_only(self.loop.run_in_executor(self._executor, contextvars.copy_context().run, function))

    def _run_transaction(self, function: Callable[[sa.Connection], _Result]) -> _Result:
        async def run_on_loop() -> _Result:
            async with AsyncEngine(self._engine).begin() as connection:
                return await connection.run_sync(function)

        return asyncio.run_coroutine_threadsafe(run_on_loop(), self.loop).result(_ASYNC_QUERY_TIMEOUT_S)


def get_engine_relay(engine: sa.Engine, scheduler: Scheduler) -> Relay:
    if not engine.dialect.is_async:
        return get_relay(engine, scheduler, partial(_EngineOutboxTable, engine))
    loop = asyncio.get_running_loop()
    relay = get_relay(engine, scheduler, partial(_AsyncEngineOutboxTable, engine, loop))
    assert isinstance(relay.table, _AsyncEngineOutboxTable)
    # An engine can outlive its loop, as with successive calls of asyncio.run.
    relay.table.loop = loop
    return relay


@dataclass
class _TransactionState:
    messages: defaultdict[Relay, list[OutboxMessage]] = field(default_factory=lambda: defaultdict(list))
    is_committed: bool = False


def add_message(any_session: AnySession, scheduler: Scheduler, message: OutboxMessage) -> None:
    """Add `message` to the current transaction of `any_session`, and send it after the commit."""
    session = _get_sync_session(any_session)
    relay = get_engine_relay(session.get_bind(sa.inspect(_OutboxRow)).engine, scheduler)
    session.add(_OutboxRow(**vars(message)))
    session.info.setdefault(_SESSION_INFO_KEY, _TransactionState()).messages[relay].append(message)
    if not event.contains(session, "after_commit", _record_commit):
        event.listen(session, "after_commit", _record_commit)
        event.listen(session, "after_transaction_end", _send_messages)


def _get_sync_session(session: AnySession) -> orm.Session:
    if isinstance(session, orm.scoped_session | async_scoped_session):
        session = session()
    if isinstance(session, AsyncSession):
        return session.sync_session
    if not isinstance(session, orm.Session):
        raise InvalidValueError(
            f"session must be a Session or an AsyncSession, not {type(session).__name__}."
        )
    return session


def _record_commit(session: orm.Session) -> None:
    if _SESSION_INFO_KEY in session.info and not session.in_nested_transaction():
        session.info[_SESSION_INFO_KEY].is_committed = True


def _send_messages(session: orm.Session, transaction: orm.SessionTransaction) -> None:
    """Send after the session has released its connection: taking a second one could exhaust the pool."""
    state = session.info.pop(_SESSION_INFO_KEY, None) if transaction.parent is None else None
    if state is not None and state.is_committed:
        for relay, messages in state.messages.items():
            relay.table.run_blocking(partial(relay.send_committed, messages))
