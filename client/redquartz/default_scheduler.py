"""Selects the scheduler for a task call that does not name one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from redquartz.client import get_default_namespace, get_default_url
from redquartz.scheduler import AsyncScheduler, Scheduler
from redquartz_common.model.context import current_context

_shared_schedulers: dict[tuple[str, str], Scheduler] = {}
_overrides: list[Scheduler] = []


def get_shared_scheduler(url: str, namespace: str) -> Scheduler:
    """Return this process's client of `url` and `namespace`. A new one replaces one that was shut down."""
    scheduler = _shared_schedulers.get((url, namespace))
    if scheduler is None or scheduler.is_shutdown():
        scheduler = _shared_schedulers[url, namespace] = Scheduler(url, namespace)
    return scheduler


def is_django_process() -> bool:
    conf = sys.modules.get("django.conf")
    return conf is not None and (conf.settings.configured or "DJANGO_SETTINGS_MODULE" in os.environ)


def get_default_scheduler() -> Scheduler:
    """Return the current run's scheduler, else Django's, else one for the environment's URL and namespace."""
    if (context := current_context()) is not None:
        scheduler: Scheduler | AsyncScheduler = context.scheduler
        return scheduler.sync if isinstance(scheduler, AsyncScheduler) else scheduler
    if _overrides:
        return _overrides[-1]
    if is_django_process():
        from redquartz.django_settings import get_namespace, get_url

        return get_shared_scheduler(get_url(), get_namespace())
    return get_shared_scheduler(get_default_url(), get_default_namespace())


def set_default_scheduler(scheduler: Scheduler) -> None:
    """Send task calls from outside a run to `scheduler`. In a worker, these come from a job's own threads."""
    _overrides.append(scheduler)


@contextmanager
def override_default_scheduler(scheduler: Scheduler) -> Iterator[None]:
    """Make `scheduler` the default for the duration of the block, in all threads."""
    set_default_scheduler(scheduler)
    try:
        yield
    finally:
        _overrides.remove(scheduler)
