"""Quartz's factory interface for obtaining a shared scheduler."""

import logging
import os
import threading
from abc import ABC, abstractmethod

from redquartz.client import get_default_namespace
from redquartz.scheduler import Scheduler

log = logging.getLogger("redquartz")

_lock = threading.Lock()
_schedulers: dict[tuple[str, str], Scheduler] = {}


class SchedulerFactory(ABC):
    @abstractmethod
    def get_scheduler(self) -> Scheduler: ...


class StdSchedulerFactory(SchedulerFactory):
    """Uses `url`, else REDQUARTZ_URL, else a temporary private server.

    All factories with the same URL and namespace return the same scheduler, until it is shut down.
    """

    def __init__(self, url: str | None = None, namespace: str | None = None) -> None:
        self._url = url
        self._namespace = namespace

    def get_scheduler(self) -> Scheduler:
        url = self._url or os.environ.get("REDQUARTZ_URL", "")
        namespace = self._namespace or get_default_namespace()
        with _lock:
            scheduler = _schedulers.get((url, namespace))
            if scheduler is None or scheduler.is_shutdown():
                scheduler = Scheduler(url, namespace) if url else Scheduler.embedded(None, namespace)
                _schedulers[url, namespace] = scheduler
                if not url:
                    log.warning(
                        "REDQUARTZ_URL is not set: using a throwaway private Redis, so nothing is kept."
                    )
            return scheduler

    def get_all_schedulers(self) -> list[Scheduler]:
        with _lock:
            return [scheduler for scheduler in _schedulers.values() if not scheduler.is_shutdown()]

    @classmethod
    def get_default_scheduler(cls) -> Scheduler:
        return cls().get_scheduler()
