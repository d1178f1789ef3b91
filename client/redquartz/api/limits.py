"""Overrides and inspects named limits, and deletes queues."""

from redquartz.client import Client, Service
from redquartz_common.errors import InvalidValueError
from redquartz_common.model.limit_status import LimitInfo, LimitKeyInfo
from redquartz_common.model.limits import compute_rate_interval_ms
from redquartz_common.store.limits import LimitStore
from redquartz_common.store.schema.permits import LimitRule, encode_key_value
from redquartz_common.validation import check_count, check_name


def _check_key_value(key_value: object) -> object:
    if key_value is not None and not encode_key_value(key_value):
        raise InvalidValueError("key_value cannot be empty. Omit it to address the whole limit.")
    return key_value


class Limits(Service):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._limit_store = LimitStore(self._store.session)

    def set_limit(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: str | None = None,
        burst: int | None = None,
        key_value: object = None,
    ) -> None:
        """Override settings of the limit `name`, for all values of its key or only for `key_value`.

        The override replaces an earlier one, applies immediately on all workers, and survives deploys.
        Settings that are omitted keep their defined values. The limit need not be defined yet.
        """
        if concurrency is None and rate is None and burst is None:
            raise InvalidValueError(
                "set_limit needs concurrency, rate or burst. To remove an override, use clear_limit."
            )
        rule = LimitRule(
            concurrency=None if concurrency is None else check_count(concurrency, "concurrency"),
            interval_ms=None if rate is None else compute_rate_interval_ms(rate),
            burst=None if burst is None else check_count(burst, "burst"),
        )
        self._limit_store.write_override(check_name(name, "limit name"), _check_key_value(key_value), rule)

    def clear_limit(self, name: str, *, key_value: object = None) -> bool:
        """Remove the override that `set_limit` stored for `key_value`. Return whether it existed."""
        return self._limit_store.write_override(
            check_name(name, "limit name"), _check_key_value(key_value), None
        )

    def get_limits(self) -> list[LimitInfo]:
        """Return every limit that has a definition or an override, sorted by name."""
        return self._limit_store.get_limits(self._limit_store.list_names())

    def get_limit(self, name: str) -> LimitInfo | None:
        """Return the limit `name`, or None if it has no definition and no override."""
        (info,) = self._limit_store.get_limits([check_name(name, "limit name")])
        return info if info.definition or info.override or self._limit_store.list_key_infos(name, 1) else None

    def get_limit_keys(self, name: str, key_value: object = None, limit: int = 100) -> list[LimitKeyInfo]:
        """Return the state of `key_value`, or else of the key values that block runs or have an override.

        The first `limit` of those in alphabetical order are returned, sorted by their waiting runs.
        """
        check_name(name, "limit name")
        if key_value is not None:
            return [self._limit_store.get_key_info(name, key_value)]
        return self._limit_store.list_key_infos(name, check_count(limit, "limit"))

    def delete_queue(self, queue: str) -> bool:
        """Delete an empty queue with its concurrency limit and pause state. Return whether it existed.

        Raises SchedulerError if it has waiting or running runs. A later run creates the queue again.
        """
        return self._store.queues.delete(check_name(queue, "queue name"))
