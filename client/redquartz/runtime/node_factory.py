"""Creates a scheduler node for a client, and gives its alerts access to `why`."""

from functools import partial

from redquartz.client import Client
from redquartz_common.errors import CorruptRecordError, NotFoundError
from redquartz_common.timing import from_ms
from redquartz_node.alerts.targets import AlertSettings
from redquartz_node.node import LEASE_S, Node


def explain_job(client: Client, job: str, scheduled_ms: int | None) -> str:
    """Return `why`'s answer as text, or "" if the job cannot be read."""
    from redquartz.diagnosis import why  # It is slow to import, and most nodes never need it.

    try:
        explanation = why(client, job, None if scheduled_ms is None else from_ms(scheduled_ms))
    except (NotFoundError, CorruptRecordError):
        return ""
    return "\n".join(f"{answer.text} {answer.advice}".strip() for answer in explanation.answers)


def create_node(
    client: Client, lease_s: float = LEASE_S, alert_settings: AlertSettings | None = None
) -> Node:
    """Create a node. `alert_settings` defaults to the URLs in the environment."""
    return Node(
        client.url,
        client.namespace,
        client.listener_manager,
        lease_s=lease_s,
        alert_settings=alert_settings or AlertSettings.from_urls(),
        explain=partial(explain_job, client),
    )
