"""A pool of redis-py connections to one server.

redis-py's own pool is not used: it adds about two thirds to the CPU time of a call (redis-py 8), takes a
lock, and closes sockets that other threads are reading.
"""

import inspect
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeAlias

import hiredis
import redis
from redis.connection import AbstractConnection, DefaultParser

from redquartz_common.credential_providers import fetch_credentials
from redquartz_common.store.connection.url import ConnectionConfig, Endpoint, Login

CommandArgument: TypeAlias = str | bytes | int | float

# A connection that was used this recently is reused without a system call to check that it is open.
_UNCHECKED_REUSE_S = 0.001

# Disables CLIENT SETINFO, which costs two round trips per connection and is an error on Redis 7.0.
_NO_CLIENT_INFO: dict[str, Any] = (
    {"driver_info": None}
    if "driver_info" in inspect.signature(AbstractConnection.__init__).parameters
    else {"lib_name": None, "lib_version": None}
)


class LoginError(redis.ResponseError):
    """An error reply to AUTH, SELECT or CLIENT SETNAME on a new connection."""


class _VerbatimErrorParser(DefaultParser):  # type: ignore[misc, valid-type]
    """Keeps the code of an error reply, which redis-py's parser removes."""

    @classmethod
    def parse_error(cls, response: str) -> redis.ResponseError:
        return redis.ResponseError(response)

    # Unused in RESP2. The parser would store this bound method on itself, and that reference cycle would
    # keep the read buffer of every failed connection until the next garbage collection.
    handle_pubsub_push_response = None


class _PooledConnection(AbstractConnection):
    """Records the socket, so that a call can extend its timeout and another thread can interrupt it."""

    raw_socket: socket.socket | None = None
    released_at = 0.0

    def _connect(self) -> socket.socket:
        """Open the socket. This is the abstract method that a redis-py connection class implements."""
        raw_socket: socket.socket = super()._connect()  # type: ignore[no-untyped-call, safe-super]
        self.raw_socket = raw_socket
        return raw_socket


class _TcpConnection(_PooledConnection, redis.Connection):
    pass


class _TlsConnection(_PooledConnection, redis.SSLConnection):
    pass


class _UnixConnection(_PooledConnection, redis.UnixDomainSocketConnection):
    pass


class ConnectionPool:
    """An unbounded LIFO pool. Its methods raise redis-py's errors.

    It takes no lock, so it is safe in a signal handler: each change to shared state is one atomic list or
    set operation, and a connection belongs to the thread that popped it.
    """

    def __init__(
        self, config: ConnectionConfig, endpoint: Endpoint, login: Login, timeout_s: float | None = None
    ) -> None:
        """`timeout_s` overrides both the socket timeout and the connect timeout of `config`."""
        self.endpoint = endpoint
        self._config = config
        self._login = login
        self._socket_timeout_s = timeout_s or config.socket_timeout_s
        self._connect_timeout_s = timeout_s or config.connect_timeout_s
        self._idle_connections: list[Any] = []
        self._open_connections: set[Any] = set()
        self._is_draining = False
        self._is_aborted = False

    def call(self, args: tuple[CommandArgument, ...], block_s: float = 0.0) -> Any:
        """Send one command without retrying, and return its raw reply. `block_s` extends the timeout."""
        # redis-py's own packer would first encode each argument in Python.
        request = hiredis.pack_command(args)  # type: ignore[arg-type]  # The stub declares a 1-tuple.
        connection = self._acquire_connection()
        has_reply = False
        try:
            connection.send_packed_command((request,), False)
            if block_s:
                connection.raw_socket.settimeout(self._socket_timeout_s + block_s)
            reply = connection.read_response()
            has_reply = True
            return reply
        except redis.ResponseError:
            has_reply = True
            raise
        finally:
            if has_reply:
                if block_s:
                    connection.raw_socket.settimeout(self._socket_timeout_s)
                connection.released_at = monotonic()
                self._idle_connections.append(connection)
                if self._is_draining:
                    self.drain()
            else:
                self._close_connection(connection)

    def drain(self) -> None:
        """Close the idle connections now, and the others when their calls return."""
        self._is_draining = True
        with suppress(IndexError):
            while True:
                self._close_connection(self._idle_connections.pop())

    def abort(self) -> None:
        """Drain the pool, and make the calls in progress fail immediately."""
        self._is_aborted = True
        self.drain()
        for connection in self._open_connections.copy():
            if connection.raw_socket is not None:
                # Only the owning thread may close a socket or change its TLS state. This only wakes it.
                with suppress(OSError):
                    socket.socket.shutdown(connection.raw_socket, socket.SHUT_RDWR)

    @property
    def is_drained(self) -> bool:
        return self._is_draining and not self._open_connections

    def _acquire_connection(self) -> Any:
        while True:
            try:
                connection = self._idle_connections.pop()
            except IndexError:
                break
            idle_s = monotonic() - connection.released_at
            if idle_s < _UNCHECKED_REUSE_S:
                return connection
            # An idle connection is readable only if the server has closed it.
            with suppress(redis.ConnectionError):
                if idle_s < self._config.max_idle_s and not connection.can_read():
                    return connection
            self._close_connection(connection)
        return self._open_connection()

    def _open_connection(self) -> Any:
        connection = self._create_connection()
        self._open_connections.add(connection)
        try:
            _connect_and_log_in(connection)
            if self._is_aborted:
                raise redis.ConnectionError("The connection was closed")
        except BaseException:
            self._close_connection(connection)
            raise
        return connection

    def _create_connection(self) -> _PooledConnection:
        username, password = self._login.username, self._login.password
        if self._login.credential_provider:
            username, password = fetch_credentials(self._login.credential_provider, username)
        options: dict[str, Any] = {
            **_NO_CLIENT_INFO,
            "username": username,
            "password": password,
            "db": self._login.database,
            "client_name": self._login.client_name,
            "protocol": 2,
            "parser_class": _VerbatimErrorParser,
            "socket_timeout": self._socket_timeout_s,
            "socket_connect_timeout": self._connect_timeout_s,
        }
        host, port = self.endpoint
        connection_class: Callable[..., _PooledConnection] = _UnixConnection
        if port is None:
            return connection_class(path=host, **options)
        tls_options = self._config.tls_options
        connection_class = _TcpConnection if tls_options is None else _TlsConnection
        options |= tls_options or {}
        return connection_class(
            host=host, port=port, socket_keepalive=self._config.socket_keepalive, **options
        )

    def _close_connection(self, connection: Any) -> None:
        self._open_connections.discard(connection)
        connection.disconnect()


def _connect_and_log_in(connection: Any) -> None:
    try:
        connection.connect()
    except redis.ResponseError as error:
        # A server without AUTH quotes the password, so the original error must not be chained either.
        reply = str(error).partition(", with args")[0]
    else:
        return
    raise LoginError(reply)
