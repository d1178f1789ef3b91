"""Tests the cache of validated trigger rules in an import, without Redis."""

import pytest

from redquartz.transfer.job_decoder import JobDecoder
from redquartz_common.errors import InvalidValueError
from redquartz_common.timing.instants import LAST_MS

SPEC = {"kind": "cron", "expression": "0 9 * * *"}


def test_cached_rule_gets_start_of_each_trigger():
    decoder = JobDecoder()
    specs = [{**SPEC, "start": 1000}, {**SPEC, "start": 2000}, SPEC]
    assert [decoder._create_trigger_record(spec, "g.j").start_ms for spec in specs] == [b"1000", b"2000", b""]


@pytest.mark.parametrize("start", [LAST_MS + 1, "tomorrow"])
def test_invalid_start_of_cached_rule_is_rejected(start):
    decoder = JobDecoder()
    decoder._create_trigger_record(SPEC, "g.j")
    with pytest.raises(InvalidValueError):
        decoder._create_trigger_record({**SPEC, "start": start}, "g.j")
