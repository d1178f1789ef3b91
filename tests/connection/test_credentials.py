import os
from contextlib import closing
from pathlib import Path

import pytest
import redis

from redquartz_common.credential_providers import add_credential_provider
from redquartz_common.errors import InvalidValueError, RedisRefusedError, RedisUnavailableError
from redquartz_common.store.connection.client import RedisConnection
from tests.support.servers import HOST, RedisServer

TOKEN_FILE_VARIABLE = "TEST_TOKEN_FILE"


def read_token():
    return Path(os.environ[TOKEN_FILE_VARIABLE]).read_text()


class TokenProvider(redis.CredentialProvider):
    instance_count = 0

    def __init__(self):
        TokenProvider.instance_count += 1

    def get_credentials(self):
        return "app", read_token()


PROVIDER = TokenProvider()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN_FILE_VARIABLE, str(tmp_path / "token"))
    with RedisServer(tmp_path) as server:
        rotate_token(server, "first-token")
        yield server


def rotate_token(server, token):
    """Replace the password of the user `app`, and close its connections."""
    Path(os.environ[TOKEN_FILE_VARIABLE]).write_text(token)
    server.client.execute_command("ACL", "SETUSER", "app", "reset", "on", f">{token}", "~*", "+@all")
    server.client.client_kill_filter(user="app")


def connect(server, provider):
    return closing(
        RedisConnection(add_credential_provider(f"redis://app@{HOST}:{server.port}", provider), "")
    )


@pytest.mark.parametrize(
    "provider",
    [PROVIDER, read_token, *(f"{__name__}:{name}" for name in ("PROVIDER", "TokenProvider", "read_token"))],
)
def test_each_connection_uses_current_token(server, provider):
    initial_instance_count = TokenProvider.instance_count
    with connect(server, provider) as connection:
        assert connection.call("ACL", "WHOAMI") == b"app"
        rotate_token(server, "second-token")
        connection.close()
        assert connection.call("ACL", "WHOAMI") == b"app"
    assert TokenProvider.instance_count <= initial_instance_count + 1


def test_command_is_resent_after_authentication_expires(server):
    server.client.config_set("requirepass", "default-password")
    with connect(server, PROVIDER) as connection:
        connection.call("RESET")
        assert connection.call("INCR", "counter") == 1


def test_provider_exception_is_transient(server):
    with connect(server, read_token) as connection:
        Path(os.environ[TOKEN_FILE_VARIABLE]).unlink()
        with pytest.raises(RedisUnavailableError, match=r"credential_provider .* raised FileNotFoundError"):
            connection.call("PING")
        rotate_token(server, "second-token")
        assert connection.call("PING") == b"PONG"


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        (lambda: "hunter2", "WRONGPASS"),
        (lambda: {"token": "hunter2"}, "must return a password .* but returned dict"),
        (f"{__name__}:missing", "Cannot import .* AttributeError"),
        (f"{__name__}:HOST", "must be a redis.CredentialProvider or a function, not str"),
        ("__local__:provider_0", "object of another process"),
    ],
)
def test_invalid_provider_error_omits_token(server, provider, message):
    with connect(server, provider) as connection, pytest.raises(RedisRefusedError, match=message) as caught:
        connection.call("PING")
    assert "hunter2" not in str(caught.value)


def test_provider_of_wrong_type_is_rejected():
    with pytest.raises(InvalidValueError, match="not int"):
        add_credential_provider("redis://", 5)
