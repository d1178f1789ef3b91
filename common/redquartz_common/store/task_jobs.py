"""Stores the job of a task that has not been called yet."""

from collections.abc import Iterable

from redquartz_common.iterables import batched
from redquartz_common.model.job_code import TaskBase
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.store.runs import TaskDefinition
from redquartz_common.store.schema.constants import WorkerField
from redquartz_common.store.session import Session


def _build_definition(task: TaskBase) -> TaskDefinition:
    job = JobDetail(task.function, task.name, durable=True, **task.job_options)
    return TaskDefinition.from_jobs(job, job)


def encode_task_records(tasks: Iterable[TaskBase]) -> dict[str, bytes]:
    """Return the job record of each of `tasks` by job key, as a worker publishes them."""
    return {definition.job: definition.record for definition in map(_build_definition, tasks)}


def register_task(session: Session, task: TaskBase) -> None:
    """Store the job of `task`, unless a job has its key."""
    session.call("register_task", task=_build_definition(task))


def register_worker_task(session: Session, job_key: str) -> None:
    """Store the job of the task `job_key` if a worker defines that task, unless a job has the key."""
    keys = session.keys
    if session.read_page("HEXISTS", keys.jobs, job_key):
        return
    for workers in batched(session.read_page("ZREVRANGE", keys.workers, 0, -1), 100):
        commands = (("HGET", keys.worker + name.decode(), WorkerField.TASK + job_key) for name in workers)
        if record := next(filter(None, session.read(*commands)), None):
            session.call("register_task", task=TaskDefinition(job_key, "", record, False, {}))
            return
