"""Turn Ctrl-C, SIGTERM and `tunekit stop` into a request, which the search takes up when ready."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from tunekit.data.storage import StorageError
from tunekit.ledger.folder import SearchFolder

_POLL_SECONDS = 0.5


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


@contextmanager
def stop_when_asked(folder: SearchFolder, request: StopRequest) -> Iterator[None]:
    """The request is a file, so that it can come from any machine that sees the folder."""
    ended = threading.Event()

    def listen() -> None:
        while not (ended.wait(_POLL_SECONDS) or request):
            with suppress(OSError, StorageError):
                if folder.read(folder.stop_request) is not None:
                    request.signal_number = request.signal_number or signal.SIGTERM

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
