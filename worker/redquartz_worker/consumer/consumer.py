"""The main loop of a consumer: fetch runs, dispatch them, and commit their outcomes."""

import logging
import math
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from redquartz_common.errors import FormatError, RedisUnavailableError
from redquartz_common.model.runs import Outcome
from redquartz_common.process_info import create_process_id
from redquartz_common.store.maintenance import Maintenance
from redquartz_common.store.migration import migrate_at_start
from redquartz_common.store.notifications import NotificationListener
from redquartz_common.store.schema.permits import encode_limit_rules
from redquartz_worker.attempt import SUCCESS
from redquartz_worker.channel import Channel
from redquartz_worker.child_runtime import ChildRuntime
from redquartz_worker.consumer.delegation import Delegator
from redquartz_worker.consumer.fetcher import Fetcher
from redquartz_worker.consumer.prefetch import (
    MAX_BATCH_SIZE,
    NO_FETCH,
    SHORT_RUN_THRESHOLD_S,
    FetchRequest,
    PrefetchController,
)
from redquartz_worker.consumer.reports import build_report
from redquartz_worker.execution.environment import SchedulerClient
from redquartz_worker.execution.outcomes import assign_handler
from redquartz_worker.execution.run import Run
from redquartz_worker.job_handlers import JobHandlerRegistry
from redquartz_worker.messages import (
    Draining,
    LeaseExpired,
    Message,
    Ready,
    Registering,
    RunAborted,
    RunEnded,
    RunFinished,
    RunLogs,
    RunStuck,
    Start,
)

log = logging.getLogger("redquartz.worker")

_IDLE_POLL_INTERVAL_S = 1.0
_BUSY_POLL_INTERVAL_S = 0.1
_MIN_TIMER_DELAY_S = 0.001
_MAX_PREFETCH_WAIT_S = 0.1
_MAX_BYTES_PER_COMMIT = 1 << 20
# Redis needs several times as long for a report that is not a plain success.
_MAX_GENERAL_REPORTS_PER_COMMIT = 100


class Consumer(ChildRuntime):
    """With `has_executor_processes`, runs that may have to be terminated execute in other processes."""

    def __init__(
        self,
        start: Start,
        channel: Channel,
        registry: JobHandlerRegistry,
        client: SchedulerClient,
        *,
        has_executor_processes: bool,
    ) -> None:
        super().__init__(create_process_id(), start, channel, registry, client)
        self._has_executor_processes = has_executor_processes
        self._fetcher = Fetcher(self._session, self.worker_id, start.supervisor_id, self._settings, registry)
        if start.defines_limits:
            self._fetcher.limit_rules = encode_limit_rules(registry.list_task_jobs())
        self._prefetch = PrefetchController(self._settings)
        self._delegator = Delegator(channel, self._session, self._runner, self._finish_run)
        self._maintenance = Maintenance(self._session)
        self._finished_runs: deque[Run] = deque()
        self._uncommitted_runs: list[Run] = []
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._may_have_backlog = True
        self._next_poll_at = self._requeue_pending_at = 0.0
        self._reported_drain_state: Draining | None = None
        self._notifications = NotificationListener(
            self._session, self._fetcher.selection.notification_keys, self._request_fetch
        )

    # These methods are called from other threads.

    def drain(self) -> None:
        self._environment.is_draining = True
        self._wakeups.put(None)

    def refresh_job_classes(self) -> None:
        self._fetcher.needs_registration = True
        self._request_fetch()

    def _request_fetch(self) -> None:
        self._may_have_backlog, self._next_poll_at = True, 0.0
        self._wakeups.put(None)

    def _finish_run(self, run: Run) -> None:
        if run.outcome is SUCCESS and run.final_map is None and not run.is_delegated:
            run.report = build_report(run)
        run.is_finished = True
        if run.is_tracked:
            self._channel.send(RunEnded(run.entry_ref))
        self._finished_runs.append(run)
        # While runs wait for a thread, the main loop polls, and so commits many runs in one request.
        if self._wakeups.empty() and (run.uses_async_slot or self._thread_executor.pending.empty()):
            self._wakeups.put(None)

    def _delegate_run(self, run: Run) -> None:
        # The waiting thread counts the run against `concurrency`, and keeps the start order.
        if self._environment.is_draining:
            self._finish_run(run)
        else:
            self._delegator.send_run(run).wait()

    def _handle_message(self, message: Message) -> None:
        if isinstance(message, RunFinished | RunAborted | RunStuck):
            self._delegator.handle_message(message)
        elif isinstance(message, RunLogs):
            for run_id, lines in message.lines_by_run_id:
                self._environment.log_buffer.add_lines(run_id, lines)
        else:
            super()._handle_message(message)

    def _interrupt_run(self, entry_ref: str, reason: str) -> None:
        run = self._find_run(entry_ref)
        if run is not None:
            run.is_tracked = True
            run.interrupt(reason)
        if run is None or run.is_finished:
            self._channel.send(RunEnded(entry_ref))

    # The main loop.

    def run(self) -> None:
        """Run until drained. Raises FormatError, or RedisRefusedError if the registration is rejected."""
        try:
            self._register_with_retry()
            self._channel.send(Ready())
            environment = self._environment
            while self._in_flight_runs or self._fetcher.needs_reconciliation or not environment.is_draining:
                try:
                    self._run_once()
                except FormatError:
                    raise
                except Exception as error:
                    sleep(self._error_backoff.record_error(error))
                    if environment.is_draining and not self._in_flight_runs:
                        break
        finally:
            self._notifications.close()
            self._close()

    def _register_with_retry(self) -> None:
        self._channel.send(Registering(self.worker_id))
        while not self._environment.is_draining:
            try:
                migrate_at_start(self._session, on_progress=lambda *_: self._record_iteration())
                self._fetcher.register_worker()
                return
            except RedisUnavailableError as error:
                self._record_iteration()
                sleep(self._error_backoff.record_error(error))

    def _record_iteration(self) -> None:
        self._last_iteration_at = monotonic()

    def _run_once(self) -> None:
        self._last_iteration_at = now = monotonic()
        self._collect_finished_runs(now)
        self._environment.flush_progress(now)
        if self._error_backoff.failing_since is None:
            self._environment.flush_logs()  # Before the commit, so that a finished run's log is complete.
        if self._environment.is_draining:
            request = NO_FETCH
            self._report_drain_state()
        else:
            stuck_runs = self._delegator.stuck_runs
            stuck_count = sum(not run.uses_async_slot for run in tuple(stuck_runs)) if stuck_runs else 0
            request = self._prefetch.compute_fetch_request(self._registry.has_async_jobs, stuck_count)
        accepts_any_run = request.run_count > 0 and not request.async_only
        if (
            self._uncommitted_runs
            or (accepts_any_run and self._may_have_backlog)
            or self._fetcher.needs_reconciliation
            or now >= self._next_poll_at
        ):
            self._commit_and_fetch(request, now)
        else:
            self._wait_for_wakeup(accepts_any_run, now)

    def _wait_for_wakeup(self, accepts_any_run: bool, now: float) -> None:
        if accepts_any_run:
            self._notifications.start_listening()
        else:
            self._notifications.stop_listening()
        timeout_s = self._next_poll_at - now
        if self._in_flight_runs:
            has_pending_runs = not self._thread_executor.pending.empty()
            timeout_s = min(timeout_s, SHORT_RUN_THRESHOLD_S if has_pending_runs else _BUSY_POLL_INTERVAL_S)
        with suppress(Empty):
            self._wakeups.get(timeout=max(timeout_s, 0))

    def _requeue_pending_runs(self) -> None:
        for run in self._thread_executor.remove_pending_runs():
            self._finish_run(run)

    def _collect_finished_runs(self, now: float) -> None:
        is_draining, prefetch = self._environment.is_draining, self._prefetch
        if (now > self._requeue_pending_at or is_draining) and not self._thread_executor.pending.empty():
            self._requeue_pending_runs()
        short_run_count = 0
        for _ in range(len(self._finished_runs)):
            run = self._finished_runs.popleft()
            self._uncommitted_runs.append(run)
            if run.uses_async_slot:
                prefetch.async_run_count -= 1
            else:
                prefetch.thread_run_count -= 1
                short_run_count += run.duration_s is not None and run.duration_s < SHORT_RUN_THRESHOLD_S
        prefetch.record_short_runs(short_run_count, now)
        prefetch.check_memory()
        if not is_draining and prefetch.should_recycle() and all(map(self._is_started, self._in_flight_runs)):
            log.info(
                "Worker %s has reached its run or memory limit, and is replaced.",
                self.worker_id,
                extra={"event": "worker_recycled"},
            )
            self.drain()

    def _is_started(self, run: Run) -> bool:
        return run.is_finished or run.started_at > 0 or self._delegator.has_sent(run)

    def _select_commit_batch(self) -> list[Run]:
        batch, byte_count, general_count = self._uncommitted_runs[:MAX_BATCH_SIZE], 0, 0
        for run_count, run in enumerate(batch, 1):
            if run.outcome is not SUCCESS or run.final_map or run.fetched.all_fields:
                byte_count += len(run.final_map or b"") + len(run.outcome.packed_result)
                general_count += (
                    run.outcome.outcome is not Outcome.SUCCEEDED or run.fetched.all_fields is not None
                )
                if byte_count > _MAX_BYTES_PER_COMMIT or general_count == _MAX_GENERAL_REPORTS_PER_COMMIT:
                    return batch[:run_count]
        return batch

    def _commit_and_fetch(self, request: FetchRequest, now: float) -> None:
        batch = self._select_commit_batch()
        self._may_have_backlog = False
        idle_interval_s = min(_IDLE_POLL_INTERVAL_S, self._settings.lease_s / 3)
        self._next_poll_at = now + (_BUSY_POLL_INTERVAL_S if request.async_only else idle_interval_s)
        result = self._fetcher.commit_and_fetch(
            batch, self._in_flight_runs, request.run_count, async_only=request.async_only
        )
        if self._error_backoff.failing_since is not None:
            self._error_backoff.reset()
            self._environment.flush_logs()
        if result is None:
            self._channel.send(LeaseExpired())
            self._handle_lease_expiry()
            self._requeue_pending_runs()
            return
        if result.has_more:
            self._may_have_backlog = True
        if result.runs:
            self._dispatch_runs(result.runs)
            if request.async_only and result.runs[-1].uses_async_slot:
                self._next_poll_at = 0.0
        del self._uncommitted_runs[: len(batch)]
        if result.conflicting_runs:
            self._uncommitted_runs += result.conflicting_runs
            batch = [run for run in batch if run not in result.conflicting_runs]
        self._in_flight_runs.difference_update(batch)
        if self._run_counter is not None:
            self._run_counter.count_runs(batch)
        if result.next_timer_ms is not None:
            timer_at = (result.next_timer_ms - self._session.to_redis_ms(0)) / 1000
            self._next_poll_at = min(self._next_poll_at, max(timer_at, now + _MIN_TIMER_DELAY_S))
        if result.needs_maintenance:
            self._maintenance.run_requested()

    def _dispatch_runs(self, runs: list[Run]) -> None:
        self._in_flight_runs.update(runs)
        local_async_runs, async_count = [], 0
        submit_to_thread = self._thread_executor.pending.put
        for run in runs:
            if not assign_handler(run, self._registry, self._environment.workflows):
                self._finish_run(run)
                continue
            handler = run.handler
            if (handler.needs_executor_process or run.is_crash_isolated) and self._has_executor_processes:
                run.is_delegated = True
                # Exclusive processes take thread slots, which bounds their number.
                if handler.is_async and not self._delegator.needs_exclusive_process(run):
                    run.uses_async_slot, async_count = True, async_count + 1
                    self._delegator.send_run(run)
                    continue
            elif handler.is_async:
                run.uses_async_slot, async_count = True, async_count + 1
                local_async_runs.append(run)
                continue
            submit_to_thread(run)
        prefetch = self._prefetch
        prefetch.fetched_count += len(runs)
        prefetch.thread_run_count += len(runs) - async_count
        if len(runs) > async_count:
            self._requeue_pending_at = monotonic() + _MAX_PREFETCH_WAIT_S
        if async_count:
            prefetch.async_run_count += async_count
            prefetch.record_short_runs(async_count, monotonic())
        if local_async_runs:
            self._async_executor.start_runs(local_async_runs)

    def _report_drain_state(self) -> None:
        """Tell the supervisor how much capacity is in use, and how many runs a kill would abort."""
        if not self._fetcher.is_stopping:
            self._fetcher.is_stopping = self._fetcher.needs_registration = True
            self._next_poll_at = 0.0
        healthy_runs = [
            run
            for run in self._in_flight_runs
            if run.stop_reason is None or run.is_finished or run.is_delegated
        ]
        active_runs = [
            run for run in healthy_runs if not (run.is_finished or run in self._delegator.stuck_runs)
        ]
        async_count, settings = sum(run.uses_async_slot for run in active_runs), self._settings
        async_share = math.ceil(async_count * settings.concurrency / settings.async_concurrency)
        state = Draining(max(len(active_runs) - async_count, async_share), len(healthy_runs))
        if state != self._reported_drain_state:
            self._reported_drain_state = state
            self._channel.send(state)
