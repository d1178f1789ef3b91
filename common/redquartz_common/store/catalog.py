"""Reads stored definitions: jobs, triggers and calendars."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

import msgpack
from msgspec import Struct

from redquartz_common.errors import CorruptRecordError, NotFoundError
from redquartz_common.iterables import batched
from redquartz_common.keys import Key
from redquartz_common.model.matchers import Matcher
from redquartz_common.model.runs import TriggerState
from redquartz_common.store.paging import scan_prefix
from redquartz_common.store.schema.job_record import get_first_trigger_key
from redquartz_common.store.schema.pause_intervals import PauseInterval, parse_pause_intervals
from redquartz_common.store.schema.permits import get_job_lock
from redquartz_common.store.schema.trigger_record import PauseState, TriggerRecord, TriggerStatus
from redquartz_common.store.session import Session
from redquartz_common.timing import Calendar, build_calendar

KeyType = Literal["job", "trigger"]
_JOBS_PER_READ = 500
_TRIGGERS_PER_JOB = 20
"""How many triggers of each job a batch reads. A job with more gets a scan of its own."""


def make_not_found_error(object_type: str, key: object) -> NotFoundError:
    return NotFoundError(f"There is no {object_type} {str(key)!r}.")


class StoredTrigger(Struct, frozen=True, gc=False):
    record: bytes
    map: bytes | None


class StoredJob(Struct, gc=False):
    """The stored bytes of a job and of some triggers. `record` is empty if the job does not exist."""

    record: bytes
    map: bytes
    triggers: dict[str, StoredTrigger]


ABSENT_JOB = StoredJob(b"", b"", {})
"""Shared, so it must not be modified."""


class TriggerSnapshot(NamedTuple):
    state: TriggerState
    record: TriggerRecord | None
    error: str


def _build_trigger_snapshot(stored: bytes | None, error: bytes | None) -> TriggerSnapshot:
    if stored is None:
        return TriggerSnapshot(TriggerState.NONE, None, "")
    try:
        record = TriggerRecord.parse(stored)
    except CorruptRecordError as parse_error:
        return TriggerSnapshot(TriggerState.ERROR, None, str(parse_error))
    if error:
        return TriggerSnapshot(TriggerState.ERROR, record, error.decode())
    if record.status == TriggerStatus.COMPLETE:
        return TriggerSnapshot(TriggerState.COMPLETE, record, "")
    is_paused = record.pause_state == PauseState.PAUSED
    return TriggerSnapshot(TriggerState.PAUSED if is_paused else TriggerState.NORMAL, record, "")


class Catalog:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys = session.keys

    def _read_jobs(self, items: Sequence[tuple[str, str | bool, Sequence[str]]]) -> list[StoredJob]:
        """Read each item: a job, the key prefix of its triggers to read or False, and other trigger keys."""
        jobs: list[StoredJob] = []
        while len(jobs) < len(items):
            for reply in self._session.call("read_jobs", items=items[len(jobs) : len(jobs) + _JOBS_PER_READ]):
                if reply is None:
                    jobs.append(ABSENT_JOB)
                    continue
                record, stored_map, has_more = reply[:3]
                triggers = {}
                for index in range(3, len(reply), 3):
                    triggers[reply[index].decode()] = StoredTrigger(
                        reply[index + 1], reply[index + 2] or None
                    )
                if has_more:
                    job, prefix, _ = items[len(jobs)]
                    members = scan_prefix(self._session, self._keys.job_triggers, f"{job}\t{prefix}")
                    triggers |= self.load_triggers(member.removeprefix(f"{job}\t") for member in members)
                jobs.append(StoredJob(record, stored_map, triggers))
        return jobs

    def load_jobs(self, items: Iterable[tuple[str, bool, Sequence[str]]]) -> list[StoredJob]:
        """Read each item: a job, whether to read its unnamed triggers, and the keys of other triggers."""
        queries = ((job, includes_unnamed and f"{job}#", keys) for job, includes_unnamed, keys in items)
        return [job for batch in batched(queries, _JOBS_PER_READ) for job in self._read_jobs(batch)]

    def load_whole_jobs(self, keys: Sequence[str]) -> list[StoredJob]:
        """Read jobs with all their triggers."""
        return self._read_jobs([(key, "", ()) for key in keys])

    def load_triggers(self, keys: Iterable[str]) -> dict[str, StoredTrigger]:
        """Return the triggers that exist."""
        items = self.load_jobs([("", False, [key]) for key in keys])
        return {key: trigger for item in items for key, trigger in item.triggers.items()}

    def load_job(self, key: str) -> StoredJob:
        """Return a job without its triggers. Raises NotFoundError."""
        (stored,) = self.load_jobs([(key, False, [])])
        if not stored.record:
            raise make_not_found_error("job", key)
        return stored

    def check_exists(self, key_type: KeyType, key: str) -> bool:
        return bool(self._session.read(("HEXISTS", getattr(self._keys, f"{key_type}s"), key))[0])

    def count_keys(self, key_type: KeyType) -> int:
        return int(self._session.read(("HLEN", getattr(self._keys, f"{key_type}s")))[0])

    def list_keys(
        self, key_type: KeyType, matcher: Matcher | None = None, after: str | None = None
    ) -> Iterator[str]:
        self._session.get_time_ms()  # Checks the stored format.
        keys = scan_prefix(
            self._session, getattr(self._keys, f"{key_type}_index"), matcher.prefix if matcher else "", after
        )
        return keys if matcher is None else (key for key in keys if matcher.is_match(Key.stored(key)))

    def list_groups(self, key_type: KeyType) -> list[str]:
        groups: dict[str, None] = {}
        after = None
        while page := list(islice(self.list_keys(key_type, after=after), 200)):
            groups.update(dict.fromkeys(Key.stored(key).group for key in page))
            # The rest of the last group is skipped.
            after = max(page[-1] + "\0", Key.stored(page[-1]).group + ".\U0010ffff")
        return sorted(groups)

    def list_triggers_of_jobs(self, jobs: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yield the job and the key of every trigger of `jobs`."""
        index_key = self._keys.job_triggers
        for batch in batched(jobs, 250):
            first_records, *replies = self._session.read(
                ("ZMSCORE", self._keys.trigger_index, *map(get_first_trigger_key, batch)),
                *(
                    ("ZRANGEBYLEX", index_key, f"[{job}\t", f"({job}\n", "LIMIT", 0, _TRIGGERS_PER_JOB)
                    for job in batch
                ),
            )
            for job, first_record, members in zip(batch, first_records, replies, strict=True):
                if first_record is not None:
                    yield job, get_first_trigger_key(job)
                is_complete = len(members) < _TRIGGERS_PER_JOB
                for member in (
                    map(bytes.decode, members)
                    if is_complete
                    else scan_prefix(self._session, index_key, f"{job}\t")
                ):
                    yield job, member.removeprefix(f"{job}\t")

    def get_trigger_statuses(self, keys: Sequence[str]) -> list[TriggerSnapshot]:
        snapshots = []
        for batch in batched(keys, 500):
            records, errors = self._session.read(
                ("HMGET", self._keys.triggers, *batch), ("HMGET", self._keys.errors, *batch)
            )
            page = list(map(_build_trigger_snapshot, records, errors))
            jobs = (snapshot.record.job.decode() if snapshot.record else "" for snapshot in page)
            locks = self._session.read(*(("EXISTS", self._keys.permit + get_job_lock(job)) for job in jobs))
            snapshots += [
                snapshot._replace(state=TriggerState.BLOCKED)
                if is_locked and snapshot.state is TriggerState.NORMAL
                else snapshot
                for snapshot, is_locked in zip(page, locks, strict=True)
            ]
        return snapshots

    def read_pause_intervals(self, triggers: Sequence[str]) -> list[list[PauseInterval]]:
        """Return each trigger's latest pauses, including those of its job and groups, oldest first."""
        return [
            parse_pause_intervals(stored)
            for batch in batched(triggers, 1000)
            for stored in self._session.read(("HMGET", self._keys.trigger_pauses, *batch))[0]
        ]

    def list_paused_groups(self) -> set[str]:
        return set(map(bytes.decode, self._session.read(("SMEMBERS", self._keys.paused))[0]))

    def get_calendar(self, name: str) -> Calendar | None:
        (packed,) = self._session.read(("HGET", self._keys.calendars, name))
        return None if packed is None else build_calendar(msgpack.unpackb(packed))

    def list_calendar_names(self) -> list[str]:
        return sorted(map(bytes.decode, self._session.read(("HKEYS", self._keys.calendars))[0]))

    def list_calendar_users(self, name: str) -> Iterator[str]:
        members = scan_prefix(self._session, self._keys.calendar_users, f"{name}\t")
        return (member.removeprefix(f"{name}\t") for member in members)
