"""Tests the iteration helpers."""

import pytest

from redquartz_common.iterables import prefetch_batches


def test_prefetch_keeps_order_and_empty_batches():
    assert list(prefetch_batches(iter([[1, 2], [], [3]]))) == [[1, 2], [], [3]]


def test_prefetch_raises_error_after_earlier_batches():
    def generate_batches():
        yield [1]
        raise ValueError("second batch")

    batches = prefetch_batches(generate_batches())
    assert next(batches) == [1]
    with pytest.raises(ValueError, match="second batch"):
        next(batches)
