"""Stores when each job's deadline is checked next, and reads what that check needs.

Runs write nothing for a deadline. A write of a job that has one sets its score in `deadline_checks` to 0.
A trigger that ends is deleted, often with its job, before the deadlines of its last times have passed. It is
then copied to `ended_triggers`, and has a check of its own, named `JOB TAB TRIGGER TAB GENERATION`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgpack

from redquartz_common.errors import CorruptRecordError
from redquartz_common.iterables import batched
from redquartz_common.store.catalog import Catalog
from redquartz_common.store.leader_state import Command, LeaderState
from redquartz_common.store.schema.history_entry import GENERATION_SEPARATOR, HistoryLine
from redquartz_common.store.schema.job_record import get_job_options, get_job_template
from redquartz_common.store.schema.pause_intervals import PauseInterval, parse_pause_intervals
from redquartz_common.store.schema.trigger_record import PauseState, TriggerRecord
from redquartz_common.store.session import Session
from redquartz_common.timing import to_duration_ms

# The score of a job while it is being checked. The check can only lower a score, so it cannot overwrite
# the 0 of a concurrent write. A job that keeps this score was being checked by a leader that failed.
_CLAIMED_SCORE = "+inf"
_TRIGGERS_PER_READ = 500


class DeadlineCursor(NamedTuple):
    """How far one trigger's times have been checked."""

    fingerprint: int
    """A hash of everything that determines the trigger's times. The cursor is invalid if it changes."""
    pending_ms: int
    """The first scheduled time that has neither met nor missed its deadline."""
    min_following_ms: int
    """No time between `pending_ms` and this one was scheduled."""


class TriggerProgress(NamedTuple):
    key: str
    record: TriggerRecord
    pauses: list[PauseInterval]
    """Of the trigger and of its job's queue."""


@dataclass(slots=True)
class DeadlineJob:
    """What one check reads: a job with its stored triggers, or with one trigger that has ended."""

    check_key: str
    key: str
    deadline_ms: int
    queue: str
    cursors: dict[str, DeadlineCursor]
    triggers: list[TriggerProgress] = field(default_factory=list)
    history: list[HistoryLine] = field(default_factory=list)
    """Oldest first. For stored triggers, only the lines of the job's current generation."""
    last_compacted_success_ms: int | None = None
    """The latest success that compaction has processed, and so may have dropped."""
    ended_ms: int | None = None
    """When the trigger ended, or None for stored triggers."""
    has_own_cursors: bool = False
    """Whether the ended trigger has been checked before. Until then, `cursors` are those of its job."""


def _parse_history(lines: list[bytes], includes_all_generations: bool) -> list[HistoryLine]:
    while not includes_all_generations and GENERATION_SEPARATOR in lines:
        lines = lines[lines.index(GENERATION_SEPARATOR) + 1 :]
    return [HistoryLine.parse(line) for line in lines if line != GENERATION_SEPARATOR]


def _parse_job(check_key: str, key: str, record: bytes, packed_cursors: bytes | None) -> DeadlineJob | None:
    """Return None if `record` is corrupt or has no deadline."""
    with suppress(CorruptRecordError):
        if (options := get_job_template(get_job_options(record))).deadline:
            items = msgpack.unpackb(packed_cursors).items() if packed_cursors else ()
            cursors = {trigger: DeadlineCursor(*values) for trigger, values in items}
            return DeadlineJob(check_key, key, to_duration_ms(options.deadline), options.queue, cursors)
    return None


def _parse_trigger_pauses(record: TriggerRecord, stored: bytes | None) -> list[PauseInterval]:
    if stored is None and record.pause_state == PauseState.PAUSED:
        return [PauseInterval(0, None)]  # An imported pause has no known start.
    return parse_pause_intervals(stored)


def _add_trigger(
    job: DeadlineJob, key: str, record: bytes, trigger_pauses: bytes | None, queue_pauses: bytes | None
) -> None:
    with suppress(CorruptRecordError):
        parsed_record = TriggerRecord.parse(record)
        pauses = _parse_trigger_pauses(parsed_record, trigger_pauses) + parse_pause_intervals(queue_pauses)
        job.triggers.append(TriggerProgress(key, parsed_record, pauses))


class DeadlineStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys = session.keys

    def claim_due_jobs(self, lease: str, now_ms: int, limit: int) -> list[str]:
        """Claim and return up to `limit` jobs whose check is due, and those of an unfinished check."""
        key = self._keys.deadline_checks
        due_jobs, claimed_jobs = self._session.read(
            ("ZRANGEBYSCORE", key, "-inf", str(now_ms), "LIMIT", 0, limit),
            ("ZRANGEBYSCORE", key, _CLAIMED_SCORE, _CLAIMED_SCORE),
        )
        if due_jobs:
            scores = [item for job in due_jobs for item in (_CLAIMED_SCORE, job)]
            LeaderState(self._session).write(lease, [("ZADD", key, "XX", *scores)])
        return [job.decode() for job in claimed_jobs + due_jobs]

    def load_jobs(self, check_keys: Sequence[str]) -> list[DeadlineJob]:
        """Load those of `check_keys` that exist and have a deadline. `check_keys` must not be empty."""
        keys = self._keys
        records, ended_triggers, cursors = self._session.read(
            *(("HMGET", key, *check_keys) for key in (keys.jobs, keys.ended_triggers, keys.deadline_cursors))
        )
        stored_jobs, ended_jobs = {}, []
        for key, record, ended, packed_cursors in zip(
            check_keys, records, ended_triggers, cursors, strict=True
        ):
            if record and (job := _parse_job(key, key, record, packed_cursors)):
                stored_jobs[key] = job
            elif ended and (job := self._load_ended_trigger(key, ended, packed_cursors)):
                ended_jobs.append(job)
        # Triggers are read first, so each time that they have passed is in flight or in the history.
        if stored_jobs:
            self._load_triggers(stored_jobs)
        if jobs := [*stored_jobs.values(), *ended_jobs]:
            self._load_histories(jobs)
        return jobs

    def _load_ended_trigger(
        self, check_key: str, stored: bytes, own_cursors: bytes | None
    ) -> DeadlineJob | None:
        key, trigger, _generation_id = check_key.split("\t")
        job_record, trigger_record, trigger_pauses, ended_ms = msgpack.unpackb(stored, raw=True)
        packed_cursors = own_cursors or self._session.read_page("HGET", self._keys.deadline_cursors, key)
        if job := _parse_job(check_key, key, job_record, packed_cursors):
            job.ended_ms, job.has_own_cursors = ended_ms, own_cursors is not None
            queue_pauses = self._session.read_page("HGET", self._keys.queue_pauses, job.queue)
            _add_trigger(job, trigger, trigger_record, trigger_pauses or None, queue_pauses)
        return job

    def _load_triggers(self, jobs: dict[str, DeadlineJob]) -> None:
        keys = self._keys
        for batch in batched(
            list(Catalog(self._session).list_triggers_of_jobs(list(jobs))), _TRIGGERS_PER_READ
        ):
            trigger_keys = [trigger for _, trigger in batch]
            replies = self._session.read(
                ("HMGET", keys.triggers, *trigger_keys),
                ("HMGET", keys.trigger_pauses, *trigger_keys),
                ("HMGET", keys.queue_pauses, *(jobs[job].queue for job, _ in batch)),
            )
            for (job, trigger), record, trigger_pauses, queue_pauses in zip(batch, *replies, strict=True):
                _add_trigger(jobs[job], trigger, record or b"", trigger_pauses, queue_pauses)

    def _load_histories(self, jobs: Sequence[DeadlineJob]) -> None:
        last_successes, *histories = self._session.read(
            ("HMGET", self._keys.last_successes, *(job.key for job in jobs)),
            *(("LRANGE", self._keys.history + job.key, 0, -1) for job in jobs),
        )
        for job, last_success, lines in zip(jobs, last_successes, histories, strict=True):
            job.history = _parse_history(lines, includes_all_generations=job.ended_ms is not None)
            job.last_compacted_success_ms = None if last_success is None else int(float(last_success))

    def build_updates(
        self, claimed_keys: Sequence[str], next_checks: Sequence[tuple[DeadlineJob, int]]
    ) -> list[Command]:
        """Build the commands that store each job's cursors and next check, and delete the other claims."""
        keys = self._keys
        commands: list[Command] = []
        if next_checks:
            scores = [item for job, time_ms in next_checks for item in (str(time_ms), job.check_key)]
            cursors = [item for job, _ in next_checks for item in (job.check_key, msgpack.packb(job.cursors))]
            commands += [
                ("ZADD", keys.deadline_checks, "XX", "LT", *scores),
                ("HSET", keys.deadline_cursors, *cursors),
            ]
        if obsolete_keys := set(claimed_keys) - {job.check_key for job, _ in next_checks}:
            commands += [
                ("HDEL", key, *obsolete_keys) for key in (keys.deadline_cursors, keys.ended_triggers)
            ]
            commands.append(("ZREMRANGEBYSCORE", keys.deadline_checks, _CLAIMED_SCORE, _CLAIMED_SCORE))
        return commands
