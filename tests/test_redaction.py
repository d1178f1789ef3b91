import json
import re

import pytest

from redquartz_common import redaction
from redquartz_common.redaction import mask_text, mask_value


@pytest.mark.parametrize(
    "key", ["password", "DB_PASS", "apiKey", "X-Api-Key", "client_secret", "Authorization", "auth", b"token"]
)
def test_secret_keys_are_masked_at_any_depth(key):
    data = {"outer": [({key: {"inner": "hush"}},)], key: 5}
    assert mask_value(data) == {"outer": [({key: "***"},)], key: "***"}
    assert data[key] == 5


@pytest.mark.parametrize("key", ["author", "passenger", "monkey", "key", "tokenizer", "shipping", 7])
def test_other_keys_are_not_masked(key):
    assert mask_value({key: "visible"}) == {key: "visible"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://app:hush@db/x", "postgres://app:***@db/x"),
        ("at redis://:p@ss/w@db:1 now", "at redis://:***@db:1 now"),
        ("https://0123456789abcdefghijk@example.org", "https://***@example.org"),
        (
            "https://example.org/?page=2&access_token=hush&b=1",
            "https://example.org/?page=2&access_token=***&b=1",
        ),
        ("host=db password='two words' user=me", "host=db password=*** user=me"),
        ("https://example.org:8080/@me", "https://example.org:8080/@me"),
        ("ssh://git@example.org/x", "ssh://git@example.org/x"),
    ],
)
def test_passwords_inside_text(text, expected):
    assert mask_text(text) == expected
    assert mask_value({"urls": {text}}) == {"urls": {expected}}
    assert list(mask_value({text: 1})) == [expected]


@pytest.mark.parametrize(
    "template",
    [
        "backup --password <hush> --to /srv",
        "backup --verbose --db-password '<two words>' -x",
        "backup --token --api-key <hush>",
        "curl -u admin:<hush> example.org",
        'curl -s --user "admin:<hu sh>" example.org',
        "curl -uadmin:<hush> --proxy-user=me:<hush>",
        'curl -H "Authorization: <Bearer abcdef123>" example.org',
        "curl -H 'X-Api-Key:<hush>' -H 'Cookie: <a=1; b=2>' example.org",
        "sent Bearer <abcdef123> twice",
        "/usr/bin/mysqldump -u root -p<hush> shop; mkdir -p out",
        "sshpass -p <hush> true && redis-cli -a <hush> ping",
        "ValueError: {'api_key': '<KEY123456>', 'page': 2}",
        """{"password":"<a\\"b>","pin": <1234>, "user": "me"}""",
        """body "{\\"token\\": \\"<hush>\\"}" refused""",
        "{b'secret': b'<hush>', 'auth': <('me', 'x)')>, 'n': 1}",
        "{'credentials': <{'a': {'b': 'hush'}}>, 'n': 1}",
        "{'token': '<cut sho>",
        "Command '['backup', '--password', '<hush>', '-u', 'me:<hush>']' failed",
        'password = <"hush">',
        "password=<(hu)sh> next",
        "login failed, password: <hush>\nnext line",
    ],
)
def test_secrets_in_commands_and_errors(template):
    expected = re.sub("<.*?>", "***", template)
    assert mask_text(re.sub("[<>]", "", template)) == expected
    assert mask_text(expected) == expected
    if "=" not in expected:  # Commands print JSON through the same mask.
        assert json.loads(mask_text(json.dumps(expected))) == expected


@pytest.mark.parametrize(
    "text",
    [
        "InvalidToken: it has expired",
        "jwt.ExpiredSignatureError: too old",
        "DEFAULT.refresh_token: paused",
        "app.auth:Job and auth:Job",
        "job 'auth.refresh': Unknown option",
        "backup --password-file /etc/key --no-password shop",
        "Option '--token' requires an argument.",
        "docker run -u 1000:1000 -p 80:80 x; sort -u file; mysql -p shop",
        "token = fetch(user)",
        "Bearer authentication failed",
    ],
)
def test_text_without_secrets_is_unchanged(text):
    assert mask_text(text) == text


@pytest.mark.parametrize(
    "template",
    [
        ["backup", "--password", "<two words>", "--to", "/srv", "--token", "--secret=<a b>"],
        ["curl", "-u", "admin:<hush>", "-H", "Authorization: <Bearer abcdef123>", "-u", "me"],
        ["/usr/bin/mysql", "-p<hush>", "-p", "shop"],
        ["redis-cli", "-a", "<hush>", "ping"],
    ],
)
def test_secrets_in_argument_lists(template):
    arguments, expected = ([re.sub("<(.*)>", fill, item) for item in template] for fill in (r"\1", "***"))
    assert mask_value({"command": arguments}) == {"command": expected}


@pytest.mark.parametrize(
    "fragment",
    [
        "a",
        "-",
        "token='",
        "'token': [",
        "'token': [\\\"",
        "--token ",
        "-u ",
        "-u",
        "-u '",
        'Cookie: a="',
        "x: ",
        "Bearer ",
    ],
)
def test_masking_is_linear_on_repetitive_text(fragment):
    """Rely on the test timeout: a quadratic pattern would take hours."""
    assert "hush" not in mask_text(fragment * (200_000 // len(fragment)) + "\n.\ntoken=hush")


def test_no_pattern_repeats_a_group_possessively():
    """Python 3.11.2, which Debian 12 ships, matches such a pattern incorrectly."""
    patterns = [value.pattern for value in vars(redaction).values() if isinstance(value, re.Pattern)]
    assert patterns and not [pattern for pattern in patterns if re.search(r"\)[*+?]\+", pattern)]
