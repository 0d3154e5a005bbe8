"""How long work takes, and its progress as log records, from which the command line draws a bar."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

_TIMED_SECONDS = 0.5


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def mean_seconds(work: Callable[[], object]) -> float:
    """Its seconds. The first run is left out, since it chooses kernels and takes memory."""
    work()
    runs: list[float] = []
    while sum(runs) < _TIMED_SECONDS:
        runs.append(timed(work)[0])
    return sum(runs) / len(runs)


def with_progress(
    items: Iterable[T], total: int, message: str, size: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """Yield `items`. Each gives a DEBUG record whose `progress` is (done, total)."""
    logger.info("%s", message)
    done = 0
    try:
        for item in items:
            done += size(item)
            logger.debug("%d of %d", done, total, extra={"progress": (done, total)})
            yield item
    finally:
        logger.debug("Ended", extra={"progress": (total, total)})
