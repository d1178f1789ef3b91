"""Iteration helpers that Python 3.11's itertools lacks."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")


def batched(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Yield lists of up to `size` consecutive items."""
    source = iter(items)
    while batch := list(islice(source, size)):
        yield batch


def prefetch_batches(batches: Iterator[list[_Item]]) -> Iterator[list[_Item]]:
    """Yield `batches`. A thread produces the next one meanwhile, so that computation and I/O overlap."""

    def produce_batch() -> list[_Item] | None:
        return next(batches, None)

    with ThreadPoolExecutor(1, "redquartz-prefetch") as executor:
        future = executor.submit(produce_batch)
        while (batch := future.result()) is not None:
            future = executor.submit(produce_batch)
            yield batch


def convert_pairs_to_dict(values: Sequence[_Item]) -> dict[_Item, _Item]:
    """Convert alternating names and values, as Redis returns them, to a dictionary."""
    return dict(zip(values[::2], values[1::2], strict=True))
