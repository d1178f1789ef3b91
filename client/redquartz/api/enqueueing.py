"""Sends task calls: one at a time, in bulk, or batched across concurrent coroutines."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from redquartz.async_calls import AsyncRunHandle, get_executor
from redquartz.client import Client, Service
from redquartz.run_handle import RunHandle
from redquartz_common import tracing
from redquartz_common.errors import InvalidValueError
from redquartz_common.model.task_call import TaskCall
from redquartz_common.store.calls import build_call_request
from redquartz_common.store.runs import CallRequest
from redquartz_common.store.schema.run_record import encode_headers

_Result = TypeVar("_Result")

# This many calls fit in one script, so an error applies to all calls of a batch or to none.
_MAX_ASYNC_BATCH_SIZE = 80


def check_call(call: object) -> None:
    """Raise InvalidValueError unless `call` is a TaskCall that can be sent on its own."""
    if not isinstance(call, TaskCall):
        raise InvalidValueError(f"Expected a TaskCall, such as send_invoice.bind(7), not {call!r:.80}.")
    if call.placeholders:
        raise InvalidValueError(
            f"The call of {call.name} uses a step's result, so it can only be added to that step's workflow."
        )


def _trace_call(call: TaskCall[Any]) -> AbstractContextManager[object]:
    return tracing.trace_send(call.name, lambda: call.template.run_job.queue)


def _get_trace_headers() -> bytes | None:
    return encode_headers(tracing.get_trace_headers())


class _PendingCall(NamedTuple):
    request: CallRequest
    run_id_future: asyncio.Future[str]


class Enqueueing(Service):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._pending_calls_by_loop: dict[asyncio.AbstractEventLoop, deque[_PendingCall]] = {}
        """A loop has an entry while one of its batches is scheduled or in flight."""

    def _create_handle(self, call: TaskCall[_Result], run_id: str) -> RunHandle[_Result]:
        return self._client._create_run_handle(run_id, call.template.signature.result_decoder)

    def enqueue(self, call: TaskCall[_Result]) -> RunHandle[_Result]:
        check_call(call)
        with _trace_call(call):
            (run_id,) = self._store.runs.enqueue_calls([build_call_request(call, _get_trace_headers())])
        return self._create_handle(call, run_id)

    def enqueue_many(self, calls: Iterable[TaskCall[_Result]]) -> list[RunHandle[_Result]]:
        if not isinstance(calls, Iterable):
            raise InvalidValueError(f"enqueue_many takes a list of calls, not {calls!r:.80}.")
        calls = list(calls)
        for call in calls:
            check_call(call)
        if not calls:
            return []
        with _trace_call(calls[0]):
            trace_headers = _get_trace_headers()
            run_ids = self._store.runs.enqueue_calls(
                [build_call_request(call, trace_headers) for call in calls]
            )
        handles = self._store.handles
        return [
            RunHandle(handles, run_id, call.template.signature.result_decoder)
            for call, run_id in zip(calls, run_ids, strict=True)
        ]

    async def enqueue_async(self, call: TaskCall[_Result]) -> AsyncRunHandle[_Result]:
        """Send `call` with the other calls of this event loop iteration, or after the batch in flight."""
        check_call(call)
        loop = asyncio.get_running_loop()
        with _trace_call(call):
            pending_call = _PendingCall(build_call_request(call, _get_trace_headers()), loop.create_future())
            if loop not in self._pending_calls_by_loop:
                self._pending_calls_by_loop[loop] = deque()
                loop.call_soon(self._send_next_batch, loop)
            self._pending_calls_by_loop[loop].append(pending_call)
            run_id = await pending_call.run_id_future
        return AsyncRunHandle(self._create_handle(call, run_id))

    def _send_next_batch(self, loop: asyncio.AbstractEventLoop) -> None:
        pending_calls = self._pending_calls_by_loop[loop]
        batch: list[_PendingCall] = []
        while pending_calls and len(batch) < _MAX_ASYNC_BATCH_SIZE:
            if not (pending_call := pending_calls.popleft()).run_id_future.cancelled():
                batch.append(pending_call)
        if not batch:
            del self._pending_calls_by_loop[loop]
            return
        requests = [pending_call.request for pending_call in batch]
        try:
            reply = loop.run_in_executor(get_executor(), self._store.runs.enqueue_calls, requests)
        except RuntimeError as error:  # The interpreter is shutting down.
            reply = loop.create_future()
            reply.set_exception(error)
        reply.add_done_callback(partial(self._complete_batch, batch))

    def _complete_batch(self, batch: list[_PendingCall], reply: asyncio.Future[list[str]]) -> None:
        self._send_next_batch(reply.get_loop())
        error = reply.exception()
        for index, (_request, run_id_future) in enumerate(batch):
            if run_id_future.cancelled():
                continue
            if error is None:
                run_id_future.set_result(reply.result()[index])
            else:
                run_id_future.set_exception(error)
