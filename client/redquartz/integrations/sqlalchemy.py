"""The outbox on SQLAlchemy, for `Session` and `AsyncSession`.

The `*_on_commit` functions add a row to the session and do no I/O, so they are not awaited. The session's
`commit` returns after the rows have been sent, or have been left to the relay.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from redquartz.api.scheduling import Triggers
from redquartz.outbox import operations
from redquartz.outbox.operations import AnyScheduler
from redquartz.outbox.relay import Relay
from redquartz.outbox.sqlalchemy_table import AnySession, add_message, add_outbox_table, get_engine_relay
from redquartz_common.model.job_detail import JobDetail, JobRef
from redquartz_common.model.task_call import TaskCall

__all__ = [
    "add_outbox_table",
    "delete_on_commit",
    "enqueue_on_commit",
    "schedule_on_commit",
    "start_relay",
    "trigger_on_commit",
]


def enqueue_on_commit(session: AnySession, call: TaskCall[Any], *, scheduler: AnyScheduler = None) -> None:
    """Enqueue the task call `call` if and when the transaction of `session` commits."""
    target = operations.resolve_scheduler(scheduler)
    add_message(session, target, operations.build_enqueue_message(target, call))


def trigger_on_commit(
    session: AnySession, job: JobRef, data: Mapping[str, Any] | None = None, *, scheduler: AnyScheduler = None
) -> None:
    """Call `trigger_job` if and when the transaction of `session` commits."""
    target = operations.resolve_scheduler(scheduler)
    add_message(session, target, operations.build_trigger_message(target, job, data))


def schedule_on_commit(
    session: AnySession,
    job: JobDetail,
    trigger: Triggers,
    replace: bool = False,
    *,
    scheduler: AnyScheduler = None,
) -> None:
    """Call `schedule_job` if and when the transaction of `session` commits."""
    target = operations.resolve_scheduler(scheduler)
    add_message(session, target, operations.build_schedule_message(target, job, trigger, replace))


def delete_on_commit(session: AnySession, job: JobRef, *, scheduler: AnyScheduler = None) -> None:
    """Call `delete_job` if and when the transaction of `session` commits."""
    target = operations.resolve_scheduler(scheduler)
    add_message(session, target, operations.build_delete_message(target, job))


def start_relay(engine: sa.Engine | AsyncEngine, scheduler: AnyScheduler = None) -> Relay:
    """Start a thread that sends the rows that a crash left in the database. `Relay.stop` ends it.

    For an `AsyncEngine`, call this in the event loop that uses the engine.
    """
    sync_engine = engine.sync_engine if isinstance(engine, AsyncEngine) else engine
    relay = get_engine_relay(sync_engine, operations.resolve_scheduler(scheduler))
    relay.start()
    return relay
