"""Red Quartz in a Django project. List this package in INSTALLED_APPS for `manage.py redquartz`."""

from collections.abc import Mapping
from typing import Any

import django

from redquartz.api.scheduling import Triggers
from redquartz.default_scheduler import get_shared_scheduler
from redquartz.django_settings import export_connection, get_namespace, get_setting, get_url
from redquartz.integrations.django.connections import ConnectionCleaner
from redquartz.outbox import django_table, operations
from redquartz.outbox.relay import Relay
from redquartz.scheduler import Scheduler
from redquartz_common.model.job_detail import JobDetail, JobRef
from redquartz_common.model.task_call import TaskCall
from redquartz_worker.job_loader import call_setup_function

__all__ = [
    "ConnectionCleaner",
    "delete_on_commit",
    "enqueue_on_commit",
    "get_scheduler",
    "schedule_on_commit",
    "setup",
    "start_relay",
    "trigger_on_commit",
]

_CLEANER = ConnectionCleaner()


def __getattr__(name: str) -> Any:
    # Imported on first use, because `django.tasks` exists only in Django 6 and later.
    if name == "TaskBackend":
        from redquartz.integrations.django.task_backend import TaskBackend

        return TaskBackend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def get_scheduler() -> Scheduler:
    """Return this process's scheduler for the URL and namespace of the environment, else of the settings."""
    scheduler = get_shared_scheduler(get_url(), get_namespace())
    if all(listener is not _CLEANER for listener, _ in scheduler.listener_manager.job_listeners):
        scheduler.listener_manager.add_job_listener(_CLEANER)
    return scheduler


def setup(scheduler: Scheduler) -> None:
    """Set up Django and start the outbox relays. This is the function for `worker --setup`."""
    setup_without_relays(scheduler)
    for alias in django_table.list_polled_databases():
        django_table.start_database_relay(scheduler, alias)


def setup_without_relays(scheduler: Scheduler) -> None:
    """Set up Django before any job module is imported. `plan` and `apply` must not send outbox rows."""
    django.setup()
    export_connection(scheduler.url, scheduler.namespace)
    scheduler.listener_manager.add_job_listener(_CLEANER)
    if setup_reference := get_setting("SETUP"):
        call_setup_function(setup_reference, scheduler)


def start_relay(*, using: str | None = None) -> Relay:
    """Start a thread that sends the outbox rows that a crash left in the database `using`."""
    return django_table.start_database_relay(get_scheduler(), using)


def enqueue_on_commit(call: TaskCall[Any], *, using: str | None = None) -> None:
    """Enqueue the task call `call` if and when the transaction of the database `using` commits."""
    scheduler = get_scheduler()
    django_table.add_message(scheduler, operations.build_enqueue_message(scheduler, call), using)


def trigger_on_commit(
    job: JobRef, data: Mapping[str, Any] | None = None, *, using: str | None = None
) -> None:
    """Call `trigger_job` if and when the transaction commits. `data` is validated and copied now."""
    scheduler = get_scheduler()
    django_table.add_message(scheduler, operations.build_trigger_message(scheduler, job, data), using)


def schedule_on_commit(
    job: JobDetail, trigger: Triggers, replace: bool = False, *, using: str | None = None
) -> None:
    """Call `schedule_job` if and when the transaction commits."""
    scheduler = get_scheduler()
    django_table.add_message(
        scheduler, operations.build_schedule_message(scheduler, job, trigger, replace), using
    )


def delete_on_commit(job: JobRef, *, using: str | None = None) -> None:
    """Call `delete_job` if and when the transaction commits."""
    scheduler = get_scheduler()
    django_table.add_message(scheduler, operations.build_delete_message(scheduler, job), using)
