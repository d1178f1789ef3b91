"""Selects the database library for `Task.enqueue_on_commit`."""

from typing import Any

from redquartz.default_scheduler import is_django_process
from redquartz.scheduler import Scheduler
from redquartz_common.errors import InvalidValueError
from redquartz_common.model.task_call import TaskCall


def enqueue_in_transaction(transaction: Any, call: TaskCall[Any], scheduler: Scheduler) -> None:
    """Add `call` to the outbox of `transaction`: a SQLAlchemy session, a Django alias or None."""
    # Both libraries are optional, and the outbox is imported only by programs that use it.
    if not isinstance(transaction, str | None):
        from redquartz.outbox import sqlalchemy_table
        from redquartz.outbox.operations import build_enqueue_message

        sqlalchemy_table.add_message(transaction, scheduler, build_enqueue_message(scheduler, call))
    elif is_django_process():
        from redquartz.outbox import django_table
        from redquartz.outbox.operations import build_enqueue_message

        django_table.add_message(scheduler, build_enqueue_message(scheduler, call), transaction)
    else:
        raise InvalidValueError(
            "enqueue_on_commit needs a database transaction, and Django is not configured. "
            "With SQLAlchemy, call task.using(transaction=session).enqueue_on_commit(...)."
        )
