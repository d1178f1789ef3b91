"""Captures the log records of runs, and buffers them until they are written to Redis."""

import logging
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any

from redquartz_common.model.context import capture_log_record
from redquartz_common.safe_logging import format_message, remove_secrets
from redquartz_common.store.schema.run_logs import MAX_BYTES_PER_RUN, encode_log_record
from redquartz_worker.execution import outcomes
from redquartz_worker.execution.run import Run

_TRACEBACK_FORMATTER = logging.Formatter()


@cache
def install_log_capture() -> None:
    """Pass each new log record to the current run, once per process.

    A record factory, unlike a handler, survives `dictConfig` and changes nothing about the output.
    """
    create_record = logging.getLogRecordFactory()

    def create_captured_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = create_record(*args, **kwargs)
        with suppress(Exception):  # A user's filter or __repr__ may raise, and a log call must not.
            capture_log_record(record)
        return record

    logging.setLogRecordFactory(create_captured_record)


def _apply_logger_filters(record: logging.LogRecord) -> logging.LogRecord | None:
    """Return the record as its logger's filters pass it on, since they may remove private data."""
    logger = logging.getLogger(record.name)
    if not logger.filters:
        return record
    record = copy(record)
    result = logger.filter(record)
    return result if isinstance(result, logging.LogRecord) else record if result else None


class RunLogBuffer:
    """Keeps the encoded records of each run, up to the size that Redis retains. It is thread-safe."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = tuple(secrets)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._lines_by_run_id: dict[str, bytearray] = {}

    def add_record(self, run: Run, original: logging.LogRecord) -> None:
        if os.getpid() != self._pid:  # A job's fork has no writer, and may have inherited a held lock.
            return
        # The worker's own records repeat the outcome, and would make every failure write a log.
        if original.name == outcomes.log.name or (record := _apply_logger_filters(original)) is None:
            return
        text = format_message(record)
        if record.exc_info:
            text += "\n" + _TRACEBACK_FORMATTER.formatException(record.exc_info)
        text = outcomes.truncate_text(remove_secrets(text, self._secrets))
        time_ms = int(record.created * 1000)
        self.add_lines(
            run.run_id, encode_log_record(run.attempt, time_ms, record.levelname, record.name, text)
        )

    def add_lines(self, run_id: str, new_lines: bytes) -> None:
        with self._lock:
            lines = self._lines_by_run_id.setdefault(run_id, bytearray())
            lines += new_lines
            if len(lines) > MAX_BYTES_PER_RUN:
                del lines[: lines.index(b"\n", len(lines) - MAX_BYTES_PER_RUN - 1) + 1]

    def pop_lines(self) -> list[tuple[str, bytes]]:
        """Remove and return the lines of each run, with its id."""
        if not self._lines_by_run_id:
            return []
        with self._lock:
            lines_by_run_id, self._lines_by_run_id = self._lines_by_run_id, {}
        return [(run_id, bytes(lines)) for run_id, lines in lines_by_run_id.items()]
