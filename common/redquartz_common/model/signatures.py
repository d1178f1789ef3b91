"""Maps between a function's parameters and a run's data map, in both directions."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from redquartz_common import serialization
from redquartz_common.errors import ArgumentMismatchError, InvalidValueError
from redquartz_common.typed_values import Decoder, build_decoder

_Parameter = inspect.Parameter
_VARIADIC_KINDS = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
_POSITIONAL_KINDS = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
_UNRESOLVED = object()


def get_signature(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature of `function`, also if an annotation names something that is not imported."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def _get_parameter_kinds(function: Callable[..., Any]) -> set[Any]:
    try:
        parameters = get_signature(function, follow_wrapped=False).parameters
    except ValueError:  # A wrapper that is written in C, such as that of functools.cache.
        return set(_VARIADIC_KINDS)
    return {parameter.kind for parameter in parameters.values()}


def _declares_parameters(function: Callable[..., Any]) -> bool:
    """Return whether a decorator's wrapper defines its own interface instead of forwarding arguments."""
    return hasattr(function, "__signature__") or _get_parameter_kinds(function).isdisjoint(_VARIADIC_KINDS)


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))


class FunctionSignature:
    """The parameters of a job's or task's function, analysed once for many calls.

    A data map has one entry per argument, under the parameter's name. The entry for `*args` is a list, and
    each argument of `**kwargs` is an entry of its own.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = function.__qualname__
        interface = inspect.unwrap(function, stop=_declares_parameters)
        self._is_forwarded = interface is not function
        self._signature = get_signature(interface, follow_wrapped=False)
        parameters = list(self._signature.parameters.values())
        names_by_kind = {parameter.kind: parameter.name for parameter in parameters}
        self._var_positional_name = names_by_kind.get(_Parameter.VAR_POSITIONAL)
        self._var_keyword_name = names_by_kind.get(_Parameter.VAR_KEYWORD)

        named = [parameter for parameter in parameters if parameter.kind not in _VARIADIC_KINDS]
        self._names = frozenset(parameter.name for parameter in named)
        self._task_names = self._names.union(filter(None, [self._var_positional_name]))
        self._required_names = frozenset(item.name for item in named if item.default is item.empty)
        self._positional_parameters = [item for item in named if item.kind in _POSITIONAL_KINDS]
        self._task_context_names = {
            item.name for item in named if "JobExecutionContext" in str(item.annotation)
        }
        self._job_context_names = self._task_context_names | (self._names & {"context"})

        outer_kinds = _get_parameter_kinds(function)
        forwards_only_positions = self._is_forwarded and _Parameter.VAR_KEYWORD not in outer_kinds
        self._needs_positions = forwards_only_positions or _Parameter.POSITIONAL_ONLY in names_by_kind

        self._index_caller_parameters(parameters)

    def _index_caller_parameters(self, parameters: list[_Parameter]) -> None:
        """Record the parameters that the caller of a task supplies: all but the context."""
        supplied = [item for item in parameters if item.name not in self._task_context_names]
        self._caller_signature = self._signature.replace(parameters=supplied)
        self._caller_positional_names = [item.name for item in supplied if item.kind in _POSITIONAL_KINDS]
        self._caller_required_names = self._required_names - self._task_context_names
        names = self._caller_positional_names
        self._sufficient_positional_count = len(names) + (not self._caller_required_names.issubset(names))
        self._caller_keyword_names = frozenset(
            item.name for item in supplied if item.name in self._names and item.kind != item.POSITIONAL_ONLY
        )

    def _resolve_annotation(self, annotation: Any) -> Any:
        """Evaluate a string or forward reference. This is deferred, since it may name a later class."""
        holder = types.SimpleNamespace(__annotations__={"value": annotation})
        module_globals = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            return typing.get_type_hints(holder, module_globals)["value"]
        except (NameError, AttributeError, SyntaxError, TypeError):
            return _UNRESOLVED

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return {
            name: self._resolve_annotation(parameter.annotation)
            for name, parameter in self._signature.parameters.items()
            if name not in self._task_context_names
        }

    @cached_property
    def _decoders(self) -> dict[str, Decoder]:
        decoders = {
            name: build_decoder(
                types.GenericAlias(list, annotation) if name == self._var_positional_name else annotation,
                name,
            )
            for name, annotation in self._annotations.items()
        }
        return {name: decoder for name, decoder in decoders.items() if decoder is not None}

    @cached_property
    def has_typed_parameters(self) -> bool:
        """Whether `check_arguments` has anything to check."""
        return bool(self._decoders) or any(item is _UNRESOLVED for item in self._annotations.values())

    @cached_property
    def result_decoder(self) -> Decoder | None:
        """Rebuilds the stored result from the return annotation. None if that is unnecessary."""
        return build_decoder(self._resolve_annotation(self._signature.return_annotation), "result")

    def _get_parameter_name(self, entry_name: str) -> str:
        """Return the name of the parameter that receives the data map entry `entry_name`."""
        return entry_name if entry_name in self._task_names else self._var_keyword_name or entry_name

    def accepts_argument(self, name: str) -> bool:
        return name in self._names or self._var_keyword_name is not None

    def get_defaults(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the default values of those `names` that have one."""
        optional_names = self._names - self._required_names
        return {name: self._signature.parameters[name].default for name in names if name in optional_names}

    def list_missing_arguments(self, entry_names: Iterable[str]) -> list[str]:
        """Return the required parameters of a function job that a map with `entry_names` does not supply."""
        if self._is_forwarded:  # The decorator may supply them.
            return []
        return sorted(self._required_names.difference(self._job_context_names, entry_names))

    def bind_arguments(self, args: tuple[object, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the arguments of a task call to a data map. Raises TypeError as the call itself would."""
        data = dict(zip(self._caller_positional_names, args), **kwargs)  # noqa: B905 - a keyword is slower
        # Signature.bind takes several microseconds, so it only handles what this check cannot decide.
        if (
            len(data) == len(args) + len(kwargs)
            and self._caller_keyword_names.issuperset(kwargs)
            and (len(args) >= self._sufficient_positional_count or data.keys() >= self._caller_required_names)
        ):
            return data
        return self._bind_with_signature(args, kwargs)

    def _bind_with_signature(self, args: tuple[object, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            self._caller_signature.bind_partial(
                *args, **kwargs
            )  # Reports a misspelt name before a missing one.
            data = self._caller_signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        extra_keywords = data.pop(self._var_keyword_name, {}) if self._var_keyword_name else {}
        if conflicts := extra_keywords.keys() & self._task_names:
            raise TypeError(f"{self._name}(): the keyword {_format_names(conflicts)} is a parameter's name")
        if self._var_positional_name in data:
            data[self._var_positional_name] = list(data[self._var_positional_name])
        return {**data, **extra_keywords}

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Raise InvalidValueError for an argument that a worker could not rebuild from its annotation."""
        for name, value in arguments.items():
            parameter_name = self._get_parameter_name(name)
            decoder = self._decoders.get(parameter_name)
            if decoder is None and self._annotations.get(parameter_name) is not _UNRESOLVED:
                continue
            placeholders: list[serialization.Placeholder] = []
            stored_value = serialization.decode(serialization.encode(value, name, placeholders))
            if placeholders:
                continue
            try:
                if decoder is not None:
                    decoder(stored_value)
                elif stored_value != value and repr(stored_value) != repr(value):  # NaN differs from itself.
                    raise ValueError(
                        "the annotation is undefined at run time; import it outside TYPE_CHECKING"
                    )
            except ValueError as error:
                raise InvalidValueError(
                    f"The argument {name!r} of {self._name}() cannot be rebuilt from its annotation: {error}"
                ) from None

    def _decode_arguments(self, data: dict[str, Any]) -> None:
        for name, value in data.items():
            if decoder := self._decoders.get(self._get_parameter_name(name)):
                try:
                    data[name] = decoder(value)
                except ValueError as error:
                    raise ArgumentMismatchError(
                        f"The argument {name!r} of {self._name}() does not match its annotation: {error}"
                    ) from error

    def _make_missing_arguments_error(self, data: dict[str, Any], is_task: bool) -> ArgumentMismatchError:
        source = "the call's arguments lack" if is_task else "the job's data map lacks"
        missing_names = _format_names(self._required_names - data.keys())
        return ArgumentMismatchError(f"{self._name}() needs {missing_names}, which {source}.")

    def call(self, data: dict[str, Any], context: object, is_task: bool = False) -> Any:
        """Call the function with the entries of `data`, which is modified. Raises ArgumentMismatchError.

        An entry without a parameter is an error in a task call. A job ignores it, because the job's map may
        hold entries for other purposes.
        """
        accepted_names = self._task_names if is_task else self._names
        if self._var_keyword_name is None and not data.keys() <= accepted_names:
            if is_task:
                unknown_names = _format_names(data.keys() - accepted_names)
                raise ArgumentMismatchError(
                    f"{self._name}() has no parameter {unknown_names} in this worker."
                )
            data = {name: data[name] for name in data.keys() & accepted_names}
        if self._decoders:
            self._decode_arguments(data)
        for name in self._task_context_names if is_task else self._job_context_names:
            data[name] = context
        if not data.keys() >= self._required_names and (is_task or not self._is_forwarded):
            raise self._make_missing_arguments_error(data, is_task)
        if self._needs_positions or (is_task and self._var_positional_name in data):
            return self._call_with_positions(data, is_task)
        return self._function(**data)

    def _call_with_positions(self, data: dict[str, Any], is_task: bool) -> Any:
        args = [
            data.pop(parameter.name, parameter.default)
            for parameter in self._positional_parameters
            if parameter.name in data or parameter.default is not parameter.empty
        ]
        if is_task and self._var_positional_name:
            args += data.pop(self._var_positional_name, ())
        return self._function(*args, **data)
