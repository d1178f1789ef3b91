"""Detects the conditions that cause alerts, and appends the alerts to their stream.

Each iteration ends in one fenced write of its cursors, state changes and alerts. A failover therefore
neither loses nor repeats a change.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta

from redquartz_common.errors import RedisUnavailableError
from redquartz_common.model.runs import Outcome, RunRecord
from redquartz_common.store.alerts import ActiveAlert, AlertEvent, AlertStore
from redquartz_common.store.catalog import Catalog
from redquartz_common.store.cluster import ClusterReader
from redquartz_common.store.deadlines import DeadlineStore
from redquartz_common.store.leader_state import Command, LeaderState
from redquartz_common.store.queues import QueueStore
from redquartz_common.store.retention import get_retention_status
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.schema.run_record import RunId
from redquartz_common.store.session import Session
from redquartz_common.timing import format_duration, from_ms, to_ms
from redquartz_common.timing.instants import HOUR, LAST_MS, MINUTE, SECOND
from redquartz_node.alerts.batching import Explainer, PendingChanges, StateChange
from redquartz_node.alerts.deadlines import check_deadline

log = logging.getLogger("redquartz.node")

NO_WORKER_DELAY_MS = 30 * SECOND
DATA_LOST_TEXT = (
    "Redis has lost its data (a flush, or a restart without persistence). Declared schedules are stored "
    "again; jobs stored through the API, data maps and queued runs are lost."
)
_POLL_INTERVAL_S = 1.0
_STATE_FIELD = "alert_monitor"
_DEAD_RUNS_PER_ITERATION = 100
_DEADLINE_JOBS_PER_ITERATION = 50
_QUEUE_CHECK_INTERVAL_MS = 5 * SECOND
# A monitor that has no stored state reports the failures of this period.
_INITIAL_BACKLOG_MS = HOUR
_MAX_INITIAL_DEADLINE_LAG_MS = 5 * MINUTE
_DROPPED_RUNS_ALERT_INTERVAL_MS = HOUR
# A job that has recovered this often within the window is flapping. Its next recovery waits for the window.
_MAX_RECOVERIES = 3
_FLAPPING_WINDOW_MS = 10 * MINUTE


@dataclass(slots=True)
class _MonitorState:
    """Stored by field name."""

    last_dead_run_id: str
    dropped_run_count: int
    dropped_runs_reported_ms: int = 0
    reported_epoch: str = ""


def _describe_failure(record: RunRecord) -> str:
    reason = record.reason or record.outcome.value
    return f"Job {record.job_key} failed on its last attempt ({record.attempt}): {reason}"


def _build_missed_change(job: str, trigger: str, scheduled_ms: int, deadline_ms: int) -> StateChange:
    text = (
        f"Job {job} missed its deadline: the run scheduled for "
        f"{from_ms(scheduled_ms):%Y-%m-%d %H:%M:%S} UTC did not succeed within "
        f"{format_duration(timedelta(milliseconds=deadline_ms))}."
    )
    return StateChange(text, job, str(RunId(trigger, scheduled_ms)), scheduled_ms)


class AlertMonitor:
    """`get_lost_epoch` returns the epoch that began with the last data loss seen by this node, or ""."""

    def __init__(
        self, session: Session, lease: str, explain: Explainer, get_lost_epoch: Callable[[], str] = str
    ) -> None:
        self._session = session
        self._lease = lease
        self._explain = explain
        self._get_lost_epoch = get_lost_epoch
        self._leader_state = LeaderState(session)
        self._alerts = AlertStore(session)
        self._deadlines = DeadlineStore(session)
        self._now_ms = session.get_time_ms()
        self._stored_state = self._leader_state.read_field(_STATE_FIELD)
        if self._stored_state is None:
            dropped_run_count = get_retention_status(self._session).dropped_dead_run_count
            self._state = _MonitorState(
                self._alerts.compute_past_entry_id(_INITIAL_BACKLOG_MS), dropped_run_count
            )
            self._pending = PendingChanges()
        else:
            self._state = _MonitorState(**self._stored_state["state"])
            self._pending = PendingChanges.from_stored(self._stored_state["pending"])
        self._commands: list[Command] = []
        self._max_initial_lag_ms = _MAX_INITIAL_DEADLINE_LAG_MS
        self._recovery_cursor = 0
        self._recovery_times_ms: defaultdict[str, deque[int]] = defaultdict(
            lambda: deque(maxlen=_MAX_RECOVERIES)
        )
        self._queues_checked_ms = 0
        self._unserved_since_ms: dict[str, int] = {}

    def run_once(self) -> float:
        self._now_ms = self._session.get_time_ms()
        has_more_work = False
        # Each check commits, so that the next one reads the active alerts that it wrote.
        for check in (
            self._release_ready_alerts,
            self._check_namespace,
            self._check_failures,
            self._check_deadlines,
        ):
            has_more_work |= bool(check())
            self._commit()
        # A recovery must not be released before the problem that it ends.
        if not self._pending.has_problems:
            has_more_work |= self._check_recoveries()
            self._commit()
        return 0.0 if has_more_work else _POLL_INTERVAL_S

    def flush_alerts(self) -> None:
        """Run every check, and store its alerts with no quiet period. This is for a manual clock."""
        self._max_initial_lag_ms = LAST_MS  # The clock may have jumped any distance since the last check.
        while True:
            while not self.run_once():
                pass
            if not self._pending.batches:
                return
            self._release_alerts()
            self._commit()

    def _commit(self) -> None:
        state = {"state": asdict(self._state), "pending": self._pending.to_stored()}
        if state != self._stored_state:
            self._commands.append(self._leader_state.build_field_write(_STATE_FIELD, state))
        commands, self._commands, self._stored_state = self._commands, [], state
        if commands:
            self._leader_state.write(self._lease, commands)

    def _add_change(self, event: AlertEvent, change: StateChange) -> None:
        self._pending.add_change(event, change, self._now_ms)

    def _explain_job(self, job: str, scheduled_ms: int | None) -> str:
        try:
            return self._explain(job, scheduled_ms)
        except RedisUnavailableError:
            raise
        except Exception:  # An alert without the explanation is better than none.
            log.exception("Cannot explain the state of job %s.", job, extra={"event": "leader_task_failed"})
            return ""

    def _release_ready_alerts(self) -> None:
        if self._pending.is_ready(self._now_ms):
            self._release_alerts()

    def _release_alerts(self) -> None:
        for alert in self._pending.release_alerts(self._explain_job):
            self._commands.append(self._alerts.build_append(alert))
            level = logging.INFO if alert.event is AlertEvent.JOB_RECOVERED else logging.WARNING
            summary, _, _ = alert.text.partition("\n")
            log.log(level, "Alert %s: %s", alert.event.value, summary, extra={"event": "alert"})

    def _activate_jobs(self, event: AlertEvent, changes: dict[str, StateChange]) -> None:
        """Put each job of `changes` in the state `event`, and report those that were not in it yet."""
        active_alerts = self._alerts.get_active_alerts(changes) if changes else {}
        for job, change in changes.items():
            alert = active_alerts.get(job) or ActiveAlert(job, [], self._now_ms, 0)
            if event not in alert.events:
                alert.events.append(event.value)
                self._add_change(event, change)
            if event is AlertEvent.DEADLINE_MISSED:
                alert = alert._replace(missed_ms=change.scheduled_ms or 0)
            self._commands.append(self._alerts.build_activation(alert))

    def _check_failures(self) -> bool:
        dead_runs = self._alerts.read_dead_runs_after(self._state.last_dead_run_id, _DEAD_RUNS_PER_ITERATION)
        changes: dict[str, StateChange] = {}
        for record in (dead_run.record for dead_run in dead_runs):
            job, self._state.last_dead_run_id = str(record.job_key), record.position
            if job not in changes:
                changes[job] = StateChange(
                    _describe_failure(record), job, record.run_id, to_ms(record.scheduled_time)
                )
        self._activate_jobs(AlertEvent.JOB_FAILED, changes)
        return len(dead_runs) == _DEAD_RUNS_PER_ITERATION

    def _check_deadlines(self) -> bool:
        job_keys = self._deadlines.claim_due_jobs(self._lease, self._now_ms, _DEADLINE_JOBS_PER_ITERATION)
        if not job_keys:
            return False
        jobs = self._deadlines.load_jobs(job_keys)
        rules = RuleCache(Catalog(self._session).get_calendar)
        next_checks, changes = [], {}
        for job in jobs:
            result = check_deadline(job, rules, self._now_ms, self._max_initial_lag_ms)
            if result.next_check_ms is not None:
                next_checks.append((job, result.next_check_ms))
            if result.missed_times:
                changes[job.key] = _build_missed_change(job.key, *result.missed_times[-1], job.deadline_ms)
        self._commands += self._deadlines.build_updates(job_keys, next_checks)
        self._activate_jobs(AlertEvent.DEADLINE_MISSED, changes)
        return len(job_keys) >= _DEADLINE_JOBS_PER_ITERATION

    def _is_flapping(self, job: str) -> bool:
        times_ms = self._recovery_times_ms.get(job, ())
        return len(times_ms) == _MAX_RECOVERIES and min(times_ms) > self._now_ms - _FLAPPING_WINDOW_MS

    def _check_recoveries(self) -> bool:
        self._recovery_cursor, active_alerts = self._alerts.scan_active_alerts(self._recovery_cursor)
        outcomes = (
            self._alerts.read_latest_outcomes([alert.job for alert in active_alerts]) if active_alerts else []
        )
        has_changes = False
        for alert, (job_exists, record) in zip(active_alerts, outcomes, strict=True):
            has_succeeded = record is not None and record.outcome is Outcome.SUCCEEDED
            if record and has_succeeded and to_ms(record.scheduled_time) >= alert.missed_ms:
                if self._is_flapping(alert.job):
                    continue
                self._recovery_times_ms[alert.job].append(self._now_ms)
                text = f"Job {alert.job} has recovered: run {record.run_id} succeeded."
                change = StateChange(text, alert.job, record.run_id, to_ms(record.scheduled_time))
                self._add_change(AlertEvent.JOB_RECOVERED, change)
            elif job_exists:
                continue
            self._commands.append(self._alerts.build_deactivation(alert.job))
            has_changes = True
        # While nothing recovers, one page per poll is enough to notice when something does.
        return has_changes and self._recovery_cursor != 0

    def _check_namespace(self) -> None:
        state = self._state
        if (epoch := self._get_lost_epoch()) and epoch != state.reported_epoch:
            state.reported_epoch = epoch
            self._add_change(AlertEvent.DATA_LOST, StateChange(DATA_LOST_TEXT))
        if abs(self._now_ms - self._queues_checked_ms) >= _QUEUE_CHECK_INTERVAL_MS:
            self._queues_checked_ms = self._now_ms
            self._check_dropped_runs()
            self._check_queues()
            min_time_ms = self._now_ms - _FLAPPING_WINDOW_MS
            for job in [
                job for job, times_ms in self._recovery_times_ms.items() if times_ms[-1] < min_time_ms
            ]:
                del self._recovery_times_ms[job]

    def _check_dropped_runs(self) -> None:
        state, total_count = self._state, get_retention_status(self._session).dropped_dead_run_count
        state.dropped_run_count = min(state.dropped_run_count, total_count)  # clear() resets the counter.
        is_due = abs(self._now_ms - state.dropped_runs_reported_ms) >= _DROPPED_RUNS_ALERT_INTERVAL_MS
        if is_due and total_count > state.dropped_run_count:
            text = (
                f"The retention limit has evicted {total_count - state.dropped_run_count:,} dead run(s), "
                "which can no longer be retried. Retry or delete the others, or give Redis more memory."
            )
            self._add_change(AlertEvent.DEAD_RUNS_DROPPED, StateChange(text))
            state.dropped_run_count, state.dropped_runs_reported_ms = total_count, self._now_ms

    def _count_unserved_runs(self) -> dict[str, int]:
        """Return the number of waiting runs of each unpaused queue that no worker reads."""
        queues = [
            queue for queue in QueueStore(self._session).list_queues() if queue.waiting and not queue.paused
        ]
        workers = ClusterReader(self._session).list_workers() if queues else []
        return {
            queue.name: queue.waiting
            for queue in queues
            if not any(worker.reads(queue.name) for worker in workers)
        }

    def _check_queues(self) -> None:
        waiting_counts = self._count_unserved_runs()
        self._unserved_since_ms = {
            name: self._unserved_since_ms.get(name, self._now_ms) for name in waiting_counts
        }
        reported_queues = self._alerts.list_queues_without_worker()
        for name, since_ms in self._unserved_since_ms.items():
            if name not in reported_queues and self._now_ms - since_ms >= NO_WORKER_DELAY_MS:
                self._commands.append(self._alerts.build_queue_update(name, has_worker=False))
                text = (
                    f"No worker reads the queue {name!r}, which has {waiting_counts[name]:,} waiting run(s)."
                )
                self._add_change(AlertEvent.NO_WORKER, StateChange(text, queue=name))
        if not self._pending.has_problems:
            for name in [name for name in reported_queues if name not in waiting_counts]:
                self._commands.append(self._alerts.build_queue_update(name, has_worker=True))
                text = f"The queue {name!r} has recovered: no run waits for a missing worker."
                self._add_change(AlertEvent.JOB_RECOVERED, StateChange(text, queue=name))
