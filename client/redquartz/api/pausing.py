"""Pauses and resumes triggers, jobs, groups and queues."""

from collections.abc import Iterable

from redquartz.client import Service, Store, TriggerRef, parse_matcher, to_trigger_key
from redquartz.reconcile.write import reposition_triggers
from redquartz_common.iterables import batched
from redquartz_common.model.job_code import TaskBase
from redquartz_common.model.job_detail import JobRef, to_job_key
from redquartz_common.model.matchers import GroupMatcher, Matcher
from redquartz_common.model.runs import TriggerState
from redquartz_common.store.catalog import KeyType, make_not_found_error
from redquartz_common.store.task_jobs import register_task, register_worker_task
from redquartz_common.validation import check_count, check_name

_BATCH_SIZE = 250


def register_uncalled_task(store: Store, job: JobRef) -> None:
    """Store `job` if it is a task, or the name of a worker's task, that has not been called yet."""
    if isinstance(job, TaskBase):
        register_task(store.session, job)
    else:
        register_worker_task(store.session, str(to_job_key(job)))


class Pausing(Service):
    """A pause also defers queued runs, but started runs finish. Resuming applies the misfire policy."""

    def _set_paused(self, is_paused: bool, key_type: KeyType, keys: Iterable[str]) -> int:
        """Pause or resume jobs or triggers, and return how many of `keys` exist."""
        catalog, writer, existing_count = self._store.catalog, self._store.writer, 0
        for batch in batched(keys, _BATCH_SIZE):
            if key_type == "trigger":
                existing_count += writer.set_paused(is_paused, triggers=batch)
            else:
                # Update the jobs first, so that a concurrently added trigger inherits its job's state.
                existing_count += writer.set_paused(is_paused, jobs=batch)
                self._set_paused(
                    is_paused, "trigger", (trigger for _, trigger in catalog.list_triggers_of_jobs(batch))
                )
        return existing_count

    def _set_paused_by_key(self, is_paused: bool, key_type: KeyType, key: object) -> None:
        if not self._set_paused(is_paused, key_type, [str(key)]):
            raise make_not_found_error(key_type, key)
        self.listener_manager.emit_event(f"{key_type}_{'paused' if is_paused else 'resumed'}", key)

    def _set_paused_by_matcher(self, is_paused: bool, key_type: KeyType, matcher: Matcher | str) -> list[str]:
        matcher, catalog = parse_matcher(matcher), self._store.catalog
        groups: list[str] = []
        if isinstance(matcher, GroupMatcher):
            known_groups = (
                [matcher.exact_text] if matcher.exact_text is not None else catalog.list_groups(key_type)
            )
            groups = sorted(
                filter(matcher.matches_text, {*known_groups, *self._list_paused_groups(key_type)})
            )
            for batch in batched(groups, _BATCH_SIZE):
                self._store.writer.set_paused(is_paused, groups=[f"{key_type}s:{group}" for group in batch])
        self._set_paused(is_paused, key_type, catalog.list_keys(key_type, matcher))
        for group in groups:
            self.listener_manager.emit_event(f"{key_type}s_{'paused' if is_paused else 'resumed'}", group)
        return groups

    def _list_paused_groups(self, key_type: KeyType) -> set[str]:
        paused = self._store.catalog.list_paused_groups()
        groups = {member.partition(":")[2] for member in paused if member.startswith(f"{key_type}s:")}
        return groups | set(self._store.catalog.list_groups(key_type)) if "all" in paused else groups

    def pause_trigger(self, key: TriggerRef) -> None:
        self._set_paused_by_key(True, "trigger", to_trigger_key(key))

    def resume_trigger(self, key: TriggerRef) -> None:
        self._set_paused_by_key(False, "trigger", to_trigger_key(key))

    def pause_job(self, key: JobRef) -> None:
        """Pause a job's current and future triggers. `trigger_job` still runs the job."""
        register_uncalled_task(self._store, key)
        self._set_paused_by_key(True, "job", to_job_key(key))

    def resume_job(self, key: JobRef) -> None:
        self._set_paused_by_key(False, "job", to_job_key(key))

    def pause_triggers(self, matcher: Matcher | str) -> list[str]:
        """Pause the matching triggers, and return the matched groups. New triggers in them start paused."""
        return self._set_paused_by_matcher(True, "trigger", matcher)

    def resume_triggers(self, matcher: Matcher | str) -> list[str]:
        return self._set_paused_by_matcher(False, "trigger", matcher)

    def pause_jobs(self, matcher: Matcher | str) -> list[str]:
        """Pause the matching jobs, and return the matched groups. New jobs in them start paused."""
        return self._set_paused_by_matcher(True, "job", matcher)

    def resume_jobs(self, matcher: Matcher | str) -> list[str]:
        return self._set_paused_by_matcher(False, "job", matcher)

    def _set_all_paused(self, is_paused: bool, groups: list[str]) -> None:
        catalog, writer = self._store.catalog, self._store.writer
        writer.set_paused(is_paused, groups=groups)
        for batch in batched(catalog.list_keys("job"), _BATCH_SIZE):
            writer.set_paused(is_paused, jobs=batch)
        self._set_paused(is_paused, "trigger", catalog.list_keys("trigger"))
        self.listener_manager.emit_event("triggers_paused" if is_paused else "triggers_resumed", None)

    def pause_all(self) -> None:
        """Pause every job and trigger, including those that are added before `resume_all`."""
        self._set_all_paused(True, ["all"])

    def resume_all(self) -> None:
        """Resume every job, trigger and group, however it was paused. Paused queues stay paused."""
        self._set_all_paused(False, list(self._store.catalog.list_paused_groups()))

    def get_paused_trigger_groups(self) -> set[str]:
        return self._list_paused_groups("trigger")

    def get_paused_job_groups(self) -> set[str]:
        return self._list_paused_groups("job")

    def pause_queue(self, queue: str) -> None:
        """Stop workers from fetching runs from `queue` until it is resumed."""
        self._store.queues.configure(check_name(queue, "queue name"), is_paused=True)

    def resume_queue(self, queue: str) -> None:
        self._store.queues.configure(check_name(queue, "queue name"), is_paused=False)

    def set_queue_limit(self, queue: str, concurrency: int | None) -> None:
        """Limit the concurrent runs of `queue` across all workers. None removes the limit."""
        limit = 0 if concurrency is None else check_count(concurrency, "concurrency")
        self._store.queues.configure(check_name(queue, "queue name"), limit=limit)

    def reset_trigger_from_error_state(self, key: TriggerRef) -> None:
        """Let a trigger in state ERROR fire again. Raises CorruptRecordError if it is still unreadable."""
        name = str(to_trigger_key(key))
        (status,) = self._store.catalog.get_trigger_statuses([name])
        if status.state is TriggerState.NONE:
            raise make_not_found_error("trigger", name)
        if status.state is TriggerState.ERROR:
            reposition_triggers(self._store, [name])
