"""How long work takes, and its progress as log records, from which the command line draws a bar."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def counted(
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
