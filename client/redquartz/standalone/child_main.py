"""The program that a worker's supervisor starts for each child process."""

import sys

from redquartz.default_scheduler import set_default_scheduler
from redquartz.scheduler import Scheduler
from redquartz.standalone.process_setup import configure_process
from redquartz_worker.main import run_child_process
from redquartz_worker.settings import WorkerSettings


def main() -> None:
    log_format, log_level, socket_descriptor, pipe_descriptor = sys.argv[1:]
    del sys.argv[1:]  # A job module may parse the arguments.

    def create_client(settings: WorkerSettings) -> Scheduler:
        configure_process(log_format, log_level, settings.url)
        scheduler = Scheduler(settings.url, settings.namespace)
        set_default_scheduler(scheduler)
        return scheduler

    run_child_process(int(socket_descriptor), int(pipe_descriptor), create_client)


if __name__ == "__main__":
    main()
