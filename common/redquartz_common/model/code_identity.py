"""Decides whether two classes or functions with the same name are the same job code."""

import inspect
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from redquartz_common.model.job_code import JobCode, get_decorated_function
from redquartz_common.model.module_names import get_public_module_name

_IMMUTABLE_TYPES = (str, bytes, int, float, frozenset)
_GENERATED_CLASS_ATTRIBUTES = ("__dict__", "__weakref__", "_abc_impl")
_MAX_COMPARISON_DEPTH = 3


class ModuleVersion(NamedTuple):
    """Identifies one execution of a module. The fields are compared by identity."""

    spec: object
    """A reload replaces the module's spec."""
    globals_marker: object
    """A script that is run again has new globals."""


def get_module_version(code: JobCode) -> ModuleVersion:
    module_globals = getattr(sys.modules.get(code.__module__), "__dict__", {})
    marker = module_globals.setdefault("__redquartz_module_version__", object())
    return ModuleVersion(module_globals.get("__spec__"), marker)


def _get_source_function(code: JobCode) -> Any:
    """Return the undecorated function of `code`, or None for a class that inherits `execute`."""
    function: Any = vars(code).get("execute") if isinstance(code, type) else code
    function = inspect.unwrap(function)
    return function if inspect.isfunction(function) else None


def is_redefinition(old_code: JobCode, old_version: ModuleVersion, new_code: JobCode) -> bool:
    """Return whether `new_code` replaces `old_code`, as after a reload or a repeated notebook cell."""
    if old_code.__module__ != new_code.__module__:
        return get_public_module_name(old_code.__module__) == get_public_module_name(new_code.__module__)
    if any(old is not new for old, new in zip(old_version, get_module_version(new_code), strict=True)):
        return True
    is_interactive = getattr(sys.modules.get(new_code.__module__), "__file__", None) is None
    old_function, new_function = _get_source_function(old_code), _get_source_function(new_code)
    if old_function is None or new_function is None:
        return is_interactive
    if old_function.__code__ is new_function.__code__:  # A loop or a factory defined both.
        return old_function.__globals__ is not new_function.__globals__
    return is_interactive or new_function.__code__.co_filename.startswith("<")


def _list_components(code: Any) -> tuple[object, ...]:
    """Return the values that determine the behaviour of a class or function."""
    if isinstance(code, type):
        members = [member for member in vars(code).items() if member[0] not in _GENERATED_CLASS_ATTRIBUTES]
        return (code.__bases__, *members)
    components = [code.__code__, code.__globals__, *(code.__defaults__ or ())]
    components += (code.__kwdefaults__ or {}).values()
    for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
        if name != "__class__":
            with suppress(ValueError):  # The cell is empty.
                components.append(cell.cell_contents)
    return tuple(components)


def _is_equivalent(old: Any, new: Any, remaining_depth: int = _MAX_COMPARISON_DEPTH) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple):
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(
            _is_equivalent(left, right, remaining_depth) for left, right in pairs
        )
    if isinstance(old, _IMMUTABLE_TYPES):
        return bool(old == new)
    if remaining_depth > 0 and (isinstance(old, type) or inspect.isfunction(old)):
        return _is_equivalent(_list_components(old), _list_components(new), remaining_depth - 1)
    return False


def is_same_code(old_code: JobCode, new_code: JobCode) -> bool:
    """Return whether one definition produced both from equal values, or one is the other's decorated form."""
    return _is_equivalent(old_code, new_code) or (
        get_decorated_function(old_code) is get_decorated_function(new_code)
    )
