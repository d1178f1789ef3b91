"""Builds a JobDetail."""

from datetime import timedelta
from typing import Any, Self

from redquartz.builders.options import DescribedBuilder
from redquartz_common.errors import InvalidValueError
from redquartz_common.keys import JobKey
from redquartz_common.model.job_code import JobCode
from redquartz_common.model.job_detail import JobDetail, JobRef
from redquartz_common.model.limits import Limit
from redquartz_common.model.policies import Overlap, Retry


class JobBuilder(DescribedBuilder):
    """Builds a JobDetail. Options have JobDetail's defaults, so unlike in Quartz, recovery is on."""

    @classmethod
    def create(cls, job: JobCode | str | None = None) -> Self:
        return cls() if job is None else cls().of_type(job)

    new_job = create

    @classmethod
    def from_job(cls, job: JobDetail) -> Self:
        """Create a builder with the options of `job`, like Quartz's `JobDetail.getJobBuilder`."""
        if not isinstance(job, JobDetail):
            raise InvalidValueError(f"from_job takes a JobDetail, not {job!r:.80}.")
        # The spec has the stored form of these options, which the constructor does not accept.
        options = job.spec() | {
            name: getattr(job, name) for name in ("timeout", "deadline", "retry", "limits")
        }
        options["name"] = job.key
        return cls(**options).set_job_data(job.job_data_map)

    def _set_options(self, **options: Any) -> Self:
        # Validate now, so that the call that passed an invalid value raises.
        JobDetail(**{"job": "unset", "name": "unset", **options})
        return super()._set_options(**options)

    def of_type(self, job: JobCode | str) -> Self:
        return self._set_options(job=job)

    def with_identity(self, name: str | JobKey, group: str | None = None) -> Self:
        return self._set_options(name=name, group=group)

    def store_durably(self, durable: bool = True) -> Self:
        return self._set_options(durable=durable)

    def request_recovery(self, recover: bool = True) -> Self:
        return self._set_options(requests_recovery=recover)

    def persist_job_data_after_execution(self, persist: bool = True) -> Self:
        return self._set_options(stateful=persist)

    def disallow_concurrent_execution(self, disallow: bool = True) -> Self:
        return self.with_overlap(Overlap.WAIT if disallow else Overlap.ALLOW)

    def with_overlap(self, overlap: Overlap | str) -> Self:
        return self._set_options(overlap=overlap)

    def in_queue(self, queue: str) -> Self:
        return self._set_options(queue=queue)

    def with_timeout(self, timeout: timedelta | str | None) -> Self:
        return self._set_options(timeout=timeout)

    def with_deadline(self, deadline: timedelta | str | None) -> Self:
        return self._set_options(deadline=deadline)

    def run_isolated(self, isolated: bool = True) -> Self:
        return self._set_options(isolated=isolated)

    def with_limits(self, *limits: Limit) -> Self:
        return self._set_options(limits=limits)

    def with_fairness_key(self, fairness_key: str | None) -> Self:
        return self._set_options(fairness_key=fairness_key)

    def with_retry(self, retry: Retry | None) -> Self:
        return self._set_options(retry=retry)

    def on_success(self, *jobs: JobRef) -> Self:
        return self._set_options(on_success=jobs)

    def on_failure(self, *jobs: JobRef) -> Self:
        return self._set_options(on_failure=jobs)

    def build(self) -> JobDetail:
        if "job" not in self._options:
            raise InvalidValueError("The job has no code. Pass its class to JobBuilder.create or of_type.")
        return JobDetail(**self._options)
