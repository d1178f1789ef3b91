"""A job's stored definition.

Layout, with tabs between the fields: generation id, data map digest, paused, options. The options
are a header that Lua reads (overlap policy, flags, queue, class, on_failure), then the whole
specification in msgpack. Jobs with equal options have equal option bytes, which both sides cache by.
"""

import binascii
import os
from functools import lru_cache
from typing import Self

import msgpack
from msgspec import Struct

from redquartz_common import serialization
from redquartz_common.errors import CorruptRecordError
from redquartz_common.keys import JobKey
from redquartz_common.model.job_detail import JobDetail
from redquartz_common.model.policies import Overlap
from redquartz_common.store.schema.constants import DIGEST_LENGTH, GENERATION_ID_LENGTH, LIST_SEPARATOR
from redquartz_common.store.schema.data_map import strip_version_prefix

_DIGEST_OFFSET = GENERATION_ID_LENGTH + 1
PAUSED_OFFSET = _DIGEST_OFFSET + DIGEST_LENGTH + 1
OPTIONS_OFFSET = PAUSED_OFFSET + 2
PAUSED_CODE, ACTIVE_CODE = b"1", b"0"
_HEADER_FIELD_COUNT = 5


class JobFlag:
    DURABLE = "d"
    NO_RECOVERY = "n"
    ISOLATED = "i"
    ROUTED = "r"
    """It has limits or a fairness key, whose values depend on each run's data."""
    DEADLINE = "l"
    TASK = "t"
    """It was stored by enqueuing a task, and the next call with other options replaces it."""


OVERLAP_CODES = {Overlap.ALLOW: "A", Overlap.WAIT: "W", Overlap.SKIP: "S", Overlap.REPLACE: "R"}


def create_generation_id() -> bytes:
    """Return a random id that distinguishes a job or trigger from an earlier one with the same key."""
    return binascii.b2a_base64(os.urandom(GENERATION_ID_LENGTH * 3 // 4), newline=False)


def get_job_generation_id(stored: bytes) -> bytes:
    return stored[:GENERATION_ID_LENGTH]


def get_job_options(stored: bytes) -> bytes:
    return stored[OPTIONS_OFFSET:]


def has_routing(options: bytes) -> bool:
    """Return whether a job with `options` has limits or a fairness key."""
    _overlap, flags, _rest = options.split(b"\t", 2)
    return JobFlag.ROUTED.encode() in flags


def get_first_trigger_key(job: str) -> str:
    """Return the key of a job's first unnamed trigger, which has no entry in `job_triggers`."""
    return f"{job}#1"


class JobRecord(Struct, frozen=True, gc=False):
    generation_id: bytes
    digest: bytes
    """The digest of the data map as it was declared, so that declaring it again is no change."""
    is_paused: bool
    options: bytes

    @classmethod
    def parse(cls, stored: bytes) -> Self:
        return cls(
            generation_id=get_job_generation_id(stored),
            digest=stored[_DIGEST_OFFSET : _DIGEST_OFFSET + DIGEST_LENGTH],
            is_paused=stored.startswith(PAUSED_CODE, PAUSED_OFFSET),
            options=get_job_options(stored),
        )

    def pack(self) -> bytes:
        paused = PAUSED_CODE if self.is_paused else ACTIVE_CODE
        return b"\t".join((self.generation_id, self.digest, paused, self.options))


def encode_job_options(job: JobDetail, *, is_task: bool = False) -> bytes:
    spec = job.spec()
    overlap = OVERLAP_CODES[spec.get("overlap", Overlap.WAIT if "stateful" in spec else Overlap.ALLOW)]
    flags = (
        JobFlag.DURABLE * job.durable
        + JobFlag.NO_RECOVERY * (not job.requests_recovery)
        + JobFlag.ISOLATED * ("isolated" in spec)
        + JobFlag.ROUTED * ("limits" in spec or "fairness_key" in spec)
        + JobFlag.DEADLINE * ("deadline" in spec)
        + JobFlag.TASK * is_task
    )
    on_failure = LIST_SEPARATOR.join(spec.get("on_failure", ()))
    del spec["job"]
    packed_spec: bytes = msgpack.packb(spec)
    return f"{overlap}\t{flags}\t{job.queue}\t{job.class_name}\t{on_failure}\t".encode() + packed_spec


class StoredJobDetail(JobDetail):
    """A job that was read from the store. Storing it again is an edit, not a declaration."""

    is_task = False
    source_generation_id = b""
    source_map: bytes | None = None
    """The stored data map at the time of the read."""


@lru_cache(maxsize=4096)
def get_job_template(options: bytes) -> StoredJobDetail:
    """Return a shared JobDetail with `options` and a placeholder key. Raises CorruptRecordError."""
    try:
        _overlap, flags, _queue, class_name, _on_failure, packed_spec = options.split(
            b"\t", _HEADER_FIELD_COUNT
        )
        spec = {"job": class_name.decode(), **msgpack.unpackb(packed_spec)}
        template = StoredJobDetail.from_spec(spec, JobKey("template"))
        template.is_task = JobFlag.TASK.encode() in flags
        return template
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise CorruptRecordError(f"The stored job cannot be read: {error}") from None


def build_job_detail(key: str, stored: bytes, stored_map: bytes | None) -> JobDetail:
    data = serialization.decode_map(strip_version_prefix(stored_map))
    job = get_job_template(get_job_options(stored)).with_identity(JobKey.stored(key), data)
    job.source_generation_id, job.source_map = get_job_generation_id(stored), stored_map
    return job
