"""Imports an export. It is validated and compared with the namespace before anything is written."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from redquartz.client import Client, Store
from redquartz.declared.problems import raise_if_problems
from redquartz.reconcile.definitions import parse_trigger_record
from redquartz.reconcile.write import reposition_triggers
from redquartz.transfer.catch_up import catch_up_job
from redquartz.transfer.export_reader import read_export
from redquartz_common.errors import ObjectAlreadyExistsError
from redquartz_common.iterables import batched
from redquartz_common.store.backup import BackupStore, JobImport
from redquartz_common.store.catalog import StoredJob
from redquartz_common.store.limits import LimitStore
from redquartz_common.store.rules import RuleCache
from redquartz_common.store.schema.job_record import JobRecord
from redquartz_common.store.schema.permits import get_limit_permit
from redquartz_common.store.schema.trigger_record import TriggerRecord

_BATCH_SIZE = 1000


def _get_comparison_key(job_record: bytes, triggers: Mapping[str, TriggerRecord | None]) -> object:
    """Return a job's definition, without the positions, pause states and data that runs have written."""
    record = JobRecord.parse(job_record)
    rules = {key: trigger and (trigger.rule, trigger.start_ms) for key, trigger in triggers.items()}
    return record.options, record.digest, rules


def _has_same_definition(job: JobImport, stored: StoredJob) -> bool:
    stored_triggers = {key: parse_trigger_record(trigger.record) for key, trigger in stored.triggers.items()}
    imported_triggers = {trigger.key: trigger.record for trigger in job.triggers}
    return _get_comparison_key(stored.record, stored_triggers) == _get_comparison_key(
        job.record, imported_triggers
    )


def _reject_conflicts(changed_calendars: Iterable[str], changed_jobs: Iterable[str]) -> None:
    conflicts = [
        *(f"calendar {name!r}" for name in changed_calendars),
        *(f"job {key!r}" for key in changed_jobs),
    ]
    if conflicts:
        others = f", and so are {len(conflicts) - 1:,} more" if len(conflicts) > 1 else ""
        raise ObjectAlreadyExistsError(
            f"A different {conflicts[0]} is stored{others}. Nothing was imported. Pass --replace to "
            "overwrite, or import into another --namespace."
        )


class Import:
    """Reads an export. Raises InvalidValueError if the file is truncated or has an invalid line."""

    def __init__(self, lines: Iterable[bytes], file_name: str) -> None:
        self._file_name = file_name
        self._content = content = read_export(lines, file_name)
        sections = (
            content.jobs,
            content.detached_runs,
            content.workflow_chunks,
            content.agenda,
            *content.entries.values(),
        )
        self.size = sum(map(len, sections))
        """The total that `write` reports as progress."""
        self.added = self.replaced = self.unchanged = 0

    def write(
        self,
        scheduler: Client,
        replace: bool = False,
        report_progress: Callable[[int], object] = lambda count: None,
    ) -> None:
        """Write the export. A job that is stored with the same definition is kept unless `replace` is set."""
        store, content = scheduler._store, self._content
        backup = BackupStore(store.session)
        stored_calendars = {name: store.catalog.get_calendar(name) for name in content.calendars}
        changed_calendars = [
            name for name, stored in stored_calendars.items() if stored not in (None, content.calendars[name])
        ]
        existing_keys, changed_keys = self._compare_jobs(store)
        if not replace:
            _reject_conflicts(changed_calendars, changed_keys)
        self._check_triggers(store, existing_keys if replace else set())
        # If the export came from this data set, its calls and workflows are still stored or have finished.
        is_own_export = content.header.epoch is not None and content.header.epoch == backup.read_epoch()

        for name, calendar in content.calendars.items():
            store.writer.write_calendar(name, calendar, replace=True)
        for name in changed_calendars:
            reposition_triggers(store, store.catalog.list_calendar_users(name))
        # If the export's jobs are stored, its pauses and overrides may have been removed on purpose since.
        self._write_settings(store, replace, includes_live_changes=replace or not existing_keys)
        if not replace:
            self._catch_up_jobs(store)
        export_id, runs = content.header.id, () if is_own_export else content.detached_runs
        for count in chain(
            backup.import_workflows(export_id, () if is_own_export else content.workflow_chunks),
            # Before the jobs, whose runs may get outcomes: an entry keeps its id only if none is later.
            *(backup.import_entries(name, export_id, entries) for name, entries in content.entries.items()),
            self._import_jobs(backup, existing_keys, replace),
            backup.import_runs(export_id, runs),
            backup.import_agenda(export_id, content.agenda),
        ):
            report_progress(count)

    def _compare_jobs(self, store: Store) -> tuple[set[str], list[str]]:
        """Return the keys of the export's jobs that are stored, and of those with another definition."""
        existing_keys, changed_keys = set(), []
        if store.catalog.count_keys("job"):
            for jobs in batched((job for job in self._content.jobs.values() if job.record), _BATCH_SIZE):
                for job, stored in zip(
                    jobs, store.catalog.load_whole_jobs([job.key for job in jobs]), strict=True
                ):
                    if stored.record:
                        existing_keys.add(job.key)
                        if not _has_same_definition(job, stored):
                            changed_keys.append(job.key)
        return existing_keys, changed_keys

    def _check_triggers(self, store: Store, replaced_job_keys: set[str]) -> None:
        calendars = {
            name.encode() for name in ("", *self._content.calendars, *store.catalog.list_calendar_names())
        }
        owners: dict[str, str] = {}
        problems = []
        for job in self._content.jobs.values():
            for trigger in job.triggers:
                if trigger.key in owners:
                    problems.append(f"{self._file_name}: The trigger {trigger.key!r} appears twice.")
                owners[trigger.key] = job.key
                if trigger.record.calendar not in calendars:
                    problems.append(
                        f"{self._file_name}: The trigger {trigger.key!r} needs the missing calendar "
                        f"{trigger.record.calendar.decode()!r}."
                    )
        for key, stored in store.catalog.load_triggers(
            owners if store.catalog.count_keys("trigger") else ()
        ).items():
            record = parse_trigger_record(stored.record)
            if record and (owner := record.job.decode()) != owners[key] and owner not in replaced_job_keys:
                problems.append(f"The trigger {key!r} is stored for another job, {owner!r}. Delete it first.")
        raise_if_problems(problems)

    def _write_settings(self, store: Store, replace: bool, includes_live_changes: bool) -> None:
        content, backup = self._content, BackupStore(store.session)
        configured_queues = {
            queue.name for queue in store.queues.list_queues() if queue.limit or queue.paused
        }
        for name, queue in content.queues.items():
            if replace or name not in configured_queues:
                store.queues.configure(
                    name, limit=queue.limit or 0, is_paused=queue.paused and includes_live_changes
                )
        backup.import_settings(content.sets, content.limits, replace)
        if not includes_live_changes:
            return
        for groups in batched(content.paused_groups, _BATCH_SIZE):
            store.writer.set_paused(True, groups=groups)
        stored_overrides = backup.read_limit_rules(are_overrides=True)
        for (name, key_value), rule in content.limit_overrides.items():
            if replace or get_limit_permit(name, key_value) not in stored_overrides:
                LimitStore(store.session).write_override(name, key_value, rule)

    def _catch_up_jobs(self, store: Store) -> None:
        backup, jobs, rules = (
            BackupStore(store.session),
            self._content.jobs,
            RuleCache(store.catalog.get_calendar),
        )
        returning_keys = (key for key in backup.list_deleted_jobs() if key in jobs and jobs[key].record)
        for snapshot in backup.iterate_snapshots(returning_keys):
            if any(snapshot.history.lines):
                catch_up_job(jobs[snapshot.key], snapshot.history, rules)

    def _import_jobs(self, backup: BackupStore, existing_keys: set[str], replace: bool) -> Iterator[int]:
        """Write the jobs, and yield the size of each batch that is written."""
        self.replaced = len(existing_keys) if replace else 0
        for jobs in batched(self._content.jobs.values(), _BATCH_SIZE):
            rejected_keys = backup.import_jobs(self._content.header.id, jobs, replace)
            keys = {job.key for job in jobs if job.record}
            self.unchanged += len(keys & rejected_keys)
            self.added += len(keys - rejected_keys - existing_keys)
            yield len(jobs)
