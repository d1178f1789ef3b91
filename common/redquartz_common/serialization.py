"""Converts users' values to msgpack and back, without pickle.

Standard types keep their type through msgpack extensions. Instances of users' classes (dataclasses, enums
and so on) are stored as plain data with no class name, and `typed_values` rebuilds them from annotations.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import msgspec

from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import CorruptRecordError, InvalidValueError

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
_MAX_REPORTED_PATH_LENGTH = 8
_MIN_INT, _MAX_INT = -(1 << 63), (1 << 64) - 1


class Placeholder:
    """Stands for a value that is not known yet, such as the result of a workflow step.

    `reference` is plain data that identifies the value. It is stored in the value's position, and passed
    to the `resolve_placeholder` function of `decode`.
    """

    def __init__(self, reference: object) -> None:
        self.reference = reference


class _UnsupportedValueError(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[object] = []
        """The keys and indexes that lead from the outermost value to the unsupported one."""


def _encode_time(value: datetime | time) -> list[object]:
    zone: str | float | None = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    if not zone and (offset := value.utcoffset()) is not None:
        zone = offset.total_seconds()
    return [value.replace(tzinfo=None).isoformat(), zone, value.fold]


def _decode_time(value_type: type[datetime] | type[time], fields: Any) -> object:
    iso_text, zone, fold = fields
    if zone is not None:
        zone = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
    return value_type.fromisoformat(iso_text).replace(tzinfo=zone, fold=fold)


class _Extension(NamedTuple):
    code: int
    """Part of the stored format."""
    encode: Callable[[Any], Any]
    decode: Callable[[Any], object]


_EXTENSIONS_BY_TYPE: dict[type, _Extension] = {
    datetime: _Extension(1, _encode_time, partial(_decode_time, datetime)),
    date: _Extension(2, date.isoformat, date.fromisoformat),
    time: _Extension(3, _encode_time, partial(_decode_time, time)),
    timedelta: _Extension(
        4, lambda value: [value.days, value.seconds, value.microseconds], lambda fields: timedelta(*fields)
    ),
    Decimal: _Extension(5, str, Decimal),
    UUID: _Extension(6, str, UUID),
    tuple: _Extension(7, list, tuple),
    set: _Extension(8, list, set),
    frozenset: _Extension(9, list, frozenset),
}
_PLACEHOLDER_CODE = 10
_EXTENSIONS_BY_CODE = {extension.code: extension for extension in _EXTENSIONS_BY_TYPE.values()}
_NATIVE_TYPES = frozenset({bool, float, bytes, type(None)})
SCALAR_TYPES = _NATIVE_TYPES | {str, int}
_STRING_TYPES = frozenset({str})
_KEY_TYPES = (str, int, bytes)


def is_pydantic_model(value_type: type) -> bool:
    """Return whether `value_type` is a pydantic model class, without importing pydantic."""
    module = sys.modules.get("pydantic.main")
    return module is not None and issubclass(value_type, module.BaseModel)


def _convert_instance(value: Any) -> Any:
    """Convert the outermost level of an instance of a user's class to a standard type."""
    value_type = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return tuple(value)
    if dataclasses.is_dataclass(value_type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if hasattr(value_type, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value_type.__attrs_attrs__ if field.init}
    if is_pydantic_model(value_type):
        return value.model_dump(round_trip=True, by_alias=False)
    if value_type.__module__ in ("pydantic.networks", "pydantic_core._pydantic_core"):  # URL fields.
        return str(value)
    raise _UnsupportedValueError(
        f"has type {value_type.__qualname__}; use None, bool, int, float, str, bytes, list, dict, tuple, "
        "set, datetime, date, time, timedelta, Decimal, UUID, a path, an enum, a named tuple, a dataclass, "
        "or an attrs or pydantic model"
    )


def _to_wire(value: Any, depth: int, placeholders: list[Placeholder] | None) -> Any:
    """Convert `value` to types that msgpack packs natively, and append its placeholders to the list."""
    value_type = type(value)
    if value_type is str:
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise _UnsupportedValueError("is a str with a lone surrogate") from None
        return value
    if value_type is int:
        if not _MIN_INT <= value <= _MAX_INT:
            raise _UnsupportedValueError("is an int beyond 64 bits; use a Decimal or a str")
        return value
    if value_type in _NATIVE_TYPES:
        return value
    if value_type is list or isinstance(value, dict):
        return _convert_container(value, depth + 1, placeholders)
    if value_type in _EXTENSIONS_BY_TYPE:
        return _convert_extension(value, depth, placeholders)
    if isinstance(value, Placeholder):
        if placeholders is None:
            raise _UnsupportedValueError("is a step's result, which only a later step's arguments can use")
        placeholders.append(value)
        return msgpack.ExtType(_PLACEHOLDER_CODE, msgpack.packb(value.reference))
    return _to_wire(_convert_instance(value), depth, placeholders)


def _convert_extension(value: Any, depth: int, placeholders: list[Placeholder] | None) -> Any:
    extension = _EXTENSIONS_BY_TYPE[type(value)]
    fields = extension.encode(value)
    if isinstance(value, tuple | set | frozenset):
        fields = _convert_container(fields, depth + 1, placeholders)
    if isinstance(value, set | frozenset):
        # Equal sets must give equal bytes in every process, or a redeploy would look like a change.
        fields.sort(key=msgpack.packb)
        try:
            set(decode(msgpack.packb(fields), resolve_placeholder=lambda reference: []))
        except TypeError:  # An item became unhashable, as a frozen dataclass does.
            return fields
    return msgpack.ExtType(extension.code, msgpack.packb(fields))


def _convert_key(key: object) -> object:
    converted = _convert_instance(key) if isinstance(key, Enum | str | PurePath) else key
    if type(converted) not in _KEY_TYPES:
        raise _UnsupportedValueError(f"is under a key of type {type(key).__qualname__}; use str or int keys")
    return converted


def _convert_container(container: Any, depth: int, placeholders: list[Placeholder] | None) -> Any:
    if depth > MAX_DEPTH:
        raise _UnsupportedValueError(f"is nested more than {MAX_DEPTH} levels deep, or contains itself")
    key: object = None
    try:
        if type(container) is list:
            items = []
            for key, item in enumerate(container):  # noqa: B007 - the exception handler reads `key`
                items.append(_to_wire(item, depth, placeholders))
            return items
        entries = {}
        for key, item in container.items():
            if type(key) is not str or not key.isascii():
                key = _to_wire(key if type(key) in _KEY_TYPES else _convert_key(key), depth, None)
            entries[key] = _to_wire(item, depth, placeholders)
        return entries
    except _UnsupportedValueError as error:
        error.path.insert(0, key)
        raise


def _describe_largest_entry(wire_value: object) -> str:
    if not isinstance(wire_value, dict):
        return ""
    key = max(wire_value, key=lambda key: len(msgpack.packb(wire_value[key])))
    return f" The largest entry is {key!r:.60}."


def encode(
    value: object, description: str = "the value", placeholders: list[Placeholder] | None = None
) -> bytes:
    """Pack `value`, or raise InvalidValueError that names `description` and the unsupported part.

    A Placeholder is accepted only if `placeholders` is given, and is then appended to that list.
    """
    try:
        wire_value = _to_wire(value, 0, placeholders)
    except _UnsupportedValueError as error:
        location = "".join(f"[{key!r:.60}]" for key in error.path[:_MAX_REPORTED_PATH_LENGTH])
        raise InvalidValueError(f"Cannot store {description}: {location or 'it'} {error.problem}.") from None
    packed: bytes = msgpack.packb(wire_value)
    if len(packed) > MAX_BYTES:
        raise InvalidValueError(
            f"Cannot store {description}: it takes {len(packed):,} bytes and the limit is 1 MiB."
            f"{_describe_largest_entry(wire_value)} Keep large data elsewhere and store a reference."
        )
    return packed


def _decode_extension(
    code: int, data: bytes, resolve_placeholder: Callable[[Any], object] | None = None
) -> object:
    fields = decode(data, resolve_placeholder)
    if code == _PLACEHOLDER_CODE:
        return (resolve_placeholder or Placeholder)(fields)
    return _EXTENSIONS_BY_CODE[code].decode(fields)


def decode(packed: bytes, resolve_placeholder: Callable[[Any], object] | None = None) -> Any:
    """Unpack the result of `encode`. `resolve_placeholder` maps a placeholder's reference to its value."""
    if resolve_placeholder is None:
        return msgpack.unpackb(packed, ext_hook=_decode_extension, strict_map_key=False)
    extension_hook = partial(_decode_extension, resolve_placeholder=resolve_placeholder)
    return msgpack.unpackb(packed, ext_hook=extension_hook, strict_map_key=False)


def try_encode_flat_map(data: dict[str, Any]) -> bytes | None:
    """Return what `encode` returns for valid `data` with only scalar values, and None for any other."""
    if not (SCALAR_TYPES.issuperset(map(type, data.values())) and _STRING_TYPES.issuperset(map(type, data))):
        return None
    try:
        packed = msgspec.msgpack.encode(data)
    except (OverflowError, UnicodeEncodeError):
        return None
    return packed if len(packed) <= MAX_BYTES else None


def encode_map(data: Mapping[str, Any] | None, description: str = "job_data_map") -> bytes:
    """Pack a data map. An empty map is packed as b""."""
    if data is None:
        return b""
    if not isinstance(data, dict | Mapping):
        raise InvalidValueError(f"{description} must be a mapping, not {type(data).__qualname__}.")
    entries = dict(data)
    if not entries:
        return b""
    if packed := try_encode_flat_map(entries):
        return packed
    for key in entries:
        if not isinstance(key, str):
            raise InvalidValueError(
                f"Cannot store {description}: the key {key!r:.60} has type {type(key).__qualname__}, not str."
            )
    return encode(entries, description)


def decode_map(packed: bytes | None) -> JobDataMap:
    """Unpack the result of `encode_map`. Raises CorruptRecordError."""
    try:
        return JobDataMap(decode(packed)) if packed else JobDataMap()
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise CorruptRecordError(f"The stored data map cannot be read: {error!r:.100}") from None


def is_equal(left: object, right: object) -> bool:
    """Return whether two storable values have equal types and content: 1 is not True, and NaN is NaN."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(is_equal(item, right[key]) for key, item in left.items())
    if type(left) is type(right) and isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(is_equal, left, right))
    return encode(left) == encode(right)


def merge_changes(
    base: Mapping[str, Any], changed: Mapping[str, Any], target: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a copy of `target` with the changes applied that led from `base` to `changed`."""
    retained = {key: value for key, value in target.items() if key in changed or key not in base}
    updates = {
        key: value for key, value in changed.items() if key not in base or not is_equal(value, base[key])
    }
    return retained | updates
