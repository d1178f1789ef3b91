"""The thread pool and the event loop on which a child executes runs."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from redquartz_worker.attempt import REQUEUE
from redquartz_worker.execution import outcomes
from redquartz_worker.execution.run import Run
from redquartz_worker.execution.runner import Runner

log = logging.getLogger("redquartz.worker")

RunCallback = Callable[[Run], None]


def _handle_hook_error(run: Run, error: BaseException) -> None:
    """Handle an error from outside the attempt, such as from a span processor, keeping a known outcome."""
    with suppress(BaseException):
        if run.outcome is REQUEUE:
            run.outcome = outcomes.build_final_failure(run, error)
            outcomes.log_outcome(run)
        else:
            log.error("A hook raised after the run %s had ended.", run.run_id, exc_info=error)


class ThreadExecutor:
    """Executes the runs in `pending` in order. A delegated run is only passed to `delegate`."""

    def __init__(self, thread_count: int, runner: Runner, finish: RunCallback, delegate: RunCallback) -> None:
        self.pending: SimpleQueue[Run | None] = SimpleQueue()
        self.threads = [
            threading.Thread(
                target=self._execute_runs,
                args=(runner.execute_run, finish, delegate),
                name=f"redquartz-job-{number}",
                daemon=True,
            )
            for number in range(1, thread_count + 1)
        ]
        for thread in self.threads:
            thread.start()

    def _execute_runs(self, execute: RunCallback, finish: RunCallback, delegate: RunCallback) -> None:
        for run in iter(self.pending.get, None):
            if run.is_delegated:
                delegate(run)
                continue
            try:
                execute(run)
            except BaseException as error:
                _handle_hook_error(run, error)
            finish(run)

    def remove_pending_runs(self) -> list[Run]:
        """Remove and return the runs that no thread has started."""
        runs = []
        with suppress(Empty):
            while run := self.pending.get_nowait():
                runs.append(run)
        return runs

    def close(self) -> None:
        for _ in self.threads:
            self.pending.put(None)


class AsyncExecutor:
    """Executes async runs on one event loop, whose thread starts with the first run."""

    def __init__(self, runner: Runner, finish: RunCallback) -> None:
        self._runner = runner
        self._finish = finish
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self.threads: list[threading.Thread] = []

    def start_runs(self, runs: list[Run]) -> None:
        if self._loop is None:
            self._loop = self._runner.async_resources.create_event_loop()
            thread = threading.Thread(
                target=self._run_loop, args=(self._loop,), name="redquartz-event-loop", daemon=True
            )
            thread.start()
            self.threads.append(thread)
        self._loop.call_soon_threadsafe(self._create_tasks, self._loop, runs)

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.set_event_loop(loop)
        while self._loop is loop:
            # A job may stop the loop, or raise SystemExit in a task of its own. The other runs continue.
            with suppress(BaseException):
                loop.run_forever()
        loop.close()

    def _create_tasks(self, loop: asyncio.AbstractEventLoop, runs: list[Run]) -> None:
        for run in runs:
            self._tasks.add(loop.create_task(self._execute_run(run)))

    async def _execute_run(self, run: Run) -> None:
        try:
            await self._runner.execute_async_run(run)
        except BaseException as error:
            _handle_hook_error(run, error)
        self._tasks.discard(asyncio.current_task())
        self._finish(run)

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            with suppress(RuntimeError):  # The thread may have closed the loop already.
                loop.call_soon_threadsafe(loop.stop)
