"""The result of one attempt of a run, which messages carry between processes."""

from typing import NamedTuple

from redquartz_common.model.runs import Outcome
from redquartz_common.store.reports import ReportAction


class AttemptOutcome(NamedTuple):
    """How an attempt ended. OutcomeReport documents the fields."""

    action: ReportAction = ReportAction.FINALIZE
    outcome: Outcome | None = None
    reason: str = ""
    traceback: str = ""
    packed_result: bytes = b""
    delay_ms: int | None = None
    paused_limit: str | None = None
    crash_reason: str | None = None
    unschedules_trigger: bool = False
    unschedules_all_triggers: bool = False
    workflow_id: str | None = None


SUCCESS = AttemptOutcome(outcome=Outcome.SUCCEEDED)
REQUEUE = AttemptOutcome(ReportAction.REQUEUE)


class AttemptResult(NamedTuple):
    """The attributes of a Run that an executor process returns to the consumer."""

    outcome: AttemptOutcome
    fire_time_ms: float
    duration_s: float | None
    has_start_marker: bool
    checkpoint_map: bytes | None
    final_map: bytes | None
