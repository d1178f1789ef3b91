"""The keys that each matcher selects, including under Quartz's method names."""

import pytest

from redquartz import EverythingMatcher, GroupMatcher, JobKey, KeyMatcher, NameMatcher

KEYS = ["mail.daily", "mailbox.weekly", "DEFAULT.mail"]


@pytest.mark.parametrize(
    ("matcher", "expected_keys"),
    [
        (GroupMatcher.group_equals("mail"), ["mail.daily"]),
        (GroupMatcher.job_group_equals("mail"), ["mail.daily"]),
        (GroupMatcher.trigger_group_equals("mailbox"), ["mailbox.weekly"]),
        (GroupMatcher.starts_with("mail"), ["mail.daily", "mailbox.weekly"]),
        (GroupMatcher.ends_with("box"), ["mailbox.weekly"]),
        (GroupMatcher.any_group(), KEYS),
        (GroupMatcher.any_job_group(), KEYS),
        (GroupMatcher.any_trigger_group(), KEYS),
        (NameMatcher.equals("mail"), ["DEFAULT.mail"]),
        (NameMatcher.contains("ai"), ["mail.daily", "DEFAULT.mail"]),
        (KeyMatcher.equals("mail"), ["DEFAULT.mail"]),
        (KeyMatcher.equals(JobKey("daily", "mail")), ["mail.daily"]),
        (KeyMatcher.contains("BOX.W"), ["mailbox.weekly"]),
        (EverythingMatcher(), KEYS),
        (GroupMatcher.starts_with("mail") & ~NameMatcher.equals("daily"), ["mailbox.weekly"]),
        (GroupMatcher.equals("mail") | NameMatcher.equals("mail"), ["mail.daily", "DEFAULT.mail"]),
    ],
)
def test_matcher_selects_keys(matcher, expected_keys):
    assert [key for key in KEYS if matcher.is_match(JobKey(key))] == expected_keys
    # A search reads only the keys that start with the prefix.
    assert all(key.startswith(matcher.prefix) for key in expected_keys)
