"""A job's stored data map: a version prefix, then the serialized entries.

The version changes with every write, so it serves as the expected value of a compare-and-set.
"""

import binascii
import hashlib
import os
from typing import Any

from redquartz_common import serialization
from redquartz_common.store.schema.constants import DATA_MAP_VERSION_LENGTH, DIGEST_LENGTH

_WRITTEN_BY_RUN, _WRITTEN_BY_CLIENT = b"r", b"d"
_EMPTY_DIGEST = b"-" * DIGEST_LENGTH


def add_version_prefix(packed_map: bytes, *, written_by_run: bool) -> bytes:
    """Prefix `packed_map` with a new random version."""
    writer = _WRITTEN_BY_RUN if written_by_run else _WRITTEN_BY_CLIENT
    return writer + os.urandom(DATA_MAP_VERSION_LENGTH - len(writer)) + packed_map


def strip_version_prefix(stored_map: bytes | None) -> bytes:
    return stored_map[DATA_MAP_VERSION_LENGTH:] if stored_map else b""


def get_map_version(stored_map: bytes | None) -> bytes:
    """Return the version of `stored_map`, or b"" if the job has no map."""
    return stored_map[:DATA_MAP_VERSION_LENGTH] if stored_map else b""


def is_written_by_run(stored_map: bytes | None) -> bool:
    """Return whether a run has ever written the map, which makes its entries state and not configuration."""
    return stored_map is not None and stored_map.startswith(_WRITTEN_BY_RUN)


def _sort_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sort_keys(value[key]) for key in sorted(value, key=repr)}
    return type(value)(map(_sort_keys, value)) if type(value) in (list, tuple) else value


def compute_map_digest(data: dict[str, Any]) -> bytes:
    """Return a digest of `data` that does not depend on the order of its keys."""
    if not data:
        return _EMPTY_DIGEST
    return _compute_digest(serialization.encode(_sort_keys(data)))


def _compute_digest(packed: bytes) -> bytes:
    digest = hashlib.blake2b(packed, digest_size=DIGEST_LENGTH * 3 // 4)
    return binascii.b2a_base64(digest.digest(), newline=False)


def encode_map_with_digest(data: dict[str, Any]) -> tuple[bytes, bytes]:
    """Return `data` packed, and the digest that it has when it is read back."""
    if not data:
        return b"", _EMPTY_DIGEST
    packed = serialization.encode_map(data)
    if not serialization.SCALAR_TYPES.issuperset(map(type, data.values())):
        return packed, compute_map_digest(serialization.decode_map(packed))
    is_sorted = len(data) == 1 or list(data) == sorted(data, key=repr)
    return packed, _compute_digest(packed) if is_sorted else compute_map_digest(data)
