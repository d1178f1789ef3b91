"""Rebuilds instances of users' classes from stored plain data, as directed by type annotations.

cattrs does the structuring. It is imported only when an annotation needs it. Values of the standard types
keep their type in storage, so they are passed through unchanged and are never coerced.
"""

import dataclasses
import types
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

from redquartz_common import serialization

if TYPE_CHECKING:
    from cattrs import Converter

Decoder = Callable[[Any], Any]
"""Converts plain data to an annotated type. Raises ValueError if the data does not fit."""

_STRUCTURING_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ExceptionGroup)


def _is_record_class(cls: object) -> bool:
    """Return whether instances of `cls` are stored as a dictionary of their fields."""
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls)
        or hasattr(cls, "__attrs_attrs__")
        or serialization.is_pydantic_model(cls)
    )


def _is_converted_class(cls: type) -> bool:
    """Return whether instances of `cls` lose their class when they are stored."""
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return (
        is_named_tuple or _is_record_class(cls) or (cls is not str and issubclass(cls, Enum | PurePath | str))
    )


def _list_nested_annotations(annotation: Any) -> list[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [arguments[0]]
    if origin is Literal:
        return list(map(type, arguments))
    if origin is not None:
        return [origin, *arguments]
    with suppress(NameError):  # These are evaluated lazily, and may refer to a name that is not imported.
        if typing.is_typeddict(annotation):
            return list(typing.get_type_hints(annotation).values())
        # A NewType has __supertype__, and the alias of a `type` statement has __value__.
        return [
            getattr(annotation, name) for name in ("__supertype__", "__value__") if hasattr(annotation, name)
        ]
    return []


def _needs_decoding(annotation: Any, ancestors: tuple[object, ...] = ()) -> bool:
    """Return whether `annotation` contains a class whose instances are stored as plain data."""
    if annotation in ancestors:
        return False
    if isinstance(annotation, type) and _is_converted_class(annotation):
        return True
    return any(
        _needs_decoding(nested, (*ancestors, annotation)) for nested in _list_nested_annotations(annotation)
    )


def _is_union(annotation: object) -> bool:
    return get_origin(annotation) in (typing.Union, types.UnionType)


def _is_passed_through(annotation: object) -> bool:
    # Literal values are checked, because they distinguish the members of a union.
    return get_origin(annotation) is not Literal and not _needs_decoding(annotation)


def _has_outer_type(value: object, annotation: Any) -> bool:
    """Return whether the outermost type of the stored `value` is possible for a member of a union."""
    cls = get_origin(annotation) or annotation
    if cls is Annotated:
        return _has_outer_type(value, get_args(annotation)[0])
    if not isinstance(cls, type) or cls is Any or _is_converted_class(cls):
        return True
    if typing.is_typeddict(cls) or issubclass(cls, Mapping):
        return isinstance(value, dict)
    if issubclass(cls, Collection) and cls not in (str, bytes):
        return isinstance(value, list | tuple | set | frozenset)
    return isinstance(value, int | float if cls is float else cls)


def _structure_union(value: Any, union: Any) -> Any:
    """Convert `value` to the first member that reproduces it exactly, else to the first that accepts it."""
    if value is None:
        return None
    members = [member for member in get_args(union) if _has_outer_type(value, member)]
    if len(members) == 1:
        return _get_converter().structure(value, members[0])
    candidates = []
    for member in members:
        with suppress(*_STRUCTURING_ERRORS):
            candidates.append(_get_converter().structure(value, member))
    exact_matches = [candidate for candidate in candidates if serialization.is_equal(candidate, value)]
    if sum(_is_record_class(type(match)) for match in exact_matches) > 1:
        raise ValueError(f"several members of {union} have these fields; add a Literal field to each")
    if not candidates:
        raise ValueError(f"no member of {union} accepts it")
    return (exact_matches or candidates)[0]


def _structure_scalar(value: Any, cls: type) -> Any:
    if not _is_converted_class(cls):
        return value
    if not (isinstance(value, str) or issubclass(cls, Enum)):
        raise ValueError(f"expected a str for {cls.__qualname__}, not {type(value).__qualname__}")
    return cls(value)


def _has_forward_reference(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return origin is not Literal and any(
        isinstance(argument, str | typing.ForwardRef) or _has_forward_reference(argument)
        for argument in get_args(annotation)[: 1 if origin is Annotated else None]
    )


def _list_forward_reference_fields(cls: Any) -> list[str]:
    """List the fields of a record class whose type contains a quoted name, as in list["Node"]."""
    if not _is_record_class(cls) or serialization.is_pydantic_model(cls):
        return []
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__
    return [field.name for field in fields if _has_forward_reference(field.type)]


def _build_forward_reference_hook(cls: type, converter: "Converter") -> Callable[[Any, Any], Any]:
    """Build a hook that resolves such names. cattrs resolves only an annotation that is quoted as a whole."""
    from cattrs.gen import make_dict_structure_fn, override

    hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)

    def structure_field(name: str, value: Any, unresolved_type: Any) -> Any:
        return converter.structure(value, hints[name])

    overrides: dict[str, Any] = {
        name: override(struct_hook=partial(structure_field, name))
        for name in _list_forward_reference_fields(cls)
    }
    return make_dict_structure_fn(cls, converter, **overrides)


@cache
def _get_converter() -> "Converter":
    from cattrs import Converter

    converter = Converter(forbid_extra_keys=True)
    for cls in (str, bytes, int, float, PurePath):
        converter.register_structure_hook(cls, _structure_scalar)
    # A later registration takes precedence.
    converter.register_structure_hook_factory(
        lambda cls: bool(_list_forward_reference_fields(cls)), _build_forward_reference_hook
    )
    converter.register_structure_hook_func(_is_union, _structure_union)
    converter.register_structure_hook_func(_is_passed_through, lambda value, annotation: value)
    converter.register_structure_hook_func(
        lambda annotation: isinstance(annotation, type) and serialization.is_pydantic_model(annotation),
        lambda value, model: model.model_validate(value, strict=False, by_name=True, by_alias=True),
    )
    return converter


def _format_error(error: BaseException, location: str) -> str:
    from cattrs.v import format_exception, transform_error

    def describe(leaf: BaseException, expected_type: type | None) -> str:
        return str(leaf) if isinstance(leaf, ValueError) else format_exception(leaf, expected_type)

    return "; ".join(transform_error(error, location, describe))


def build_decoder(annotation: Any, location: str) -> Decoder | None:
    """Return a decoder for `annotation`, or None if stored values already have that type.

    `location` names the value in error messages.
    """
    if not _needs_decoding(annotation):
        return None
    converter = _get_converter()

    def decode(value: Any) -> Any:
        try:
            return None if value is None else converter.structure(value, annotation)
        except Exception as error:  # Users' constructors and validators may raise any type.
            raise ValueError(_format_error(error, location)) from error

    return decode
