"""Converts a write into an outbox message, and a message back into a call of the scheduler.

A message is validated when it is built, while an error can still roll the transaction back. Its payload is
plain data, so the process that sends it needs none of the application's code.
"""

import os
import time
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Any, TypeAlias

import msgpack

from redquartz.api.enqueueing import check_call
from redquartz.api.scheduling import Triggers, build_requests
from redquartz.default_scheduler import get_default_scheduler
from redquartz.outbox.table import MAX_NAME_LENGTH, OutboxMessage
from redquartz.scheduler import AsyncScheduler, Scheduler
from redquartz_common import serialization
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey, TriggerKey
from redquartz_common.model.job_detail import JobDetail, JobRef, to_job_key
from redquartz_common.model.signatures import FunctionSignature
from redquartz_common.model.task_call import CallOptions, TaskCall, TaskTemplate
from redquartz_common.timing import Trigger
from redquartz_common.timing.specs import build_trigger

AnyScheduler: TypeAlias = Scheduler | AsyncScheduler | None


class Operation(StrEnum):
    """The values of the `operation` column."""

    ENQUEUE = "enqueue"
    DEBOUNCE = "debounce"
    """An ENQUEUE whose arguments replace those of a waiting call."""
    TRIGGER = "trigger"
    SCHEDULE = "schedule"
    DELETE = "delete"


def resolve_scheduler(scheduler: AnyScheduler) -> Scheduler:
    if isinstance(scheduler, AsyncScheduler):
        return scheduler.sync
    return scheduler or get_default_scheduler()


def is_ordered(message: OutboxMessage) -> bool:
    """Return whether `message` must take effect after the earlier messages of its job."""
    return message.operation != Operation.ENQUEUE


def build_enqueue_message(scheduler: Scheduler, call: TaskCall[Any]) -> OutboxMessage:
    check_call(call)
    template = call.template
    return _build_message(
        scheduler,
        Operation.DEBOUNCE if call.options.debounce_ms else Operation.ENQUEUE,
        template.job.key,
        spec=msgpack.packb(template.job.spec()),
        run_spec=msgpack.packb(template.run_job.spec()),
        options=call.options._asdict(),
        arguments=call.packed_arguments,
        key_arguments=serialization.encode_map(call.key_arguments),
    )


def build_trigger_message(scheduler: Scheduler, job: JobRef, data: Mapping[str, Any] | None) -> OutboxMessage:
    packed_data = serialization.encode_map(data, "the run's data")
    return _build_message(scheduler, Operation.TRIGGER, to_job_key(job), data=packed_data)


def build_schedule_message(
    scheduler: Scheduler, job: JobDetail, triggers: Triggers, replace: bool
) -> OutboxMessage:
    (request,) = build_requests([(job, triggers)], replace)
    if not request.triggers:
        raise InvalidValueError("schedule_on_commit needs at least one trigger.")
    scheduler.stored_code.record_jobs([job])
    return _build_message(
        scheduler,
        Operation.SCHEDULE,
        job.key,
        spec=job.spec(),
        data=serialization.encode_map(job.job_data_map),
        triggers=[_pack_trigger(definition.trigger) for definition in request.triggers],
        replace=bool(replace),
    )


def build_delete_message(scheduler: Scheduler, job: JobRef) -> OutboxMessage:
    return _build_message(scheduler, Operation.DELETE, to_job_key(job))


def apply_message(scheduler: Scheduler, message: OutboxMessage) -> None:
    """Make the call that `message` describes."""
    payload = msgpack.unpackb(message.payload)
    job_key = JobKey.stored(payload["job"])
    match Operation(message.operation):
        case Operation.ENQUEUE | Operation.DEBOUNCE:
            scheduler.enqueue(_unpack_call(job_key, payload, _get_time_ms() - message.created_ms))
        case Operation.TRIGGER:
            scheduler.trigger_job(job_key, serialization.decode_map(payload["data"]))
        case Operation.SCHEDULE:
            job = JobDetail.from_spec(payload["spec"], job_key)
            job.job_data_map = serialization.decode_map(payload["data"])
            scheduler.schedule_job(job, map(_unpack_trigger, payload["triggers"]), payload["replace"])
        case Operation.DELETE:
            scheduler.delete_job(job_key)


def _get_time_ms() -> int:
    return time.time_ns() // 1_000_000


def _build_message(
    scheduler: Scheduler, operation: Operation, job_key: JobKey, **payload: object
) -> OutboxMessage:
    return OutboxMessage(
        message_id=os.urandom(16).hex(),
        namespace=scheduler.namespace,
        operation=operation.value,
        job=str(job_key)[:MAX_NAME_LENGTH],
        payload=msgpack.packb({"job": str(job_key), **payload}),
        created_ms=_get_time_ms(),
    )


def _pack_trigger(trigger: Trigger) -> dict[str, Any]:
    return {
        "key": trigger.key and str(trigger.key),
        "spec": trigger.spec(),
        "data": serialization.encode_map(trigger.job_data_map),
    }


def _unpack_trigger(values: Mapping[str, Any]) -> Trigger:
    key = values["key"] and TriggerKey.stored(values["key"])
    return build_trigger(values["spec"], key=key, job_data_map=serialization.decode_map(values["data"]))


def _unpack_call(job_key: JobKey, payload: Mapping[str, Any], age_ms: int) -> TaskCall[Any]:
    options = CallOptions(**payload["options"])
    # A delay counts from the call, so that an outage does not extend it.
    options = options._replace(delay_ms=max(0, options.delay_ms - max(0, age_ms)))
    template = _build_template(job_key, payload["spec"], payload["run_spec"])
    return TaskCall(
        template, options, payload["arguments"], serialization.decode_map(payload["key_arguments"]), ()
    )


@lru_cache(maxsize=1000)
def _build_template(job_key: JobKey, packed_spec: bytes, packed_run_spec: bytes) -> TaskTemplate:
    job = run_job = JobDetail.from_spec(msgpack.unpackb(packed_spec), job_key)
    if packed_run_spec != packed_spec:
        run_job = JobDetail.from_spec(msgpack.unpackb(packed_run_spec), job_key)
    # The arguments are already bound, and nothing reads the result through this template.
    return TaskTemplate(job, run_job, FunctionSignature(lambda **arguments: None))
