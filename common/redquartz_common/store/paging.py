"""Reads streams and lexical sets page by page, so that no command holds Redis for long."""

from collections.abc import Iterator
from typing import NamedTuple

from redquartz_common.iterables import convert_pairs_to_dict
from redquartz_common.store.session import Session

_MAX_PAGE_BYTES = 500_000
_MAX_STREAM_PAGE = 500
_MAX_INDEX_PAGE = 5000


class StreamEntry(NamedTuple):
    entry_id: bytes
    fields: dict[bytes, bytes]


def scan_stream(
    session: Session, key: str, start: bytes | str = "-", end: bytes | str = "+", *, is_reversed: bool = False
) -> Iterator[StreamEntry]:
    """Yield the entries from `start` to `end`, which are bounds as XRANGE takes them."""
    page_size = 4
    while True:
        command = ("XREVRANGE", key, end, start) if is_reversed else ("XRANGE", key, start, end)
        entries = session.read_page(*command, "COUNT", page_size)
        size = 1
        for entry_id, fields in entries:
            size += sum(map(len, fields))
            start, end = (start, b"(" + entry_id) if is_reversed else (b"(" + entry_id, end)
            yield StreamEntry(entry_id, convert_pairs_to_dict(fields))
        if len(entries) < page_size:
            return
        page_size = max(1, min(_MAX_STREAM_PAGE, 8 * page_size, page_size * _MAX_PAGE_BYTES // size))


def scan_fields(session: Session, command: str, key: str, page_size: int) -> Iterator[dict[bytes, bytes]]:
    """Yield the pages of `command`, which is HSCAN or ZSCAN. An item that is never removed is not missed."""
    cursor = None
    while cursor != b"0":
        cursor, values = session.read_page(command, key, cursor or 0, "COUNT", page_size)
        if values:
            yield convert_pairs_to_dict(values)


def scan_lexical_set(
    session: Session, key: str, start: bytes, end: bytes, *, is_reversed: bool = False
) -> Iterator[bytes]:
    """Yield the members from `start` to `end`, which are bounds as ZRANGEBYLEX takes them."""
    page_size = 200
    while True:
        command = ("ZREVRANGEBYLEX", key, end, start) if is_reversed else ("ZRANGEBYLEX", key, start, end)
        members = session.read_page(*command, "LIMIT", 0, page_size)
        yield from members
        if len(members) < page_size:
            return
        start, end = (start, b"(" + members[-1]) if is_reversed else (b"(" + members[-1], end)
        page_size = min(4 * page_size, _MAX_INDEX_PAGE)


def scan_prefix(session: Session, key: str, prefix: str, after: str | None = None) -> Iterator[str]:
    """Yield the members of a lexical set that start with `prefix` and sort after `after`."""
    start = b"[" + prefix.encode()
    if after is not None and after.encode() >= prefix.encode():
        start = b"(" + after.encode()
    return map(bytes.decode, scan_lexical_set(session, key, start, b"(" + prefix.encode() + b"\xff"))


def scan_sorted_set(
    session: Session, key: str, max_score: str = "+inf", page_size: int = 200, *, min_score: str = "-inf"
) -> Iterator[list[bytes]]:
    """Yield pages of the members in a range of scores. One that moves meanwhile may be missed or repeated."""
    first = 0 if min_score == "-inf" else session.read_page("ZCOUNT", key, "-inf", f"({min_score}")
    count = session.read_page("ZCOUNT", key, "-inf", max_score)
    for start in range(first, count, page_size):
        if members := session.read_page("ZRANGE", key, start, min(start + page_size, count) - 1):
            yield members
