"""Interrupt a trainer whose time is up."""

import signal
import time
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")

has_rung = False
"""If so, the trainer was left halfway, and this process takes no other job."""


class TimeIsUp(BaseException):
    """It is no `Exception`, so the trainer's own handlers let it pass."""


def within(seconds: float | None, items: Iterator[T]) -> Iterator[T]:
    """Only the time spent on making them counts. It has to run in the main thread."""
    while seconds is not None:
        began, before = time.monotonic(), signal.signal(signal.SIGALRM, _ring)
        try:
            signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
            item = next(items)
        except StopIteration:
            return
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
        seconds -= time.monotonic() - began
        yield item
    yield from items


def _ring(*_: object) -> None:
    global has_rung
    has_rung = True
    raise TimeIsUp
