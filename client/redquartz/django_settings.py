"""Reads Django's REDQUARTZ setting. The environment overrides it, so that tests never use the real server."""

import os
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from redquartz_common.errors import suggest
from redquartz_common.store.session import DEFAULT_URL

_SETTING_KEYS = ("URL", "NAMESPACE", "JOBS", "SETUP", "OUTBOX_DATABASES")


def get_setting(key: str) -> Any:
    """Return `REDQUARTZ[key]`, or None. Raises ImproperlyConfigured if the setting is malformed."""
    values = getattr(settings, "REDQUARTZ", {})
    if not isinstance(values, dict):
        raise ImproperlyConfigured(
            f"The REDQUARTZ setting must be a dict, with any of {', '.join(_SETTING_KEYS)}."
        )
    for unknown_key in values.keys() - _SETTING_KEYS:
        hint = (
            suggest(str(unknown_key).upper(), _SETTING_KEYS) or f" The keys are {', '.join(_SETTING_KEYS)}."
        )
        raise ImproperlyConfigured(f"The REDQUARTZ setting has no key {unknown_key!r}.{hint}")
    return values.get(key)


def get_url() -> str:
    return os.environ.get("REDQUARTZ_URL") or get_setting("URL") or DEFAULT_URL


def get_namespace() -> str:
    return os.environ.get("REDQUARTZ_NAMESPACE") or get_setting("NAMESPACE") or "default"


def export_connection(url: str, namespace: str) -> None:
    """Make `url` and `namespace` the defaults of this process and its children."""
    os.environ.update(REDQUARTZ_URL=url, REDQUARTZ_NAMESPACE=namespace)
