"""The data maps of jobs and triggers."""

from typing import Any, NoReturn

from redquartz_common.errors import SchedulerError


class JobDataMap(dict[str, Any]):
    """A mutable mapping with string keys. Its values are checked when it is stored."""

    __slots__ = ()


class ReadOnlyMapError(SchedulerError, TypeError):
    """Raised on a write to the merged data map, which is never stored."""


class MergedJobDataMap(JobDataMap):
    """One run's read-only data: the job's entries, overridden by the trigger's."""

    __slots__ = ()

    def _reject_write(self, *args: object, **kwargs: object) -> NoReturn:
        raise ReadOnlyMapError(
            "merged_job_data_map is read-only. Write to context.job_detail.job_data_map, "
            "which is stored after the run if the job is a StatefulJob."
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_write

    def __reduce__(self) -> tuple[type[JobDataMap], tuple[dict[str, Any]]]:
        # A copy belongs to the caller, so it is writable.
        return JobDataMap, (dict(self),)
