"""Builds the part of a write that changes a job's record and data map."""

from typing import Any

from redquartz.reconcile.definitions import JobDefinition
from redquartz_common import serialization
from redquartz_common.errors import ObjectAlreadyExistsError
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.store.catalog import StoredJob
from redquartz_common.store.schema.data_map import (
    add_version_prefix,
    get_map_version,
    is_written_by_run,
    strip_version_prefix,
)
from redquartz_common.store.schema.job_record import (
    JobRecord,
    StoredJobDetail,
    create_generation_id,
    get_job_generation_id,
)
from redquartz_common.store.writer import JobWrite


def make_already_exists_error(kind: str, key: str) -> ObjectAlreadyExistsError:
    return ObjectAlreadyExistsError(
        f"A different {kind} is stored as {key!r}. Pass replace=True to replace it."
    )


def create_job_write(
    job_key: str,
    expected_record: bytes,
    record: bytes | None = None,
    new_map: bytes | None = None,
    old_map: bytes = b"",
) -> JobWrite:
    """Create a write with no trigger changes. A `record` or `new_map` of None keeps the stored value."""
    return JobWrite(
        job=job_key,
        expected_record=expected_record,
        record=False if record is None else record,
        expected_map_version=get_map_version(old_map),
        map=False if new_map is None else new_map,
        trigger_writes=[],
    )


def get_new_record(write: JobWrite) -> bytes | None:
    """Return the job record that `write` stores, or None if it keeps the stored one."""
    return write.record if isinstance(write.record, bytes) else None


def get_new_map(write: JobWrite) -> bytes | None:
    """Return the versioned data map that `write` stores, or None if it keeps the stored one."""
    return write.map if isinstance(write.map, bytes) else None


def keep_job(job_key: str, stored: StoredJob) -> JobWrite:
    """Create a write that keeps the job as it is, and fails only if the job was deleted since the read."""
    return create_job_write(job_key, get_job_generation_id(stored.record))


def build_new_job_write(
    job_key: str, definition: JobDefinition, insert_due_ms: int | None = None
) -> JobWrite:
    packed_map = definition.packed_map
    new_map = packed_map and add_version_prefix(packed_map, written_by_run=False)
    return JobWrite(job_key, b"", _create_record(definition).pack(), b"", new_map, [], (), insert_due_ms)


def build_job_write(job_key: str, definition: JobDefinition, stored: StoredJob, replace: bool) -> JobWrite:
    """Build the write that turns `stored` into `definition`.

    Raises ObjectAlreadyExistsError if they differ and `replace` is false.
    """
    job = definition.job
    if not stored.record:
        return build_new_job_write(job_key, definition)

    old = JobRecord.parse(stored.record)
    is_edit = isinstance(job, StoredJobDetail) and job.source_generation_id == old.generation_id
    new_data = None
    if is_edit or definition.map_digest != old.digest:
        new_data = _compute_new_data(job, stored.map, is_edit=is_edit, replace=replace)
    if definition.options != old.options and not replace:
        raise make_already_exists_error("job", job_key)

    digest = definition.map_digest if replace and not is_edit else old.digest
    record = JobRecord(old.generation_id, digest, old.is_paused, definition.options)
    if old.pack() != stored.record:  # The stored record is corrupt.
        record = _create_record(definition)
    if new_data is not None:
        packed_map = serialization.encode_map(new_data)
        new_map = packed_map and add_version_prefix(packed_map, written_by_run=is_written_by_run(stored.map))
        return create_job_write(job_key, stored.record, record.pack(), new_map, stored.map)
    return (
        keep_job(job_key, stored)
        if record == old
        else create_job_write(job_key, stored.record, record.pack())
    )


def _create_record(definition: JobDefinition) -> JobRecord:
    return JobRecord(create_generation_id(), definition.map_digest, False, definition.options)


def _compute_new_data(
    job: JobDetail, stored_map: bytes, *, is_edit: bool, replace: bool
) -> dict[str, Any] | None:
    """Return the data map that storing `job` leaves, or None if that is the stored one.

    A stateful job's stored entries are overwritten only by an edit: a JobDetail that was read from the
    store and changed. Any other definition adds just the missing entries.
    """
    stored_data = serialization.decode_map(strip_version_prefix(stored_map))
    new_data: dict[str, Any]
    if not (job.stateful or is_written_by_run(stored_map)):
        new_data = job.job_data_map
    elif is_edit and isinstance(job, StoredJobDetail):
        base_data = serialization.decode_map(strip_version_prefix(job.source_map))
        new_data = serialization.merge_changes(base_data, job.job_data_map, stored_data)
    else:
        new_data = {**job.job_data_map, **stored_data}
    if not (replace or serialization.is_equal(stored_data, new_data if is_edit else job.job_data_map)):
        raise make_already_exists_error("job", str(job.key))
    return None if serialization.is_equal(stored_data, new_data) else new_data
