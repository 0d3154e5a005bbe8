"""Interrupt a trainer whose time is up."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

has_rung = False
"""If so, the trainer was left halfway, and this process takes no other job."""


class TimeIsUp(BaseException):
    """It is no `Exception`, so the trainer's own handlers let it pass."""


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Raise `TimeIsUp` in the block, which runs in the main thread, once it takes `seconds`."""
    if seconds is None:
        yield
        return
    before = signal.signal(signal.SIGALRM, _ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@contextmanager
def paused() -> Iterator[None]:
    """Keep the time that the block takes from counting."""
    seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, seconds_left)


def _ring(*_: object) -> None:
    global has_rung
    has_rung = True
    raise TimeIsUp
