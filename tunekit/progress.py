"""Times work, and reports its progress as log records, from which the command draws a bar."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MIN_TIMED_SECONDS = 0.5


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """Run `work`, and return the seconds that it took and its result."""
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def mean_seconds(work: Callable[[], object]) -> float:
    """Run `work` repeatedly, and return the mean seconds of a run.

    The first run is left out, since it chooses kernels and allocates memory.
    """
    work()
    runs: list[float] = []
    while sum(runs) < _MIN_TIMED_SECONDS:
        runs.append(timed(work)[0])
    return sum(runs) / len(runs)


def with_progress(
    items: Iterable[T], total: int, message: str, size: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """Log `message`, and yield `items` with a DEBUG record for each.

    A record's `progress` is `(done, total)`, where each item adds its `size` to `done`.
    """
    logger.info("%s", message)
    done = 0
    try:
        for item in items:
            done += size(item)
            logger.debug("%d of %d", done, total, extra={"progress": (done, total)})
            yield item
    finally:
        logger.debug("Ended", extra={"progress": (total, total)})
