"""The process-wide settings of a node, a supervisor or a child."""

import faulthandler
import signal
import sys

from redquartz.logs import log_to_stderr


def configure_process(log_format: str, log_level: str, url: str) -> None:
    """Send logs to stderr, and make SIGUSR1 write the stack of every thread there."""
    log_to_stderr(log_format, log_level, url)
    faulthandler.register(signal.SIGUSR1, chain=callable(signal.getsignal(signal.SIGUSR1)))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
