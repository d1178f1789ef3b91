"""Compacts the older lines of job histories.

A trigger's evenly spaced successes become one range with its interval, so a range covers exactly the
times that succeeded. Where lines must be dropped, successes go first.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import filterfalse, islice
from typing import Literal, NamedTuple

from redquartz_common.model.runs import Outcome
from redquartz_common.store.schema.constants import HISTORY_LINE_OVERHEAD_BYTES
from redquartz_common.store.schema.history_entry import (
    GENERATION_SEPARATOR,
    SUFFIX_NOTE,
    HistoryLine,
    split_history_line,
)
from redquartz_common.store.schema.run_record import TRIGGER_PREFIXES
from redquartz_common.store.session import Session

_MAX_AGE_MS = 30 * 86_400_000
_JOBS_PER_CALL = 64
_SUCCEEDED = Outcome.SUCCEEDED.encode()
_GENERATED_TRIGGERS = tuple(prefix.encode() for prefix in TRIGGER_PREFIXES.values())
_GENERATED_SUCCESS = re.compile(
    rb"%b\t[^\t]*\t(?:%b)" % (_SUCCEEDED, b"|".join(map(re.escape, _GENERATED_TRIGGERS)))
)
_new_tuple = tuple.__new__


class CompactionLevel(NamedTuple):
    detailed_line_count: int
    """The newest lines, which stay as they are."""
    older_line_count: int


NORMAL = CompactionLevel(20, 80)
SHRINK_LEVELS = (CompactionLevel(1, 3), CompactionLevel(0, 0))


class HistoryRewrite(NamedTuple):
    job: bytes
    line_count: int
    first_line: bytes
    last_line: bytes
    new_lines: list[bytes]
    """Newest first."""
    size_change: int
    last_success_ms: int | Literal[False]


class CompactionSizes(NamedTuple):
    """The approximate size of a batch of histories, before and after its compaction."""

    old_bytes: int
    new_bytes: int


class _Item(NamedTuple):
    """One line of the compacted history."""

    line_index: int
    """Of the newest line that it stands for."""
    last_ms: int
    is_success: bool
    line: bytes


class _Successes(NamedTuple):
    """Evenly spaced successes of one trigger. `interval_ms` is 0 for one, and negative if it is unknown."""

    first_ms: int
    last_ms: int
    run_count: int
    interval_ms: int
    line_index: int
    line: bytes


class Compaction(NamedTuple):
    lines: list[bytes]
    last_success_ms: int | None
    """The latest time of the current generation that a trigger fired and that succeeded.

    Ranges do not count, because they may contain backfills.
    """


def _merge_successes(trigger: bytes, successes: list[_Successes]) -> Iterator[_Item]:
    successes.sort()
    start = 0
    while start < len(successes):
        first_ms, last_ms, run_count, interval_ms, index, line = successes[start]
        end = start + 1
        for next_first_ms, next_last_ms, next_count, next_interval_ms, next_index, _ in islice(
            successes, end, None
        ):
            gap_ms = next_first_ms - last_ms
            if gap_ms <= 0 or interval_ms not in (0, gap_ms) or next_interval_ms not in (0, gap_ms):
                break
            last_ms, interval_ms, run_count, end = next_last_ms, gap_ms, run_count + next_count, end + 1
            if next_index > index:
                index = next_index
        if end > start + 1:
            repetition = b"%d %d" % (run_count, interval_ms)
            line = HistoryLine(
                _SUCCEEDED, b"%d" % first_ms, trigger, until=b"%d" % last_ms, repetition=repetition
            ).pack()
        yield _Item(index, last_ms, True, line)
        start = end


def _drop_surplus_calls(lines: Sequence[bytes], max_line_count: int) -> list[bytes]:
    """Keep only the newest successes without a trigger, which is far cheaper than parsing them all."""
    start, call_count = len(lines), 0
    while start > 0 and call_count < max_line_count:
        start -= 1
        call_count += _GENERATED_SUCCESS.match(lines[start]) is not None
    return [*filterfalse(_GENERATED_SUCCESS.match, lines[:start]), *lines[start:]]


def compact_lines(lines: Sequence[bytes], max_line_count: int, now_ms: int) -> Compaction:
    """Reduce `lines`, oldest first, to at most `max_line_count` lines that add no claim to them."""
    if len(lines) > 2 * max_line_count:
        lines = _drop_surplus_calls(lines, max_line_count)
    items: list[_Item] = []
    successes: dict[bytes, list[_Successes]] = defaultdict(list)
    success_times_ms: list[int] = []

    def end_generation() -> None:
        items.extend(item for group in successes.items() for item in _merge_successes(*group))
        successes.clear()

    for index, line in enumerate(lines):
        if line == GENERATION_SEPARATOR:
            end_generation()
            items.append(_Item(index, now_ms, False, line))
            success_times_ms.clear()
            continue
        outcome, scheduled, trigger, _, timing, until, repetition, _ = split_history_line(line)
        time_ms = int(scheduled)
        if outcome != _SUCCEEDED or trigger.startswith(_GENERATED_TRIGGERS):
            items.append(_Item(index, int(until) if until else time_ms, outcome == _SUCCEEDED, line))
        elif until:
            count, _, interval = repetition.partition(b" ")
            successes[trigger].append(
                _Successes(time_ms, int(until), int(count), int(interval or -1), index, line)
            )
        else:
            successes[trigger].append(_new_tuple(_Successes, (time_ms, time_ms, 1, 0, index, line)))
            if SUFFIX_NOTE not in timing:
                success_times_ms.append(time_ms)
    end_generation()
    items = [item for item in items if now_ms - item.last_ms <= _MAX_AGE_MS]
    items.sort(key=lambda item: (item.is_success, -item.line_index))
    return Compaction(
        [item.line for item in sorted(items[:max_line_count])], max(success_times_ms, default=None)
    )


def find_last_success_ms(lines: Sequence[bytes]) -> int | None:
    return compact_lines(lines, 0, 0).last_success_ms


def _measure_lines(lines: Sequence[bytes]) -> int:
    return sum(map(len, lines)) + len(lines) * HISTORY_LINE_OVERHEAD_BYTES


def compact_histories(session: Session, level: CompactionLevel) -> CompactionSizes | None:
    """Compact one batch of histories: those that are due at NORMAL, and a random sample at any other level.

    Returns None if there was no history to compact.
    """
    histories = session.run(
        "read_histories",
        {
            "job_count": _JOBS_PER_CALL,
            "kept_line_count": level.detailed_line_count,
            "is_shrinking": level != NORMAL,
        },
    )
    if not histories:
        return None
    rewrites, now_ms, old_bytes = [], session.get_time_ms(), 0
    for job, lines, has_later_generation in histories:
        new_lines, last_success_ms = compact_lines(lines, level.older_line_count, now_ms)
        if has_later_generation:
            last_success_ms = None
        size = _measure_lines(lines)
        size_change = _measure_lines(new_lines) - size
        old_bytes += size + level.detailed_line_count * size // len(lines)
        rewrites.append(
            HistoryRewrite(
                job, len(lines), lines[0], lines[-1], new_lines[::-1], size_change, last_success_ms or False
            )
        )
    session.run("rewrite_histories", {"rewrites": rewrites})
    return CompactionSizes(old_bytes, old_bytes + sum(rewrite.size_change for rewrite in rewrites))
