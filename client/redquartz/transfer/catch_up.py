"""Updates an exported job with what happened to it after the export, when it returns to the same namespace.

The job has been deleted since, but its history is still stored. No time in that history may run again.
"""

from collections.abc import Iterable, Sequence

from redquartz_common.model.runs import Origin, RunRecord
from redquartz_common.store.backup import JobHistory, JobImport, RunImport
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.schema.history_entry import HistoryLine
from redquartz_common.store.schema.trigger_record import TriggerRecord, TriggerStatus
from redquartz_common.timing import Timeline, from_ms, to_ms


def _get_scheduled_ms(line: bytes) -> int:
    return int(HistoryLine.parse(line).scheduled)


def _merge_history(exported: JobHistory, stored: JobHistory) -> JobHistory:
    """Return the stored history, preceded by the exported lines that are older than all of it."""
    stored_lines = list(filter(None, stored.lines))
    oldest_ms = min(map(_get_scheduled_ms, stored_lines))
    older_lines = [line for line in exported.lines if line and _get_scheduled_ms(line) < oldest_ms]
    success_times = [history.last_success for history in (exported, stored) if history.last_success]
    return JobHistory(
        [*older_lines, *stored.lines], stored_lines[-1], max(success_times, key=int, default=b"")
    )


def _has_finished(item: RunImport, records: Sequence[RunRecord]) -> bool:
    run = item.run
    if run.run_id_suffix:  # A backfill has the same time as the first run.
        return any(record.run_id == run.run_id for record in records)
    scheduled_time = from_ms(run.scheduled_ms)
    return any(record.trigger_key == run.trigger and record.covers(scheduled_time) for record in records)


def _find_last_recorded_time(
    trigger: TriggerRecord, timeline: Timeline, records: Iterable[RunRecord]
) -> int | None:
    """Return the trigger's latest time, from its next one on, that one of `records` covers."""
    times_ms = (
        timeline.find_latest_allowed_time(
            max(to_ms(record.scheduled_time), trigger.next_ms),
            to_ms(record.until or record.scheduled_time),
            trigger.anchor_ms,
        )
        for record in records
    )
    return max((time_ms for time_ms in times_ms if time_ms is not None), default=None)


def catch_up_job(job: JobImport, stored_history: JobHistory, rules: RuleCache) -> None:
    """Merge `stored_history` into `job`, drop its finished runs, and advance its triggers past them."""
    records = [HistoryLine.parse(line).to_record(job.key) for line in stored_history.lines if line]
    records = [record for record in records if not record.retrying and record.reason != "deleted"]
    job.history = _merge_history(job.history, stored_history)
    job.may_be_unreferenced = bool(job.runs)
    job.runs = [run for run in job.runs if not _has_finished(run, records)]

    trigger_keys = {trigger.key for trigger in job.triggers}
    fired_records = [record for record in records if record.origin in (Origin.TRIGGER, Origin.BACKFILL)]
    for trigger in job.triggers:
        record, key = trigger.record, trigger.key
        # The trigger may have been renamed, so the records of keys that are not in the export count too.
        own_records = (
            item
            for item in fired_records
            if item.trigger_key == key or str(item.trigger_key) not in trigger_keys
        )
        _advance_trigger(key, record, rules, own_records)


def _advance_trigger(key: str, record: TriggerRecord, rules: RuleCache, history: Iterable[RunRecord]) -> None:
    """Move `record` past the last scheduled time that `history` has."""
    if record.status == TriggerStatus.COMPLETE:
        return
    rule = rules.get_rule(record, key.encode())
    if (last_ms := _find_last_recorded_time(record, rule.timeline, history)) is not None:
        record.status, record.previous_ms = TriggerStatus.NORMAL, b"%d" % last_ms
        next_ms = rule.timeline.find_next_allowed_time(last_ms, record.anchor_ms)
        rule.set_next_time(record, key.encode(), last_ms, next_ms)
