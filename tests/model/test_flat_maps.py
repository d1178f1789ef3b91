"""Tests that the encoder of flat data maps agrees with the general one."""

import pytest

from redquartz_common import serialization
from redquartz_common.errors import InvalidValueError

INTEGERS = [
    sign * 2**bits + offset
    for sign in (1, -1)
    for bits in (0, 5, 7, 8, 15, 16, 31, 32)
    for offset in (-1, 0, 1)
]
LENGTHS = (0, 15, 16, 31, 32, 255, 256, 65_535, 65_536)


def test_flat_map_has_bytes_of_general_encoder():
    values = [None, True, False, 1.0, -0.0, float("nan"), float("inf"), "é", 2**64 - 1, -(2**63), *INTEGERS]
    values += [unit * length for unit in ("x", b"x") for length in LENGTHS]
    maps = [{"key": value} for value in values]
    maps += [dict.fromkeys(map(str, range(length))) for length in LENGTHS if length]
    for data in maps:
        assert serialization.encode_map(data) == serialization.encode(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"key": 2**64}, "beyond 64 bits"),
        ({"key": -(2**63) - 1}, "beyond 64 bits"),
        ({"key": "\ud800"}, "lone surrogate"),
        ({"\ud800": 1}, "lone surrogate"),
        ({"key": bytes(serialization.MAX_BYTES)}, "limit is 1 MiB"),
        ({1: 1}, "has type int, not str"),
    ],
)
def test_invalid_flat_map_is_rejected(data, message):
    with pytest.raises(InvalidValueError, match=message):
        serialization.encode_map(data)
