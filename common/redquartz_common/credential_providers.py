"""Credential providers, which supply a current password or token for each new connection.

The URL is the only connection setting that reaches every component and child process, so a provider is
identified by the URL option `credential_provider=MODULE:NAME`.
"""

import os
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from redquartz_common.errors import InvalidValueError, RedisRefusedError, RedisUnavailableError

Credentials: TypeAlias = str | Sequence[str]
"""A password, `(password,)` or `(username, password)`."""


class SupportsGetCredentials(Protocol):
    """The interface of redis-py's `CredentialProvider`."""

    def get_credentials(self) -> Credentials: ...


CredentialProvider: TypeAlias = SupportsGetCredentials | Callable[[], Credentials | SupportsGetCredentials]

# Providers that were passed as objects, by a reference that only this process and its forks can resolve.
_LOCAL_PREFIX = "__local__:"
_local_providers: dict[str, CredentialProvider] = {}
# Providers that a class or factory created. Their token-renewal threads would not survive a fork.
_instances: dict[str, SupportsGetCredentials] = {}
os.register_at_fork(after_in_child=_instances.clear)


def add_credential_provider(url: str, provider: CredentialProvider | str | None) -> str:
    """Return `url` with an option that selects `provider`, an object or an import path `MODULE:NAME`."""
    if provider is None:
        return url
    if isinstance(provider, str):
        reference = provider
    elif _is_provider(provider):
        reference = f"{_LOCAL_PREFIX}provider_{id(provider):x}"
        _local_providers[reference] = provider
    else:
        raise InvalidValueError(
            "credential_provider must be a redis.CredentialProvider, a function or an import path, "
            f"not {type(provider).__name__}."
        )
    return f"{url.strip()}{'&' if '?' in url else '?'}credential_provider={reference}"


def fetch_credentials(reference: str, default_username: str) -> tuple[str, str]:
    """Return the username and password for a new connection, from the provider that `reference` names.

    An exception from the provider is raised as RedisUnavailableError, since a token service may recover.
    """
    provider = load_provider(reference)
    try:
        credentials = _call_provider(provider, reference)
    except Exception as error:
        raise RedisUnavailableError(
            f"The credential_provider {reference} raised {type(error).__name__}: {error}"
        ) from None
    match credentials:
        case str(password) | [str(password)]:
            return default_username, password
        case [str(username), str(password)]:
            return username, password
    raise RedisRefusedError(
        f"The credential_provider {reference} must return a password or a (username, password) pair of "
        f"strings, but returned {type(credentials).__name__}."
    )


def load_provider(reference: str) -> CredentialProvider:
    """Import the provider that `reference` names. Raise RedisRefusedError if there is none."""
    if reference in _local_providers:
        return _local_providers[reference]
    if reference.startswith(_LOCAL_PREFIX):
        raise RedisRefusedError(
            "The credential_provider is an object of another process. "
            "Pass its import path instead, such as 'myapp.redis_auth:provider'."
        )
    try:
        provider: CredentialProvider = pkgutil.resolve_name(reference)
    except Exception as error:
        raise RedisRefusedError(
            f"Cannot import the credential_provider {reference}: {type(error).__name__}: {error}"
        ) from None
    if not _is_provider(provider):
        raise RedisRefusedError(
            f"The credential_provider {reference} must be a redis.CredentialProvider or a function, "
            f"not {type(provider).__name__}."
        )
    return provider


def _is_provider(value: object) -> bool:
    return callable(value) or hasattr(value, "get_credentials")


def _call_provider(provider: Any, reference: str) -> object:
    """Call `provider`. If it is a class or a factory, create one instance per process and call that."""
    instance: Any = _instances.get(reference, provider)
    if isinstance(instance, type) or not hasattr(instance, "get_credentials"):
        result = instance()
        if not hasattr(result, "get_credentials"):
            return result
        instance = _instances.setdefault(reference, result)
    return instance.get_credentials()
