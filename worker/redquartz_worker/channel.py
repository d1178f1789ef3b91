"""Sends typed messages over a socket, as msgpack with one extension code for each record type."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any, get_args

import msgpack

from redquartz_common.model.runs import Outcome
from redquartz_common.store.reports import FetchedRun, ReportAction
from redquartz_worker.attempt import AttemptOutcome, AttemptResult
from redquartz_worker.messages import ChildHealth, Message

_RECORD_TYPES = (
    *get_args(Message),
    ChildHealth,
    FetchedRun,
    AttemptResult,
    AttemptOutcome,
    ReportAction,
    Outcome,
)
_EXTENSION_CODES = {record_type: code for code, record_type in enumerate(_RECORD_TYPES)}
_RECEIVE_BYTES = 65536
# Error messages and paths may contain lone surrogates.
_UNICODE_ERRORS = "surrogatepass"


def _encode_record(value: Any) -> object:
    if type(value) is tuple:
        return list(value)
    arguments = [value.value] if isinstance(value, Enum) else list(value)
    return msgpack.ExtType(_EXTENSION_CODES[type(value)], _encode(arguments))


def _encode(value: object) -> bytes:
    packed: bytes = msgpack.packb(
        value, default=_encode_record, strict_types=True, unicode_errors=_UNICODE_ERRORS
    )
    return packed


def _decode_record(code: int, packed: bytes) -> object:
    return _RECORD_TYPES[code](*msgpack.unpackb(packed, **_DECODER_OPTIONS))


_DECODER_OPTIONS = {"ext_hook": _decode_record, "use_list": False, "unicode_errors": _UNICODE_ERRORS}


class Channel:
    """One end of the connection between a supervisor and a child. Any thread may send."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._send_lock = threading.Lock()
        self._unpacker = msgpack.Unpacker(**_DECODER_OPTIONS)

    def send(self, message: Message) -> None:
        """Send `message`, or drop it if the peer has disconnected, which the receiving thread detects."""
        packed = _encode(message)
        with self._send_lock, suppress(OSError):
            self._connection.sendall(packed)

    def __iter__(self) -> Iterator[Message]:
        """Yield messages until the peer disconnects."""
        with suppress(OSError):
            yield from self._unpacker
            while data := self._connection.recv(_RECEIVE_BYTES):
                self._unpacker.feed(data)
                yield from self._unpacker

    def shutdown(self) -> None:
        """End the iteration on both ends."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        self._connection.close()
