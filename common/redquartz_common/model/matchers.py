"""Predicates on job and trigger keys."""

from collections.abc import Callable
from typing import ClassVar, Self

from redquartz_common.keys import Key


class Matcher:
    """Selects keys. Combine matchers with `&`, `|` and `~`."""

    def __init__(self, predicate: Callable[[Key], bool], prefix: str = "") -> None:
        self.is_match = predicate
        self.prefix = prefix
        """A prefix of every matching key, which narrows a search."""

    def __and__(self, other: "Matcher") -> "Matcher":
        prefix = max(self.prefix, other.prefix, key=len)
        return Matcher(lambda key: self.is_match(key) and other.is_match(key), prefix)

    def __or__(self, other: "Matcher") -> "Matcher":
        return Matcher(lambda key: self.is_match(key) or other.is_match(key))

    def __invert__(self) -> "Matcher":
        return Matcher(lambda key: not self.is_match(key))


class _FieldMatcher(Matcher):
    """Compares the group or the name of a key with a string."""

    _field_name: ClassVar[str]

    def __init__(self, compare: Callable[[str, str], bool], text: str, prefix: str = "") -> None:
        self.matches_text: Callable[[str], bool] = lambda value: compare(value, text)
        self.exact_text = text if compare is str.__eq__ else None
        """The only group or name that matches, if there is only one."""
        key_prefix = prefix if self._field_name == "group" else ""
        super().__init__(lambda key: compare(getattr(key, self._field_name), text), key_prefix)

    @classmethod
    def equals(cls, text: str) -> Self:
        return cls(str.__eq__, text, f"{text}.")

    @classmethod
    def starts_with(cls, text: str) -> Self:
        return cls(str.startswith, text, text)

    @classmethod
    def ends_with(cls, text: str) -> Self:
        return cls(str.endswith, text)

    @classmethod
    def contains(cls, text: str) -> Self:
        return cls(str.__contains__, text)

    @classmethod
    def any(cls) -> Self:
        return cls.contains("")


class GroupMatcher(_FieldMatcher):
    """Matches by group: `GroupMatcher.equals("reports")`."""

    _field_name = "group"

    # Quartz's spellings.
    @classmethod
    def group_equals(cls, text: str) -> Self:
        return cls.equals(text)

    @classmethod
    def any_group(cls) -> Self:
        return cls.any()

    job_group_equals = trigger_group_equals = group_equals
    any_job_group = any_trigger_group = any_group


class NameMatcher(_FieldMatcher):
    """Matches by name, in any group."""

    _field_name = "name"


class KeyMatcher(Matcher):
    """Matches whole keys."""

    @classmethod
    def equals(cls, key: Key | str) -> Self:
        text = str(Key(key) if isinstance(key, str) else key)
        return cls(lambda other: other == text, text)

    @classmethod
    def contains(cls, text: str) -> Self:
        """Match the keys that contain `text`, ignoring case."""
        casefolded_text = text.casefold()
        return cls(lambda key: casefolded_text in str(key).casefold())


class EverythingMatcher(Matcher):
    """Matches every key."""

    def __init__(self) -> None:
        super().__init__(lambda key: True)
