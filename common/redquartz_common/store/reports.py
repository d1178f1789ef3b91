"""What a worker fetches, and what it reports about each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, NamedTuple

from redquartz_common.iterables import convert_pairs_to_dict
from redquartz_common.model.runs import Origin, Outcome
from redquartz_common.store import fast_paths
from redquartz_common.store.schema.data_map import strip_version_prefix
from redquartz_common.store.schema.job_record import get_job_options
from redquartz_common.store.schema.keys import get_queue_name
from redquartz_common.store.schema.run_record import (
    NO_VALUE,
    STEP_HEADER,
    STORE_FIELDS,
    TASK_HEADER,
    StoredRun,
    get_counted_generation_id,
)

_MANUAL, _TRIGGER = Origin.MANUAL.encode(), Origin.TRIGGER.encode()


class FetchedRun(NamedTuple):
    """One delivery of a run. The fields stay undecoded, because most jobs read few of them."""

    stream_key: bytes
    entry_id: bytes
    job: bytes
    trigger: bytes
    scheduled: bytes
    header: bytes
    all_fields: list[bytes] | None
    """The entry's fields. None if its only optional fields are STORE_FIELDS and its limits are resolved:
    then the run is a first attempt, is not recovering, and has no run id suffix, parent or trace headers."""
    data: bytes | None
    """The packed data map of the run or of its trigger."""
    job_record: bytes
    """For a run with its own options, a record with those options."""
    stored_map: bytes | None
    """The job's data map with its version prefix, or the snapshot that replaces it."""
    trigger_record: bytes | None
    """None unless the run belongs to a stored trigger."""
    permits: bytes | None
    """The permits that the run holds."""

    @property
    def entry_ref(self) -> str:
        return (self.entry_id + b" " + self.stream_key).decode()

    @property
    def queue(self) -> str:
        return get_queue_name(self.stream_key)

    @property
    def due_ms(self) -> int:
        """The scheduled time plus any jitter."""
        _origin, _generation_id, due, _rest = self.header.split(b" ", 3)
        return int(self.scheduled if due == NO_VALUE else due)

    def parse(self) -> StoredRun:
        if self.all_fields is not None:
            return StoredRun.from_fields(convert_pairs_to_dict(self.all_fields))
        return StoredRun.from_fields(
            {b"job": self.job, b"trigger": self.trigger, b"scheduled": self.scheduled, b"run": self.header}
        )


class DataMapUpdate(NamedTuple):
    """A compare-and-set write of a job's data map."""

    job_generation_id: bytes
    expected_version: bytes
    new_map: bytes
    """With its version prefix."""


class RunSnapshot(NamedTuple):
    """What a run ran with. A dead run keeps it, and follow-up runs get the data."""

    options: bytes
    job_data: bytes
    data: bytes

    @classmethod
    def from_run(cls, run: FetchedRun) -> "RunSnapshot":
        return cls(get_job_options(run.job_record), strip_version_prefix(run.stored_map), run.data or b"")


class ReportAction(StrEnum):
    FINALIZE = "finalize"
    """Record `outcome`. A failure, and an interruption that is not a StopReason, makes the run dead."""
    RETRY = "retry"
    """Record `outcome`, and start the next attempt after `delay_ms`."""
    POSTPONE = "postpone"
    """Run the same attempt again after `delay_ms`, and pause `paused_limit` for as long."""
    REQUEUE = "requeue"
    """The run has not started."""
    RECOVER = "recover"
    """The run has started and was cut short. With `crash_reason`, that counts as a crash."""
    ROUTE = "route"
    """The run has not started, because `limits` and `fairness` had to be resolved from its data."""
    START_WORKFLOW = "start_workflow"
    """The run has returned the staged workflow `workflow`, and stays open until that ends."""


@dataclass(slots=True, kw_only=True)
class OutcomeReport:
    entry_id: bytes
    stream_key: bytes
    action: ReportAction = ReportAction.FINALIZE
    outcome: Outcome | None = None
    timing: bytes | None = None
    """From `encode_timing`, if the run started."""
    reason: str | None = None
    """One line without control characters."""
    traceback: str | None = None
    result: bytes | None = None
    map_update: DataMapUpdate | None = None
    snapshot: RunSnapshot | None = None
    """Without it, a dead run and follow-up runs get the options and data that are stored at the commit."""
    follow_up_jobs: Sequence[str] | None = None
    unschedules_trigger: bool = False
    unschedules_all_triggers: bool = False
    delay_ms: int | None = None
    paused_limit: str | None = None
    limits: str | None = None
    fairness: str | None = None
    limit_rules: Mapping[str, str] | None = None
    crash_reason: str | None = None
    workflow: str | None = None

    def to_wire(self) -> dict[str, Any]:
        return {name: value for name in _REPORT_FIELDS if (value := getattr(self, name)) is not None}

    @classmethod
    def from_wire(cls, values: Mapping[str, Any]) -> "OutcomeReport":
        """Rebuild a report from the result of `to_wire`, after msgpack has carried it between processes."""
        return cls(
            **{name: _WIRE_DECODERS.get(name, lambda same: same)(value) for name, value in values.items()}
        )


_REPORT_FIELDS = tuple(field.name for field in fields(OutcomeReport))
_WIRE_DECODERS: dict[str, Any] = {
    "action": ReportAction,
    "outcome": Outcome,
    "map_update": DataMapUpdate._make,
    "snapshot": RunSnapshot._make,
}


class SuccessReport(NamedTuple):
    """A success that can be committed without reading the run's entry."""

    entry_id: bytes
    stream_key: bytes
    job: bytes
    trigger: bytes
    scheduled: bytes
    timing: bytes
    counted_generation_id: bytes | bool
    has_handle: bool
    result: bytes | bool
    permits: bytes | bool
    map_update: DataMapUpdate | bool


Report = SuccessReport | OutcomeReport
_new_tuple = tuple.__new__
_FAST_PATH_FIELDS = frozenset(
    map(str.encode, ("job", "trigger", "scheduled", "run", "headers", *STORE_FIELDS))
)


def build_success_report(
    run: FetchedRun, timing: bytes, result: bytes | None = None, map_update: DataMapUpdate | None = None
) -> Report:
    """Report the success of a run that has no follow-up jobs and has written no start marker or progress."""
    stream_key, entry_id, job, trigger, scheduled, header, all_fields, _, _, _, _, permits = run
    has_handle = header in (TASK_HEADER, STEP_HEADER) or header.startswith(_MANUAL)
    is_fast_path = (
        (has_handle or header.startswith(_TRIGGER))
        and (all_fields is None or _FAST_PATH_FIELDS.issuperset(all_fields[::2]))
        and fast_paths.is_enabled
    )
    if not is_fast_path:
        return OutcomeReport(
            entry_id=entry_id,
            stream_key=stream_key,
            outcome=Outcome.SUCCEEDED,
            timing=timing,
            result=result,
            map_update=map_update,
        )
    # Lua's arrays cannot hold nil, so False stands for a missing value.
    generation_id = get_counted_generation_id(header) or False
    values = (entry_id, stream_key, job, trigger, scheduled, timing, generation_id,
              has_handle, result or False, permits or False, map_update or False)  # fmt: skip
    return _new_tuple(SuccessReport, values)
