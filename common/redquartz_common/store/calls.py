"""Converts task calls to the requests that the store's scripts take."""

from typing import Any, NamedTuple

from redquartz_common.model.runs import Origin
from redquartz_common.model.task_call import DEFAULT_CALL_OPTIONS, CallOptions, TaskCall, TaskTemplate
from redquartz_common.store.runs import CallExtras, CallRequest, TaskDefinition
from redquartz_common.store.schema.permits import encode_key_value, resolve_routing
from redquartz_common.store.schema.run_record import (
    build_trigger_prefix,
    create_ordered_trigger_key,
    create_trigger_key,
)


class EncodedTask(NamedTuple):
    definition: TaskDefinition
    trigger_prefix: str
    has_routing: bool


def _encode_task(template: TaskTemplate) -> EncodedTask:
    definition = TaskDefinition.from_jobs(template.job, template.run_job)
    has_routing = bool(template.run_job.limits or template.run_job.fairness_key)
    return EncodedTask(definition, build_trigger_prefix(Origin.TASK, definition.job), has_routing)


def _convert_options(options: CallOptions) -> CallExtras:
    extras = CallExtras()
    if options.priority != DEFAULT_CALL_OPTIONS.priority:
        extras["priority"] = options.priority
    if options.delay_ms:
        extras["delay_ms"] = options.delay_ms
    if options.at_ms is not None:
        extras["release_ms"] = options.at_ms
    if options.unique_key is not None:
        extras["unique"] = encode_key_value(options.unique_key)
    if options.debounce_ms:
        extras["debounce_ms"], extras["max_delay_ms"] = options.debounce_ms, options.max_delay_ms
    if options.retains_arguments:
        extras["retains_data"] = True
    return extras


def encode_call(call: TaskCall[Any], trace_headers: bytes | None) -> tuple[EncodedTask, CallExtras | None]:
    """Return the call's task in the store's form, and the call's optional fields if it has any."""
    template = call.template
    task: EncodedTask | None = template.encoded_task
    if task is None:
        task = template.encoded_task = _encode_task(template)
    if call.options == DEFAULT_CALL_OPTIONS and not (trace_headers or task.has_routing):
        return task, None
    extras = _convert_options(call.options)
    if trace_headers:
        extras["headers"] = trace_headers
    if task.has_routing:
        routing = resolve_routing(template.run_job, call.key_arguments)
        extras["limits"] = routing.limits
        if routing.fairness is not None:
            extras["fairness"] = routing.fairness
    return task, extras or None


def build_call_request(call: TaskCall[Any], trace_headers: bytes | None = None) -> CallRequest:
    """Convert `call` to the store's form, with a new trigger key."""
    (definition, trigger_prefix, _), extras = encode_call(call, trace_headers)
    trigger = create_ordered_trigger_key(trigger_prefix) if extras else create_trigger_key(trigger_prefix)
    # This avoids the Python-level constructor of a NamedTuple.
    return tuple.__new__(CallRequest, (definition, trigger, call.packed_arguments, extras))
