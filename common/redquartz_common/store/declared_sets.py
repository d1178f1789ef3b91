"""Reads and writes declared sets: their records, job manifests, tombstones and the apply lock."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple, Self

from redquartz_common.errors import SchedulerError
from redquartz_common.iterables import batched, convert_pairs_to_dict
from redquartz_common.store.schema.manifest import (
    TOMBSTONE_RETENTION_MS,
    JobManifest,
    PrunedJobTombstone,
    SetRecord,
    VersionRegistration,
)
from redquartz_common.store.session import Session

APPLY_LOCK_LEASE_MS = 5000
APPLY_LOCK_TIMEOUT_S = 120
_BATCH_SIZE = 1000


class JobPrune(NamedTuple):
    manifest: JobManifest
    one_off_keys: list[str]
    """The one-off triggers whose runs are kept as dead runs."""


class DeclaredSetStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._keys = session.keys

    def read_records(self) -> dict[str, SetRecord]:
        """Return the record of every set, sorted by name."""
        (field_values,) = self._session.read(("HGETALL", self._keys.sets))
        records = convert_pairs_to_dict(field_values)
        return {name.decode(): SetRecord.parse(record) for name, record in sorted(records.items())}

    def read_manifests(self, set_name: str) -> dict[str, bytes]:
        """Return the packed manifest of each job of the set. It is empty for a job that is only claimed."""
        manifests: dict[str, bytes] = {}
        cursor = None
        while cursor != b"0":
            command = ("HSCAN", self._keys.declared + set_name, cursor or 0, "COUNT", 2 * _BATCH_SIZE)
            cursor, field_values = self._session.read_page(*command)
            manifests.update(zip(map(bytes.decode, field_values[::2]), field_values[1::2], strict=True))
        return manifests

    def read_manifest(self, set_name: str, job_key: str) -> JobManifest:
        (packed,) = self._session.read(("HGET", self._keys.declared + set_name, job_key))
        return JobManifest.parse(packed or b"")

    def _read_members(self, command: str, key: str, job_keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Run HMGET or ZMSCORE on `key`, and yield each of `job_keys` that has a value, with that value."""
        (exists,) = self._session.read(("EXISTS", key))
        for batch in batched(job_keys if exists else (), _BATCH_SIZE):
            values = self._session.read_page(command, key, *batch)
            yield from ((job_key, value) for job_key, value in zip(batch, values, strict=True) if value)

    def find_owners(self, job_keys: Iterable[str]) -> dict[str, str]:
        """Return the name of the declaring set, for each of `job_keys` that has one."""
        return {key: name.decode() for key, name in self._read_members("HMGET", self._keys.owners, job_keys)}

    def find_tombstones(self, job_keys: Iterable[str]) -> dict[str, PrunedJobTombstone]:
        tombstones = {}
        for batch in batched(dict(self._read_members("ZMSCORE", self._keys.pruned_index, job_keys)), 50):
            (values,) = self._session.read(("MGET", *(self._keys.pruned + key for key in batch)))
            for key, packed in zip(batch, values, strict=True):
                if packed is not None:
                    tombstones[key] = PrunedJobTombstone.parse(packed)
        return tombstones

    def read_versions(self, set_name: str) -> tuple[SetRecord | None, list[VersionRegistration]]:
        """Return the set's record, and the versions of it that live nodes have registered."""
        return self._call_register_script(set_name)

    def register_version(
        self, node_id: str, registration: VersionRegistration, *, is_starting: bool
    ) -> tuple[SetRecord | None, list[VersionRegistration]]:
        """Store the node's registration, and return the same as `read_versions`.

        With `is_starting`, the node counts as alive for one lease period before its first heartbeat.
        """
        return self._call_register_script(
            registration.set_name,
            node=node_id,
            registration=registration.pack(),
            grace_ms=APPLY_LOCK_LEASE_MS if is_starting else None,
        )

    def _call_register_script(
        self, set_name: str, **arguments: Any
    ) -> tuple[SetRecord | None, list[VersionRegistration]]:
        record, packed_registrations = self._session.call("register_set_version", set=set_name, **arguments)
        registrations = map(VersionRegistration.parse, packed_registrations)
        return record and SetRecord.parse(record), [
            item for item in registrations if item.set_name == set_name
        ]


class ApplyLockLostError(SchedulerError):
    """The apply lock expired and another process acquired it, or Redis lost its data."""


class ApplyLock:
    """The exclusive right to apply a set in one namespace. Each write renews its lease.

    Every method raises ApplyLockLostError, and writes nothing, if the lock has another owner.
    """

    def __init__(self, session: Session, node_id: str | None = None) -> None:
        self._session = session
        self._node_id = node_id
        self._token = os.urandom(8).hex()

    def _try_step(self, set_name: str = "", lease_ms: int = APPLY_LOCK_LEASE_MS, **step: Any) -> int:
        """Return 0 if the lock has another owner, and otherwise 1 + the number of finished prunes."""
        owner = {"token": self._token, "node": self._node_id}
        return int(self._session.call("apply_set_step", **owner, set=set_name, lock_ms=lease_ms, **step))

    def _run_step(self, set_name: str = "", **step: Any) -> int:
        """Return the number of finished prunes."""
        if not (reply := self._try_step(set_name, **step)):
            raise ApplyLockLostError(
                "Applying the schedules was interrupted, because the apply lock was lost. Apply them again."
            )
        return reply - 1

    def __enter__(self) -> Self:
        deadline = time.monotonic() + APPLY_LOCK_TIMEOUT_S
        while not self._try_step(acquires_lock=True):
            if time.monotonic() > deadline:
                raise SchedulerError(
                    f"Timed out after {APPLY_LOCK_TIMEOUT_S} s waiting for the apply lock of namespace "
                    f"{self._session.namespace!r}. Another process is applying a set. Retry when that "
                    "process has finished."
                )
            time.sleep(0.05)
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if not isinstance(error, ConnectionError):
            self._try_step(lease_ms=0)

    def renew(self) -> None:
        self._run_step()

    def write_record(self, set_name: str, record: SetRecord) -> None:
        self._run_step(set_name, record=record.pack())

    def claim_jobs(self, set_name: str, job_keys: Iterable[str]) -> None:
        """Make the set the owner of jobs before they are written, so that an interrupted apply leaks none."""
        for batch in batched(job_keys, _BATCH_SIZE):
            self._run_step(set_name, claims=batch)

    def write_manifests(self, set_name: str, manifests: Mapping[str, bytes]) -> None:
        for batch in batched(manifests.items(), _BATCH_SIZE):
            self._run_step(set_name, manifests=list(chain.from_iterable(batch)))

    def prune_jobs(self, set_name: str, jobs: Mapping[str, JobPrune]) -> None:
        """Delete the jobs, and store a tombstone with the manifest of each."""
        for batch in batched(jobs.items(), 100):
            prunes = [
                (key, job.manifest.generation_id, job.manifest.pack(), job.one_off_keys) for key, job in batch
            ]
            while prunes:
                done_count = self._run_step(set_name, prunes=prunes, tombstone_ms=TOMBSTONE_RETENTION_MS)
                del prunes[:done_count]
