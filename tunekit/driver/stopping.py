"""Turns Ctrl-C, SIGTERM, SIGHUP and `tunekit stop` into a request to stop."""

import logging
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from tunekit.data.storage import StorageError
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.shielding import TERMINATING

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_STUCK_SECONDS = 3.0
_SIGNAL_SECONDS = 0.5
"""How much sooner than this process another may get a signal that is sent to all."""


class Abandoned(KeyboardInterrupt):
    """A stop ended work that records nothing, such as the preparation of data."""


@dataclass
class StopRequest:
    """A search takes the request up when it is ready, except within `interrupting`."""

    signal_number: int | None = None
    error: UserError | None = None
    """What the user is told, if the search has stopped itself."""
    has_handlers: bool = False
    _interrupts: bool = False

    def __bool__(self) -> bool:
        return self.signal_number is not None

    def ask(self, signal_number: int) -> None:
        """Request a stop, from any thread."""
        self.signal_number = self.signal_number or signal_number
        if not (self._interrupts and self.has_handlers):
            return
        if threading.current_thread() is threading.main_thread():
            self._interrupts = False  # Nothing may interrupt the tidying up.
            raise Abandoned
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def wait(self, seconds: float) -> bool:
        """Return whether a stop is requested within that time."""
        deadline = time.monotonic() + seconds
        while not self and time.monotonic() < deadline:
            time.sleep(0.01)
        return bool(self)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Within the block, a request raises `Abandoned` at once."""
        self._interrupts = True
        if self:
            self._interrupts = False
            raise Abandoned
        try:
            yield
        except (Exception, Abandoned) as error:
            self._interrupts = False
            if not self.wait(0 if isinstance(error, UserError) else _SIGNAL_SECONDS):
                raise
            traceback.clear_frames(error.__traceback__)  # Generators then end their workers.
        finally:
            self._interrupts = False
        if self:
            raise Abandoned


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """A second Ctrl-C ends the process at once, which loses no more than a crash does."""
    request = StopRequest(has_handlers=threading.current_thread() is threading.main_thread())

    def handle(number: int, _: object) -> None:
        if request and number == signal.SIGINT:
            os._exit(128 + number)
        request.ask(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    with ExitStack() as handlers:
        for number in numbers if request.has_handlers else []:
            handlers.callback(signal.signal, number, signal.signal(number, handle))
        yield request


@contextmanager
def exit_without_cluster(request: StopRequest, is_reachable: Callable[[], bool]) -> Iterator[None]:
    """End the process if a signal asks it to stop and its cluster has gone, as under SLURM.

    Ray's calls then block for a minute, during which Python runs no handler, and Ray ends the
    process after that. The ledger is whole at every moment, so nothing is lost.
    """
    if not request.has_handlers:
        yield
        return
    ended, (reader, writer) = threading.Event(), socket.socketpair()

    def watch() -> None:
        with reader:
            received = (byte[0] for byte in iter(lambda: reader.recv(1), b""))
            number = next((each for each in received if each in (signal.SIGINT, *TERMINATING)), 0)
            while number and not ended.wait(_POLL_SECONDS):
                if not is_reachable() and not ended.wait(_STUCK_SECONDS):
                    logger.warning("Stopped, and the cluster has ended. The same command resumes")
                    os._exit(128 + number)

    with writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            ended.set()


@contextmanager
def stop_when_asked(folder: SearchFolder, request: StopRequest) -> Iterator[None]:
    """The request is a file, so that it can come from any machine that sees the folder."""
    ended = threading.Event()

    def listen() -> None:
        while not (ended.wait(_POLL_SECONDS) or request):
            with suppress(OSError, StorageError):
                if folder.read(folder.stop_request) is not None and not ended.is_set():
                    request.ask(signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
