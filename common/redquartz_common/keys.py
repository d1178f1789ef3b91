"""The keys that identify jobs and triggers."""

from typing import Self

from redquartz_common.errors import InvalidValueError
from redquartz_common.validation import check_name

DEFAULT_GROUP = "DEFAULT"


class Key:
    """A name within a group, written `group.name`. A key compares equal to that string."""

    __slots__ = ("_text",)
    _text: str

    def __init__(self, name: str, group: str | None = None) -> None:
        check_name(name, "name")
        if group is None and "." in name:
            group, name = name.split(".", 1)
            if group.strip() and name.strip():  # The other checks have passed for the whole text.
                self._text = f"{group}.{name}"
                return
            check_name(name, "name after the dot")
        elif group is None:
            group = DEFAULT_GROUP
        if "." in check_name(group, "group"):
            raise InvalidValueError(f"The group {group!r} contains a dot, which separates group from name.")
        self._text = check_name(f"{group}.{name}", "key")

    @classmethod
    def of(cls, key: "Self | str") -> Self:
        """Return `key` as an instance of this class, parsing it if it is a string."""
        if isinstance(key, cls):
            return key
        if not isinstance(key, str):
            raise InvalidValueError(f"Expected a {cls.__name__} or 'group.name', not {key!r}.")
        return cls(key)

    @classmethod
    def stored(cls, text: str) -> Self:
        """Wrap a `group.name` string from the store, without validation."""
        key = object.__new__(cls)
        key._text = text
        return key

    @property
    def group(self) -> str:
        return self._text.partition(".")[0]

    @property
    def name(self) -> str:
        return self._text.partition(".")[2]

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._text!r})"

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Key):
            return type(other) is type(self) and other._text == self._text
        return other == self._text

    def __lt__(self, other: Self) -> bool:
        return self._text < other._text


class JobKey(Key):
    """Identifies a job."""

    __slots__ = ()


class TriggerKey(Key):
    """Identifies a trigger."""

    __slots__ = ()
