"""Assembles each file in `lua/` into a script that contains only the definitions it uses.

Files in `lua/lib/` and `lua/schema/` consist of top-level definitions, `function Module.name(...)` and
`Module.name = value`. The values are created anew for each call, so they are a module's per-call state.
A script may refer to any of them, to the keys as `Key.name`, and to the constants of `lua_constants`.

Redis keeps no Lua state between calls, and creating a few hundred functions would cost more than a short
script's work. So the assembled script keeps definitions and keys in the slots of one table, and creates
each when it is first read.

A script's header may have these directives:
  --# read-only    it never writes
  --# allow-oom    it runs even when Redis is out of memory
  --# idempotent   a repeated call returns the first call's reply and has no effect
  --# any-format   it runs whatever the stored format is
"""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from redquartz_common.store.lua_constants import LUA_CONSTANTS, LuaValue
from redquartz_common.store.schema.keys import Keys

LUA_DIRECTORY = Path(__file__).parent / "lua"

# These modules buffer their writes. After a script's body, each one that it has used is flushed, in this
# order, because a flush may add to the buffers that follow it.
_FLUSH_ORDER = (
    "Workflows",
    "RunCounts",
    "Deletion",
    "Handles",
    "History",
    "Retention",
    "Positions",
    "Permits",
    "Backlog",
    "Notifications",
)

_COMMENT = re.compile(r"^\s*--.*\n| -- .*", re.MULTILINE)
_DEFINITION_START = re.compile(r"^(?=(?:function )?[A-Z]\w*\.\w+)", re.MULTILINE)
_MEMBER = re.compile(r"(?<![\w.])(?<!\w\.)([A-Z][a-z]\w*)\.(\w+)")
_STRING_LITERALS = re.compile(r"#'[^']*'|'[^']*'(?:\s*\.\.\s*'[^']*')*")
_BUILT_IN_TABLES = ("Args", "Context")
_TEMPLATE = """#!lua{flags}
local IS_READ_ONLY, CHECKS_FORMAT = {is_read_only}, {checks_format}
local call, try_call = redis.call, redis.pcall
local match, sub, find, byte, format = string.match, string.sub, string.find, string.byte, string.format
local root, Args, Context = sub(KEYS[1], 1, -#'meta' - 1), cmsgpack.unpack(ARGV[1]), nil
local slots = {{{empty_slots}}}
setmetatable(slots, {{__index = function(_, slot)
local value
{initializers}
slots[slot] = value
return value
end}})
{context}
{body}
return {{Context.clock_reading, reply}}
"""


class Script(NamedTuple):
    source: bytes
    sha: bytes
    is_idempotent: bool
    is_read_only: bool


def _read_code(path: Path) -> str:
    return _COMMENT.sub("", path.read_text(encoding="utf-8"))


@cache
def _load_definitions() -> dict[str, str]:
    definitions = {}
    for path in sorted(LUA_DIRECTORY.glob("*/*.lua")):
        if path.stem != "context":
            for code in filter(str.strip, _DEFINITION_START.split(_read_code(path))):
                definitions[".".join(_MEMBER.findall(code)[0])] = code
    return definitions


def _format_literal(value: LuaValue) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_format_literal, value)) + "}"
    if isinstance(value, int | float):
        return repr(value)
    characters = value.encode() if isinstance(value, str) else value
    return "'" + "".join(chr(code) if chr(code).isalnum() else f"\\{code:03}" for code in characters) + "'"


def _assign_slots(code: str, slots: dict[str, int]) -> None:
    """Give a slot to each key and definition that `code` needs. Raises KeyError for an undefined name."""
    for module, member in _MEMBER.findall(code):
        name = f"{module}.{member}"
        if module not in (*_BUILT_IN_TABLES, *LUA_CONSTANTS) and name not in slots:
            slots[name] = len(slots) + 1
            _assign_slots(_format_initializer(name), slots)


def _format_initializer(name: str) -> str:
    """Return the Lua expression that creates the key or definition `name`."""
    module, _, member = name.partition(".")
    if module == "Key":
        keys = Keys("any")
        return f"root .. '{getattr(keys, member).removeprefix(keys.root)}'"
    code = _load_definitions()[name].strip()
    return (
        code.replace(f"function {name}", "function", 1)
        if code.startswith("function")
        else code.partition("=")[2]
    )


def _format_initializer_search(names: list[str], first_slot: int) -> str:
    """Return Lua code that sets `value` for the slot `slot`, by binary search."""
    if len(names) == 1:
        return f"value = {_format_initializer(names[0])}\n"
    middle = len(names) // 2
    return (
        f"if slot < {first_slot + middle} then {_format_initializer_search(names[:middle], first_slot)}"
        f"else {_format_initializer_search(names[middle:], first_slot + middle)}end\n"
    )


def _join_literals(literals: re.Match[str]) -> str:
    """Concatenate adjacent string literals, which Lua would do each time that it evaluates them."""
    return literals[0] if literals[0].startswith("#") else "'" + "".join(literals[0].split("'")[1::2]) + "'"


def _format_flags(directives: set[str]) -> str:
    if "read-only" in directives:
        return " flags=no-writes"
    return " flags=allow-oom" if "allow-oom" in directives else ""


def assemble_script(text: str) -> Script:
    """Build a script from the body and directives in `text`."""
    directives = set(re.findall(r"^--# ([\w-]+)$", text, re.MULTILINE))
    is_read_only, is_idempotent = "read-only" in directives, "idempotent" in directives
    context = _read_code(LUA_DIRECTORY / "lib" / "context.lua")
    body = f"local function run_script()\n{_COMMENT.sub('', text)}\nend\n"
    body += f"local reply = {'Idempotency.run_once(run_script)' if is_idempotent else 'run_script()'}\n"
    slots: dict[str, int] = {}
    _assign_slots(context + body, slots)
    for module in _FLUSH_ORDER:
        if (pending_slot := slots.get(f"{module}.pending")) is not None:
            body += f"if rawget(slots, {pending_slot}) then {module}.flush() end\n"
            _assign_slots(f"{module}.flush", slots)

    def resolve_name(member: re.Match[str]) -> str:
        group, name = member.groups()
        if group in LUA_CONSTANTS:
            return _format_literal(LUA_CONSTANTS[group][name])
        return member[0] if group in _BUILT_IN_TABLES else f"slots[{slots[member[0]]}--[[{member[0]}]]]"

    code = _TEMPLATE.format(
        flags=_format_flags(directives),
        is_read_only=str(is_read_only).lower(),
        checks_format=str("any-format" not in directives).lower(),
        empty_slots="nil," * len(slots),
        initializers=_format_initializer_search(list(slots), 1),
        context=context,
        body=body,
    )
    source = _STRING_LITERALS.sub(_join_literals, _MEMBER.sub(resolve_name, code)).encode()
    return Script(
        source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode(), is_idempotent, is_read_only
    )


@cache
def load_script(name: str) -> Script:
    return assemble_script((LUA_DIRECTORY / f"{name}.lua").read_text(encoding="utf-8"))
