"""The state and the argument conversions that a Scheduler's services share."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from redquartz.run_handle import RunHandle
from redquartz.stored_code import StoredCode
from redquartz_common.credential_providers import CredentialProvider, add_credential_provider
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import TriggerKey
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.listeners import JobFactory, ListenerManager
from redquartz_common.model.matchers import GroupMatcher, Matcher
from redquartz_common.model.middleware import Middleware
from redquartz_common.store.facade import Store
from redquartz_common.store.session import DEFAULT_URL
from redquartz_common.timing import Trigger
from redquartz_common.typed_values import Decoder

__all__ = ["Client", "Service", "Store", "TriggerRef"]

TriggerRef: TypeAlias = Trigger | TriggerKey | str
_Service = TypeVar("_Service")


def to_trigger_key(trigger: TriggerRef) -> TriggerKey:
    return trigger.key if isinstance(trigger, Trigger) and trigger.key else TriggerKey.of(trigger)  # type: ignore[arg-type]


def parse_matcher(matcher: Matcher | str) -> Matcher:
    """Return `matcher`, or for a string the matcher of the group with that name."""
    if not isinstance(matcher, Matcher | str):
        raise InvalidValueError(f"Expected a Matcher or a group's name, not {matcher!r:.80}.")
    return GroupMatcher.equals(matcher) if isinstance(matcher, str) else matcher


def parse_job_pair(pair: object) -> tuple[JobDetail, Any]:
    """Validate a pair of a job and its trigger or triggers."""
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InvalidValueError(f"Expected a pair of a job and its trigger(s), not {pair!r:.80}.")
    if not isinstance(pair[0], JobDetail):
        raise InvalidValueError(f"Expected a JobDetail, such as JobDetail(Report), not {pair[0]!r:.80}.")
    return pair[0], pair[1]


def get_default_url() -> str:
    return os.environ.get("REDQUARTZ_URL") or DEFAULT_URL


def get_default_namespace() -> str:
    return os.environ.get("REDQUARTZ_NAMESPACE") or "default"


class Client:
    """The configuration and state of a Scheduler, which its services share."""

    def __init__(
        self,
        url: str | None = None,
        namespace: str | None = None,
        *,
        credential_provider: CredentialProvider | str | None = None,
    ) -> None:
        self.url = add_credential_provider(url or get_default_url(), credential_provider)
        self.namespace = get_default_namespace() if namespace is None else namespace
        self.listener_manager = ListenerManager()
        self.job_factory: JobFactory | None = None
        """Creates the Job instance of each run, from its class and the context."""
        self.context: dict[str, Any] = {}
        """Shared by the jobs and listeners of this process, and never stored."""
        self._store = Store(self.url, self.namespace)
        self.stored_code = StoredCode(self._store.catalog)
        self._services: dict[type, Any] = {}

    def _get_service(self, service_class: type[_Service]) -> _Service:
        """Return this client's instance of `service_class`, which is created on first use."""
        service: _Service | None = self._services.get(service_class)
        if service is None:
            create_service: Callable[[Client], _Service] = service_class
            service = self._services.setdefault(service_class, create_service(self))
        return service

    def _create_run_handle(self, run_id: str, result_decoder: Decoder | None = None) -> RunHandle[Any]:
        return RunHandle(self._store.handles, run_id, result_decoder)

    def get_scheduler_name(self) -> str:
        return self.namespace

    def get_listener_manager(self) -> ListenerManager:
        return self.listener_manager

    def set_job_factory(self, factory: JobFactory | None) -> None:
        self.job_factory = factory

    def add_middleware(self, middleware: Middleware) -> None:
        """Wrap every run of this process in `middleware`. The first one that is added is the outermost."""
        self.listener_manager.add_middleware(middleware)

    def get_context(self) -> dict[str, Any]:
        return self.context

    def __repr__(self) -> str:
        safe_url = self._store.session.connection.safe_url
        return f"{type(self).__name__}({safe_url!r}, namespace={self.namespace!r})"


class Service:
    """Implements one group of a Scheduler's methods."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._store = client._store
        self.listener_manager = client.listener_manager
