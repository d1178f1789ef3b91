"""A run's value in `run_logs`. lua/schema/run_logs.lua is the counterpart of this module.

The value is a line with the number of bytes that have been trimmed, followed by one line of JSON per
record. A record's position is the number of bytes up to its end, trimmed ones included.
"""

import json

from redquartz_common.model.run_logs import RunLogRecord
from redquartz_common.timing import from_ms

MAX_BYTES_PER_RUN = 64 << 10


def encode_log_record(attempt: int, time_ms: int, level: str, logger: str, message: str) -> bytes:
    line = json.dumps([attempt, time_ms, level, logger, message], ensure_ascii=False, separators=(",", ":"))
    return line.encode(errors="backslashreplace") + b"\n"


def parse_log_records(stored: bytes, after: int) -> list[RunLogRecord]:
    """Return the records in `stored` whose position is greater than `after`, oldest first."""
    trimmed_bytes, *lines = stored.splitlines(keepends=True)
    position, records = int(trimmed_bytes), []
    for line in lines:
        position += len(line)
        if position > after:
            attempt, time_ms, level, logger, message = json.loads(line)
            records.append(RunLogRecord(attempt, from_ms(time_ms), level, logger, message, position))
    return records
