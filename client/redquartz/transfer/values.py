"""Converts stored values to JSON and back. A type that JSON lacks is an object with one `$tag` key."""

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeAlias

import msgpack

from redquartz_common import serialization
from redquartz_common.timing import from_ms, to_ms

JsonBytes: TypeAlias = str | dict[str, str]
"""Bytes as text if they are UTF-8, and otherwise as {"$bytes": BASE64}."""

# Keyed by the msgpack extension codes of `serialization`.
_TAGS = {
    1: "$datetime",
    2: "$date",
    3: "$time",
    4: "$timedelta",
    5: "$decimal",
    6: "$uuid",
    7: "$tuple",
    8: "$set",
    9: "$frozenset",
    10: "$step_result",
}
_EXTENSION_CODES = {tag: code for code, tag in _TAGS.items()}
_MAX_CACHED_TIMES = 1 << 15
_JSON_SCALAR_TYPES = frozenset({str, int, bool, type(None)})


def _unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, strict_map_key=False)


def _is_flat_json(entries: dict[str, Any]) -> bool:
    """Return whether a data map is the same with and without tags. Most maps are."""
    return _JSON_SCALAR_TYPES.issuperset(map(type, entries.values())) and "$" not in "".join(entries)


def _add_tags(value: Any) -> Any:
    if isinstance(value, msgpack.ExtType):
        return {_TAGS[value.code]: _add_tags(_unpack(value.data))}
    if isinstance(value, bytes):
        return {"$bytes": b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, list):
        return list(map(_add_tags, value))
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: _add_tags(item) for key, item in value.items()}
    return {"$dict": [[_add_tags(key), _add_tags(item)] for key, item in value.items()]}


def _remove_tags(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_remove_tags, value))
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: _remove_tags(item) for key, item in value.items()}
    ((tag, content),) = value.items()
    if tag == "$bytes":
        return b64decode(content, validate=True)
    if tag == "$float":
        return float(content)
    if tag == "$dict":
        return {_remove_tags(key): _remove_tags(item) for key, item in content}
    if tag not in _EXTENSION_CODES:
        raise ValueError(f"{tag!r:.40} is not a type tag")
    return msgpack.ExtType(_EXTENSION_CODES[tag], msgpack.packb(_remove_tags(content)))


def map_to_json(packed_map: bytes | None) -> dict[str, Any]:
    if not packed_map:
        return {}
    entries = _unpack(packed_map)
    if not isinstance(entries, dict):
        raise ValueError("its data map is not a map")
    return entries if _is_flat_json(entries) else _add_tags(entries)


def map_from_json(value: dict[str, Any], *, is_step: bool = False) -> bytes:
    """Pack a data map, with the same validation as any other. Only a step's may contain placeholders."""
    if not value:
        return b""
    data = value if _is_flat_json(value) else serialization.decode(msgpack.packb(_remove_tags(value)))
    return serialization.encode(data, placeholders=[]) if is_step else serialization.encode_map(data)


def bytes_to_json(value: bytes) -> JsonBytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"$bytes": b64encode(value).decode()}


def bytes_from_json(value: JsonBytes) -> bytes:
    return value.encode() if isinstance(value, str) else b64decode(value["$bytes"], validate=True)


def fields_to_json(fields: Mapping[bytes, bytes]) -> dict[str, JsonBytes]:
    return {name.decode(): bytes_to_json(value) for name, value in fields.items()}


def fields_from_json(fields: Mapping[str, JsonBytes]) -> dict[bytes, bytes]:
    return {name.encode(): bytes_from_json(value) for name, value in fields.items()}


# The times are cached, because many triggers share them.
@lru_cache(maxsize=_MAX_CACHED_TIMES)
def format_time(time_ms: int) -> str:
    return from_ms(time_ms).isoformat(timespec="milliseconds")


@lru_cache(maxsize=_MAX_CACHED_TIMES)
def parse_time(text: str) -> int:
    return to_ms(datetime.fromisoformat(text))


def format_optional_time(time_ms: int | bytes | None) -> str | None:
    """Format a time in ms. Records store some as decimal bytes, which are empty if the time is unset."""
    return None if time_ms is None or time_ms == b"" else format_time(int(time_ms))


def parse_optional_time(text: str | None) -> int | None:
    return None if text is None else parse_time(text)


def parse_time_field(text: str | None) -> bytes:
    """Parse a time into the decimal bytes of a record's field."""
    return b"" if text is None else b"%d" % parse_time(text)
