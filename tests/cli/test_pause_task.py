"""A task that a worker defines can be paused by name before its first call."""

import subprocess
import sys

import pytest

from redquartz import NotFoundError
from tests.limits import tasks
from tests.support.waiting import wait_until


def test_task_is_paused_before_first_call(scheduler, process_group, server, namespace, keys):
    process_group.start_worker("--processes", 1, modules=[tasks.__name__])
    wait_until(lambda: server.client.zcard(keys.workers))
    arguments = ["job", "pause", tasks.call_api.name, "--url", server.url, "--namespace", namespace]
    subprocess.run([sys.executable, "-m", "redquartz", *arguments], check=True, timeout=30)
    scheduler.pause_job(tasks.sync_contact.name)
    with pytest.raises(NotFoundError):
        scheduler.pause_job("undefined")
    scheduler.enqueue_many([tasks.call_api.bind(), tasks.sync_contact.bind("a")])
    wait_until(lambda: [run.state for run in scheduler.get_open_runs()] == ["paused", "paused"])
