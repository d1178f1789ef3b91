"""Appends and reads the log records of runs."""

from collections.abc import Iterable

from redquartz_common.model.run_logs import RunLogRecord
from redquartz_common.store.schema.run_logs import MAX_BYTES_PER_RUN, parse_log_records
from redquartz_common.store.session import Session

_MAX_BYTES_PER_CALL = 512 << 10
_MAX_RUNS_PER_CALL = 200


def append_run_logs(session: Session, logs: Iterable[tuple[str, bytes]]) -> None:
    """Append encoded records to the logs of runs, given by run id. It is not safe to repeat."""
    batch: dict[str, bytes] = {}
    byte_count = 0
    for run_id, lines in logs:
        batch[run_id], byte_count = lines, byte_count + len(lines)
        if byte_count >= _MAX_BYTES_PER_CALL or len(batch) >= _MAX_RUNS_PER_CALL:
            session.run("append_run_logs", {"logs": batch, "max_bytes": MAX_BYTES_PER_RUN})
            batch, byte_count = {}, 0
    if batch:
        session.run("append_run_logs", {"logs": batch, "max_bytes": MAX_BYTES_PER_RUN})


def read_run_logs(session: Session, run_id: str, after: int = 0) -> list[RunLogRecord]:
    """Return the retained records of a run whose position is greater than `after`, oldest first."""
    (stored,) = session.read(("HGET", session.keys.run_logs, run_id))
    return parse_log_records(stored, after) if stored else []
