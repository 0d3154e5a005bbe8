"""Keeps helper processes alive through a signal that is sent to every process of a job.

A clean stop needs them, and each of them ends with the process that started it.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATING = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def shielded() -> Iterator[None]:
    """Start processes that have these signals blocked from their first instruction on."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unshield() -> None:
    """Let these signals reach this thread again, and the processes that it starts."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINATING)
