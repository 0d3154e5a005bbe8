"""Progress of long work, sent as log records, so that the command line can draw a bar."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")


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
