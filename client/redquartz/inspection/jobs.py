"""Reads jobs, with the one definition of a job's state and next run time."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from enum import StrEnum

from redquartz.inspection.run_summary import RunSummary
from redquartz.inspection.triggers import TriggerReader, TriggerSummary
from redquartz_common import serialization
from redquartz_common.data_map import JobDataMap
from redquartz_common.errors import CorruptRecordError
from redquartz_common.iterables import batched
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.runs import TriggerState
from redquartz_common.store.facade import Store
from redquartz_common.store.schema.data_map import strip_version_prefix
from redquartz_common.store.schema.job_record import JobRecord, StoredJobDetail, get_job_template
from redquartz_common.store.search import SearchQueries

_BATCH_SIZE = 500


class JobState(StrEnum):
    NORMAL = "normal"
    PAUSED = "paused"
    """The job is paused, or every trigger that has a remaining time is."""
    BLOCKED = "blocked"
    """A run holds the job's overlap lock."""
    ERROR = "error"
    """The job cannot be decoded, or one of its triggers is in state ERROR."""
    IDLE = "idle"
    """No trigger has a remaining time, so the job runs only on demand."""


# In order of precedence.
_JOB_STATE_BY_TRIGGER_STATE = {
    TriggerState.ERROR: JobState.ERROR,
    TriggerState.BLOCKED: JobState.BLOCKED,
    TriggerState.NORMAL: JobState.NORMAL,
    TriggerState.PAUSED: JobState.PAUSED,
}


def compute_job_state(
    is_paused: bool, is_corrupt: bool, trigger_states: Collection[TriggerState]
) -> JobState:
    if is_paused:
        return JobState.PAUSED
    if is_corrupt:
        return JobState.ERROR
    for trigger_state, job_state in _JOB_STATE_BY_TRIGGER_STATE.items():
        if trigger_state in trigger_states:
            return job_state
    return JobState.IDLE


@dataclass(frozen=True, slots=True)
class JobSummary:
    key: str
    state: JobState
    is_paused: bool
    """Whether the job itself is paused, as opposed to its triggers."""
    options: JobDetail | None
    """Shared by jobs with equal options, so ignore its key and data map. None if the record is corrupt."""
    triggers: Sequence[TriggerSummary]
    """Every trigger of the job."""
    last_run: RunSummary | None

    @property
    def is_task(self) -> bool:
        return isinstance(self.options, StoredJobDetail) and self.options.is_task

    @property
    def next_fire_time(self) -> datetime | None:
        """The earliest scheduled time of any active trigger, without jitter."""
        fire_times = (trigger.next_fire_time for trigger in self.triggers if trigger.is_active)
        return min(filter(None, fire_times), default=None)

    @property
    def next_run_time(self) -> datetime | None:
        """The time at which the next run is enqueued, with jitter."""
        return min(filter(None, (trigger.next_run_time for trigger in self.triggers)), default=None)

    @property
    def timezone(self) -> tzinfo:
        """The time zone that the job's triggers share, or UTC if they differ."""
        definitions = (trigger.schedule.definition for trigger in self.triggers if trigger.schedule)
        # A fixed interval has no wall times, so its default zone is ignored.
        zones = {rule.tz for rule in definitions if rule.tz is not UTC or rule.kind != "simple"}
        return zones.pop() if len(zones) == 1 else UTC


@dataclass(frozen=True, slots=True)
class DataMaps:
    """The data maps of a job and of some of its triggers. A corrupt map is None."""

    job: JobDataMap | None
    triggers: dict[str, JobDataMap | None]


def _decode_options(record: JobRecord) -> JobDetail | None:
    try:
        return get_job_template(record.options)
    except CorruptRecordError:
        return None


def _decode_data_map(packed_map: bytes | None) -> JobDataMap | None:
    try:
        return serialization.decode_map(packed_map)
    except CorruptRecordError:
        return None


class JobReader:
    def __init__(self, store: Store) -> None:
        self._store = store

    def get_summaries(self, keys: Sequence[str]) -> list[JobSummary]:
        """Return the stored jobs among `keys`, in that order. Data maps are not read."""
        return [summary for batch in batched(keys, _BATCH_SIZE) for summary in self._read_batch(batch)]

    def find_summary(self, key: str) -> JobSummary | None:
        return next(iter(self.get_summaries([key])), None)

    def get_data_maps(self, key: str, trigger_keys: Sequence[str] = ()) -> DataMaps:
        (stored_job,) = self._store.catalog.load_jobs([(key, False, list(trigger_keys))])
        return DataMaps(
            job=_decode_data_map(strip_version_prefix(stored_job.map)),
            triggers={name: _decode_data_map(trigger.map) for name, trigger in stored_job.triggers.items()},
        )

    def _read_batch(self, keys: Sequence[str]) -> list[JobSummary]:
        records = SearchQueries(self._store.session).read_job_records(keys)
        job_keys = list(records)
        triggers_by_job = self._read_triggers(job_keys)
        summaries = []
        for key, last_record in zip(job_keys, self._store.history.get_latest_records(job_keys), strict=True):
            is_paused, options = records[key].is_paused, _decode_options(records[key])
            triggers = triggers_by_job[key]
            state = compute_job_state(is_paused, options is None, {trigger.state for trigger in triggers})
            last_run = RunSummary.from_record(last_record) if last_record else None
            summaries.append(JobSummary(key, state, is_paused, options, triggers, last_run))
        return summaries

    def _read_triggers(self, job_keys: Sequence[str]) -> defaultdict[str, list[TriggerSummary]]:
        # A corrupt trigger record does not name its job, so the index decides which job has it.
        owners = {trigger: job for job, trigger in self._store.catalog.list_triggers_of_jobs(job_keys)}
        triggers_by_job = defaultdict(list)
        for trigger in TriggerReader(self._store).get_summaries(list(owners)):
            triggers_by_job[owners[trigger.key]].append(trigger)
        return triggers_by_job
