"""Masks probable secrets in values, command lines and error text.

Masking is idempotent. It takes linear time, because each pattern either has a bounded length or is never
retried on text that it has consumed.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

MASK = "***"

# Long terms match anywhere in a name. Abbreviations match only whole words: not "author" or "passenger".
_SECRET_SUBSTRINGS = (
    r"passw(or)?d|pass_?phrase|secret|token(?!iz)|credential|authorization|cookie|signature|webhook"
    r"|(api|access|private|signing|encryption|license|account|ssh)_?key|session_?id"
)
_SECRET_WORDS = r"(^|_)(pass|pwd|pw|auth|bearer|jwt|otp|pin|sig|salt)"
_SECRET_KEY = re.compile(rf"{_SECRET_SUBSTRINGS}|{_SECRET_WORDS}(_|$)")
_SECRET_SUFFIX = re.compile(rf"({_SECRET_SUBSTRINGS}|{_SECRET_WORDS}|secret_key|credentials)$")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")

# Matches up to the last @, because passwords often contain an unescaped @.
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]{0,256}:)(?![0-9]{1,5}[/?])[^\s]{1,1024}(?=@)")
_URL_TOKEN = re.compile(r"(?<=://)[^\s/:@]{20,1024}(?=@)")
_BEARER_TOKEN = re.compile(r"(?<=\b[Bb]earer )(?![a-z]++\.?(?![\w.~+/=-]))[\w.~+/=-]{8,}")

_NAME_AND_SEPARATOR = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,64}+)(?:
        (?P<assigned>=(?=[^\s&;]) | [ ]=[ ](?=b?['"]))
      | (?P<entry>\\?['"][ ]?:[ ]?(?=b?\\?['"]|[\[({0-9]))
      | (?P<labelled>:[ \t]*+(?=\S))
    )""",
    re.VERBOSE,
)
_WHOLE_LINE_HEADER = re.compile(r"(proxy-)?authorization|(set-)?cookie", re.IGNORECASE)
_CLASS_NAME = re.compile(r"(?:[A-Z][a-z0-9]++){2,}")

# These use atomic groups, because before Python 3.11.5 a possessive repeat of a group can match too much.
# A truncated string literal ends at the end of its line.
_QUOTED = r"""b?(?P<quote>\\?['"])(?P<inside>(?>(?:(?!(?P=quote))\\?+.)*))(?P=quote)?"""
_ASSIGNED_VALUE = re.compile(rf"{_QUOTED}|[^\s&;]+")
_WORD = re.compile(rf"""{_QUOTED}|(?>(?:[^\s'"\\]|\\?['"]\w|\\(?!['"]))+)""")
_LITERAL = re.compile(rf"{_QUOTED}|[0-9][\w.]*")
_HEADER_VALUE = re.compile(r"""(?>(?:[^\n'"\\]|(?<==)"[^\n"]{1,1024}")+)""")
_BRACKET = re.compile(rf"{_QUOTED}|(?P<opens>[\[({{])|(?P<closes>[\])}}])")
_ALREADY_MASKED = re.compile(rf"""(?:b?\\?['"])?{re.escape(MASK)}(?![\w*])""")

# A one-letter option is a password only for some programs. MySQL's -p prompts unless a value is attached.
_PROGRAM = r"mysql\w*|mariadb[\w-]*|mongo\w*|sshpass|(?:redis|valkey)-cli"
_PASSWORD_OPTIONS_BY_PROGRAM = {"mongo": "-p", "sshpass": "-p", "redis": "-a", "valkey": "-a"}
_CREDENTIAL_OPTIONS = ("-u", "-U", "--user", "--proxy-user")
_OPTION = r"(?P<option>--[\w-]{1,64}+|-[A-Za-z])"
_OPTION_SEPARATOR = r"""(?P<separator>[ \t]++|=|\\?['"], (?=\\?['"]))"""
_COMMAND_TOKEN = re.compile(
    rf"""(?<![\w.-])(?:(?P<program>{_PROGRAM})(?![^\s'"])|{_OPTION}{_OPTION_SEPARATOR}?)|[\n;|&]"""
)
_ARGUMENT = re.compile(rf"(?:.*/)?(?P<program>{_PROGRAM})$|{_OPTION}=?")
_USERNAME_PREFIX = re.compile(r"(?![0-9]+:[0-9]+$)[^\s:]{0,256}:(?!//)(?=.)")

_Range = tuple[int, int]


def _to_snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


def is_secret(key: object) -> bool:
    """Return whether `key` looks like the name of a secret."""
    name = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
    return _SECRET_KEY.search(_to_snake_case(name)) is not None


@lru_cache(1024)
def _has_secret_suffix(name: str) -> bool:
    """Return whether `name` ends in a secret term: "--db-password", but not "--password-file"."""
    return _SECRET_SUFFIX.search(_to_snake_case(name)) is not None and not name.startswith("--no-")


def _get_value_range(value: re.Match[str] | None) -> _Range | None:
    """Return the range of `value` without its quotes, so that masked JSON stays valid."""
    return value and value.span("inside" if value["quote"] else 0)


def _find_closing_bracket(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += bool(bracket["opens"]) - bool(bracket["closes"])
        if not depth:
            return bracket.end()
    return len(text)


def _find_secret_value(name_match: re.Match[str]) -> _Range | None:
    text, name, start = name_match.string, name_match["name"], name_match.end()
    if name_match["labelled"]:
        if _WHOLE_LINE_HEADER.fullmatch(name) and (value := _HEADER_VALUE.match(text, start)):
            return value.span()
        # Exclude a job's key, an exception's class and module:function.
        is_label = name_match["labelled"] != ":" or "-" in name
        if is_label and "." not in name and _has_secret_suffix(name) and not _CLASS_NAME.fullmatch(name):
            return _get_value_range(_WORD.match(text, start))
    elif is_secret(name):
        end = _find_closing_bracket(text, start) if text[start] in "[({" else start
        if name_match["entry"]:
            return (start, end) if end > start else _get_value_range(_LITERAL.match(text, start))
        return start, value.end() if (value := _ASSIGNED_VALUE.match(text, end)) else end
    return None


def _find_named_secrets(text: str) -> Iterator[_Range]:
    """Yield the ranges of the secrets in `token=x`, `'token': 'x'` and `Token: x`."""
    index = 0
    while name_match := _NAME_AND_SEPARATOR.search(text, index):
        index = name_match.end()
        if not _ALREADY_MASKED.match(text, index) and (value_range := _find_secret_value(name_match)):
            yield value_range
            _start, index = value_range


def _is_secret_option(program: str, option: str, is_attached: bool) -> bool:
    if option.startswith("--"):
        return option in _CREDENTIAL_OPTIONS or _has_secret_suffix(option)
    if program.startswith(("mysql", "mariadb")):
        return option == "-p" and is_attached
    return option in _CREDENTIAL_OPTIONS or any(
        program.startswith(name) and option == short_option
        for name, short_option in _PASSWORD_OPTIONS_BY_PROGRAM.items()
    )


def _find_secret_offset(option: str, value: str) -> int | None:
    """Return the index in `value` at which the secret of `option` starts, or None if it has none."""
    if option in _CREDENTIAL_OPTIONS:
        return (user := _USERNAME_PREFIX.match(value)) and user.end()
    return 0 if value else None


def _find_option_secrets(text: str) -> Iterator[_Range]:
    """Yield the ranges of the secrets in `--password x` and `-u user:x`, also in the repr of a list."""
    index, program = 0, ""
    while token_match := _COMMAND_TOKEN.search(text, index):
        index, option = token_match.end(), token_match["option"]
        if option is None:
            program = token_match["program"] or ""
        elif (
            (token_match["separator"] or not option.startswith("--"))
            and not text.startswith(("--", "'--", '"--'), index)
            and _is_secret_option(program, option, not token_match["separator"])
            and (value_range := _get_value_range(_WORD.match(text, index)))
        ):
            start, index = value_range
            offset = _find_secret_offset(option, text[start:index])
            if offset is not None and not _ALREADY_MASKED.match(text, start + offset):
                yield start + offset, index


def _replace_ranges(text: str, ranges: Iterable[_Range]) -> str:
    parts, copied_until = [], 0
    for start, end in ranges:
        parts += [text[copied_until:start], MASK]
        copied_until = end
    return "".join(parts) + text[copied_until:]


def mask_text(text: str) -> str:
    """Mask URL passwords in `text`, and the values of names, headers and options that look secret."""
    if "://" in text and "@" in text:
        text = _URL_TOKEN.sub(MASK, _URL_PASSWORD.sub(rf"\1{MASK}", text))
    if "earer " in text:
        text = _BEARER_TOKEN.sub(MASK, text)
    if "=" in text or ":" in text:
        text = _replace_ranges(text, _find_named_secrets(text))
    return _replace_ranges(text, _find_option_secrets(text)) if "-" in text else text


def _mask_items(items: Iterable[Any]) -> Iterator[Any]:
    """Mask each item. The items may be command arguments, where an option marks the next one as secret."""
    program, pending_option = "", None
    for item in items:
        option, start, pending_option = pending_option, 0, None
        if type(item) is not str:
            yield MASK if option and option not in _CREDENTIAL_OPTIONS else mask_value(item)
            continue
        option = None if item.startswith("--") else option
        if option is None and (token_match := _ARGUMENT.match(item[:256])):
            program, option, start = (
                token_match["program"] or program,
                token_match["option"],
                token_match.end(),
            )
            if option and not _is_secret_option(program, option, start < len(item)):
                option = None
            elif item == option:
                pending_option = option
        offset = None if option is None else _find_secret_offset(option, item[start:])
        yield mask_text(item) if offset is None else item[: start + offset] + MASK


def mask_value(value: Any) -> Any:
    """Return a copy of a data map or other stored value, with probable secrets masked at every depth."""
    if isinstance(value, Mapping):
        return {mask_value(key): MASK if is_secret(key) else mask_value(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mask_items(value))
    if type(value) in (set, frozenset):
        return type(value)(map(mask_value, value))
    return mask_text(value) if type(value) is str else value
