"""Implements `doctor`, which runs every check on a namespace and its server."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from redquartz.client import Client
from redquartz.diagnosis.checks import alerts, cluster, jobs, limits, outbox, server
from redquartz.diagnosis.models import Checkup, Finding, Level
from redquartz.inspection import Inspector, SchedulerStatus
from redquartz_common.errors import FormatError
from redquartz_common.redaction import mask_text

DEFAULT_OVERDUE_AFTER = timedelta(seconds=30)


def _check_namespace(
    inspector: Inspector, status: SchedulerStatus, overdue_after: timedelta
) -> Iterator[Finding]:
    requirements = inspector.health.sample_requirements()
    yield from cluster.check_leader(status)
    yield from cluster.check_workers(status)
    yield from cluster.check_clocks(inspector, status)
    yield from cluster.check_clock_step(inspector, status)
    yield from cluster.check_versions(status)
    yield from cluster.check_queues(inspector, status, requirements)
    yield from cluster.check_consumer_groups(inspector, status)
    yield from cluster.check_classes(inspector, status, requirements)
    yield from outbox.check_outboxes(inspector, status.now)
    yield from limits.check_limits(inspector, status)
    yield from jobs.check_pauses(inspector)
    yield from jobs.check_trigger_errors(inspector, status)
    yield from jobs.check_overdue(inspector, status, overdue_after)
    yield from jobs.check_failing_jobs(inspector, status)
    yield from jobs.check_dead_runs(inspector, status)
    yield from alerts.check_alerts(inspector, status)


def doctor(scheduler: Client, overdue_after: timedelta = DEFAULT_OVERDUE_AFTER) -> Checkup:
    """Check the server, the processes and the jobs. Raises if Redis is unreachable or rejects the login.

    A run is overdue if it has not started `overdue_after` past its time, or immediately without a leader.
    """
    inspector, now = Inspector(scheduler), datetime.now(UTC)
    server_info = inspector.health.get_server_info()
    version_finding = server.check_version(server_info)
    findings = [version_finding, *server.check_configuration(inspector, server_info)]
    if version_finding.level is not Level.FAULT:  # An old server cannot run the scripts that read the rest.
        try:
            status = inspector.get_status()
            now = status.now
            findings += _check_namespace(inspector, status, overdue_after)
        except FormatError as error:
            findings.append(
                Finding("format", Level.FAULT, str(error), "Run the same release of Red Quartz everywhere.")
            )
    findings.sort(key=lambda finding: list(Level).index(finding.level))
    masked_findings = [replace(finding, text=mask_text(finding.text)) for finding in findings]
    return Checkup(now, findings[0].level is not Level.FAULT, masked_findings)
