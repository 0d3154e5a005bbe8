"""Keeps helper processes alive through a signal that is sent to every process of a job.

A clean stop needs them, and each of them ends with the process that started it.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATING = (signal.SIGTERM, signal.SIGHUP)
"""The signals by which a scheduler or a closed terminal ends a command."""

REAPER_MARK = "TUNEKIT_RAY"
"""The variable that marks the processes of a local Ray, which its reaper kills."""


@contextmanager
def shielded() -> Iterator[None]:
    """Block the terminating signals, so that processes started in the block never get them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unshield() -> None:
    """Let the terminating signals reach this thread again, and the processes that it starts."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINATING)
