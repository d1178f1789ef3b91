"""Enqueues and cancels runs for clients. Each call has one effect, however often it must be sent."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

from redquartz_common.iterables import batched
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.runs import StopReason
from redquartz_common.store.schema.data_map import compute_map_digest
from redquartz_common.store.schema.job_record import JobRecord, create_generation_id, encode_job_options
from redquartz_common.store.schema.permits import encode_limit_rules
from redquartz_common.store.session import Session

_MAX_BATCH_COST = 500
_GENERAL_CALL_COST = 6
_BYTES_PER_COST = 2000


class TaskDefinition(NamedTuple):
    """What the calls of one task with the same job options share. Build it once, with `from_jobs`."""

    job: str
    queue: str
    record: bytes
    override_options: bytes | bool
    limit_rules: Mapping[str, str]

    @classmethod
    def from_jobs(cls, job: JobDetail, run_job: JobDetail) -> "TaskDefinition":
        """`job` is the task as it is registered, and must be durable. `run_job` has a call's overrides."""
        options, run_options = (encode_job_options(each, is_task=True) for each in (job, run_job))
        record = JobRecord(create_generation_id(), compute_map_digest({}), False, options).pack()
        return cls(
            str(job.key),
            run_job.queue,
            record,
            run_options != options and run_options,
            encode_limit_rules([run_job]),
        )


class CallExtras(TypedDict, total=False):
    """The optional fields of a call. Leave out every one that has its default."""

    scheduled_ms: int
    """Fixes the run id in advance, as `trigger@scheduled_ms`. By default it is the time of release."""
    release_ms: int
    delay_ms: int
    priority: int
    headers: bytes
    limits: str
    """Required, even if it is empty, if the job has limits or a fairness key."""
    fairness: str
    unique: str
    debounce_ms: int
    max_delay_ms: int
    retains_data: bool


class CallRequest(NamedTuple):
    task: TaskDefinition
    trigger: str
    """From `create_trigger_key`."""
    data: bytes
    extras: CallExtras | None = None


class RunWriter:
    def __init__(self, session: Session) -> None:
        self._session = session

    def enqueue_manual_run(
        self, job: str, trigger: str, *, data: bytes, headers: bytes | None, scheduled_ms: int | None = None
    ) -> str | None:
        """Enqueue a run of a stored job now. Returns its id, or None if the job does not exist."""
        run_id = self._session.call(
            "enqueue_manual_run",
            job=job,
            trigger=trigger,
            data=data or None,
            headers=headers,
            scheduled=scheduled_ms,
        )
        return run_id.decode() if run_id else None

    def _send_calls(self, requests: Sequence[CallRequest]) -> list[str]:
        task_indexes: dict[int, int] = {}
        tasks: list[TaskDefinition] = []
        values: list[object] = []
        previous_task, task_index = None, 0
        for task, trigger, data, extras in requests:
            if task is not previous_task:
                previous_task, task_index = task, task_indexes.setdefault(id(task), len(tasks))
                if task_index == len(tasks):
                    tasks.append(task)
            values += task_index, trigger, data or False, extras or False
        scheduled, special_ids = self._session.call("enqueue_calls", tasks=tasks, calls=values)
        suffix = "@" + scheduled.decode()
        run_ids = [request.trigger + suffix for request in requests]
        for index, run_id in special_ids:
            run_ids[index] = run_id.decode()
        return run_ids

    def enqueue_calls(self, requests: Sequence[CallRequest]) -> list[str]:
        """Enqueue task calls in order, and return their run ids. A duplicate gets the waiting run's id."""
        if len(requests) == 1:
            return self._send_calls(requests)
        run_ids: list[str] = []
        cost = 0
        for index, request in enumerate(requests, 1):
            cost += (_GENERAL_CALL_COST if request.extras else 1) + len(request.data) // _BYTES_PER_COST
            if cost >= _MAX_BATCH_COST or index == len(requests):
                run_ids += self._send_calls(requests[len(run_ids) : index])
                cost = 0
        return run_ids

    def enqueue_backfill(
        self, trigger: str, generation_id: bytes, times_ms: Iterable[int], run_id_suffix: str
    ) -> bool:
        """Returns False if that generation of the trigger no longer exists."""
        return all(
            self._session.call(
                "enqueue_backfill",
                trigger=trigger,
                generation_id=generation_id,
                times=times,
                run_id_suffix=run_id_suffix,
            )
            for times in batched(map(str, times_ms), 150)
        )

    def cancel_runs(self, locations: Iterable[str], reason: StopReason) -> list[str]:
        """Cancel the runs at `locations`, which are OpenRun addresses. Returns those that had a run."""
        replies = (
            self._session.call("cancel_runs", locations=batch, reason=reason)
            for batch in batched(locations, 80)
        )
        return [location.decode() for reply in replies for location in reply]
