"""Run work ahead of its consumer, in order and in bounded memory."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from tunekit.shielding import TERMINATING

A = TypeVar("A")
B = TypeVar("B")

_POLL_SECONDS = 0.2


def usable_cores() -> int:
    """Return the cores that this process may use, by its affinity and its container's limit."""
    from loky import cpu_count

    return cpu_count()


@contextmanager
def on_usable_cores() -> Iterator[None]:
    """Have Arrow, and all work that goes by `pyarrow.cpu_count`, take the `usable_cores`.

    Arrow knows nothing of containers, and obeys `OMP_NUM_THREADS`, which Ray sets to 1 for every
    submitted job.
    """
    import pyarrow as pa

    before = pa.cpu_count()
    pa.set_cpu_count(usable_cores())
    try:
        yield
    finally:
        pa.set_cpu_count(before)


def map_ahead(
    function: Callable[[A], B],
    items: Iterable[A],
    workers: int,
    processes: bool = False,
    on_leaving: Callable[[], object] = lambda: None,
) -> Iterator[B]:
    """Yield `function(item)` for each item in order, computed by `workers` threads or processes.

    Threads start at once, but share Python's lock. Processes take a second to start, and do not.
    Work that has begun is awaited, so `on_leaving` can tell it to give up. Only an interruption
    leaves slow threads to finish by themselves.
    """
    pending: deque[Future[B]] = deque()
    pool: Any = _processes(workers) if processes else ThreadPoolExecutor(workers)
    is_interrupted = False
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        on_leaving()
        if processes:
            pool.shutdown(kill_workers=is_interrupted or bool(pending))
        else:
            pool.shutdown(wait=not is_interrupted, cancel_futures=True)


def _processes(workers: int) -> Executor:
    # Unlike multiprocessing's, loky's workers neither fork this process nor run its script again.
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        workers, timeout=10, initializer=_start_worker, initargs=(os.getpid(),)
    )


def _start_worker(parent: int) -> None:
    """Leave signals to the parent, and end with it however it ends."""

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    for number in (signal.SIGINT, *TERMINATING):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
