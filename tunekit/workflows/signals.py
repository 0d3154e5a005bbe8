"""Turn Ctrl-C and SIGTERM into a request to stop, which the search takes up when it is ready."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal_number: int | None = None

    def __bool__(self) -> bool:
        return self.signal_number is not None


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """A second Ctrl-C ends the process at once, which loses no more than a crash does."""
    request = StopRequest()

    def handle(number: int, _: object) -> None:
        if request and number == signal.SIGINT:
            os._exit(128 + number)
        request.signal_number = request.signal_number or number

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, handle))
        yield request
