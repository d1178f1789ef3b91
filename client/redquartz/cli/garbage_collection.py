"""Suspends the cyclic garbage collector during bulk operations."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the collector, and restore its state on exit.

    A bulk operation keeps several acyclic objects per job alive. The collector would traverse them
    repeatedly and free nothing, which costs about a third of the operation's time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
