"""Work that runs ahead of its consumer, in order and in bounded memory."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def map_ahead(
    function: Callable[[A], B],
    items: Iterable[A],
    workers: int,
    processes: bool = False,
    on_leaving: Callable[[], object] = lambda: None,
) -> Iterator[B]:
    """Threads start at once, but share Python's lock. Processes take a second, and do not.

    Work that has been handed out is always awaited, so `on_leaving` can tell it to give up.
    """
    pending: deque[Future[B]] = deque()
    with _processes(workers) if processes else ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            on_leaving()


def _processes(workers: int) -> Executor:
    # Unlike multiprocessing's, loky's workers neither fork this process nor run its script again.
    from loky import ProcessPoolExecutor

    ignore_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    return ProcessPoolExecutor(workers, timeout=10, **ignore_ctrl_c)
