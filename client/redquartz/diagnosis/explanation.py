"""Implements `why`, and explains the current state of a job."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice

from redquartz.client import Client
from redquartz.diagnosis import blockers
from redquartz.diagnosis.advice import format_command
from redquartz.diagnosis.models import Answer, Explanation
from redquartz.diagnosis.outcomes import explain_outcome
from redquartz.diagnosis.scheduled_time import explain_time
from redquartz.diagnosis.snapshot import JobSnapshot
from redquartz.inspection import Inspector, RunSummary, TriggerSummary
from redquartz_common.errors import InvalidValueError
from redquartz_common.model.job_detail import JobRef, to_job_key
from redquartz_common.model.runs import Outcome
from redquartz_common.redaction import mask_text
from redquartz_common.timing import to_ms
from redquartz_common.timing.instants import FIRST_MS, FIRST_YEAR, LAST_MS, LAST_YEAR

_MAX_ANSWERS = 20
_OVERDUE_AFTER_MS = 1000


def why(scheduler: Client, job: JobRef, at: datetime | None = None) -> Explanation:
    """Explain what blocks `job` now and how its last run ended, or the outcome of the scheduled time `at`.

    An `at` on a whole minute or second selects the first scheduled time within that minute or second.
    Raises NotFoundError for a job that is not stored and has no history.
    """
    at_ms = None if at is None else to_ms(at, "at")
    if at_ms is not None and not FIRST_MS <= at_ms <= LAST_MS:
        raise InvalidValueError(f"at must be in the years {FIRST_YEAR} to {LAST_YEAR}.")
    snapshot = JobSnapshot(Inspector(scheduler), str(to_job_key(job)))
    answers = list(
        dict.fromkeys(_explain_current_state(snapshot) if at_ms is None else explain_time(snapshot, at_ms))
    )
    if len(answers) > _MAX_ANSWERS:
        text = f"{len(answers) - _MAX_ANSWERS:,} further answers are omitted."
        advice = f"See {format_command('trigger', 'list', '--job', snapshot.key)}."
        answers[_MAX_ANSWERS:] = [Answer("truncated", text, advice)]
    masked_answers = [replace(answer, text=mask_text(answer.text)) for answer in answers]
    return Explanation(snapshot.key, snapshot.now, at, masked_answers)


def _explain_current_state(snapshot: JobSnapshot) -> Iterator[Answer]:
    yield from blockers.explain_job_state(snapshot)
    yield from blockers.explain_trigger_errors(snapshot)
    for trigger in snapshot.triggers.values():
        yield from blockers.explain_trigger_blockers(snapshot, trigger)
    yield from blockers.explain_open_runs(snapshot, snapshot.open_runs)
    if snapshot.options is not None:
        yield from blockers.explain_queue_blockers(snapshot, snapshot.options.queue)
    yield from blockers.explain_unscanned_runs(snapshot)
    yield from blockers.explain_search_bound(snapshot)

    pending_triggers = []
    for key, schedule in snapshot.schedules.items():
        if not snapshot.triggers[key].is_active:
            continue
        if schedule.excluded_since_ms is not None:
            yield blockers.explain_exclusion(snapshot, schedule, schedule.excluded_since_ms)
        if schedule.due_ms < to_ms(snapshot.now) - _OVERDUE_AFTER_MS:
            yield blockers.explain_overdue_trigger(snapshot, schedule)
        else:
            pending_triggers.append(snapshot.triggers[key])
    yield from (explain_outcome(snapshot, run) for run in _select_latest_outcomes(snapshot.history))
    yield from _explain_next_run(snapshot, pending_triggers)


def _select_latest_outcomes(history: list[RunSummary]) -> list[RunSummary]:
    """Select the latest outcome, and the one before it if that is needed to understand the situation."""
    # A catch-up run must not hide the times that were skipped just before it.
    outcomes = history[:1] + [run for run in history[1:2] if run.state is Outcome.SKIPPED]
    # Overlap skips must not hide how the last started run ended.
    if outcomes and outcomes[0].reason == "overlap":
        outcomes += islice((run for run in history if run.state is not Outcome.SKIPPED), 1)
    return outcomes


def _explain_next_run(snapshot: JobSnapshot, triggers: Iterable[TriggerSummary]) -> Iterator[Answer]:
    run_times = {}
    for trigger in triggers:
        if trigger.next_run_time is None:
            text = f"The trigger {trigger.key} will not fire: its calendar excludes every future time."
            yield Answer(
                "calendar", text, f"See {format_command('trigger', 'show', trigger.key)}.", trigger.key
            )
        else:
            run_times[trigger.key] = trigger.next_run_time
    if run_times:
        key = min(run_times, key=run_times.__getitem__)
        text = f"The next run is due at {snapshot.format_time_with_offset(run_times[key], key)}."
        yield Answer("not_due", text, trigger=key)
