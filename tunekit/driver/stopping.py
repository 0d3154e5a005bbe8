"""Stops a search cleanly, at any stage, on Ctrl-C, SIGTERM, SIGHUP or `tunekit stop`."""

import json
import logging
import os
import re
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from tunekit.data.storage import StorageError
from tunekit.environment import is_in_a_notebook
from tunekit.errors import TunekitError, UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.shielding import TERMINATING
from tunekit.spec.model import Spec

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_STUCK_SECONDS = 3.0
_SIGNAL_SECONDS = 0.5
"""Another process may get a signal that is sent to all this much sooner than this one does."""
_MENTIONS_A_SIGNAL = re.compile(
    r"(?i)sigterm|sighup|signal|terminated|hangup|-(1|15)\b|\b(129|143)\b"
)
_SIGNALLED_FAILURE_SECONDS, _OTHER_FAILURE_SECONDS = 1.0, 0.05

_NOTICE = ".preparing.json"
"""The file by which `tunekit stop` finds a command that has yet to lock its folder."""
_RENEW_SECONDS, _STALE_SECONDS = 2.0, 15.0
"""A notice that is not renewed for the longer time was left by a command that died."""
_ASK_SECONDS, _STOP_TIMEOUT_SECONDS = 0.2, 120


class Abandoned(KeyboardInterrupt):
    """A stop ended work that records nothing, such as the preparation of data."""


@dataclass
class StopRequest:
    """A flag that is true once a stop has been requested.

    A search acts on it when it is ready, except within `interrupting`.
    """

    signal_number: int | None = None
    error: UserError | None = None
    """The error for the user, if the search has stopped itself."""
    has_handlers: bool = False
    """Whether signals reach this request, which they do only in the main thread."""
    trials: set[int] = field(default_factory=set)
    """The trials that are to stop, while the search goes on."""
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

    def wait_after_failure(self, error: str) -> None:
        """Wait briefly for a stop that would explain a job's `error`.

        A signal that is sent to every process may reach a job before it reaches the driver. The
        job then dies, fails or returns early, and none of that says anything about its parameters.
        """
        if self.has_handlers:
            is_signalled = _MENTIONS_A_SIGNAL.search(error)
            self._wait(_SIGNALLED_FAILURE_SECONDS if is_signalled else _OTHER_FAILURE_SECONDS)

    def wait_after_death(self) -> None:
        """Wait briefly for a stop that would explain the death of a job's process."""
        if self.has_handlers:
            self._wait(_SIGNAL_SECONDS)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Let a request raise `Abandoned` at once, for as long as the block runs."""
        self._interrupts = True
        if self:
            self._interrupts = False
            raise Abandoned
        try:
            yield
        except (Exception, Abandoned) as error:
            self._interrupts = False
            if not self._wait(0 if isinstance(error, UserError) else _SIGNAL_SECONDS):
                raise
            traceback.clear_frames(error.__traceback__)  # Generators then end their workers.
        finally:
            self._interrupts = False
        if self:
            raise Abandoned

    def _wait(self, seconds: float) -> bool:
        """Return whether a stop is requested within that time."""
        deadline = time.monotonic() + seconds
        while not self and time.monotonic() < deadline:
            time.sleep(0.01)
        return bool(self)


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """Yield a request that SIGINT, SIGTERM and SIGHUP set.

    A second Ctrl-C ends the process at once, which loses no more than a crash does. A notebook's
    kernel is spared, since it holds the user's other work.
    """
    request = StopRequest(has_handlers=threading.current_thread() is threading.main_thread())

    def on_signal(number: int, _: object) -> None:
        if request and number == signal.SIGINT and not is_in_a_notebook():
            os._exit(128 + number)
        request.ask(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    with ExitStack() as handlers:
        if request.has_handlers:
            for number in numbers:
                previous = signal.signal(number, on_signal)
                handlers.callback(signal.signal, number, previous)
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
    ended = threading.Event()
    reader, writer = socket.socketpair()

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
    """Set `request` once `tunekit stop` asks for it.

    It asks with a file, so that it can run on any machine that sees the folder.
    """
    ended = threading.Event()

    def listen() -> None:
        while not (ended.wait(_POLL_SECONDS) or request):
            with suppress(OSError, StorageError):
                if folder.read(folder.stop_request) is not None and not ended.is_set():
                    request.ask(signal.SIGTERM)
                if (number := folder.read(folder.trial_stop_request) or b"").isdigit():
                    request.trials.add(int(number))

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@contextmanager
def stoppable_preparation(folder: SearchFolder, spec: Spec, request: StopRequest) -> Iterator[None]:
    """Let `tunekit stop` and signals end the block, and remove the folder again if it is new."""
    notice = folder.path / _NOTICE
    ended = threading.Event()
    local = Path(str(folder.address()).removeprefix("file://"))
    missing = list(takewhile(lambda path: not os.path.lexists(path), [local, *local.parents]))

    def write_notice() -> None:
        with suppress(OSError, StorageError):  # Such a folder is refused once it is needed.
            content = {"search": outline(spec), "time": time.time()}
            folder.write(notice, json.dumps(content).encode())

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            write_notice()

    with suppress(OSError, StorageError):
        if folder.read(folder.stop_request) is not None:
            folder.remove(folder.stop_request)
    write_notice()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        with stop_when_asked(folder, request), request.interrupting():
            yield
            with suppress(OSError, StorageError):
                if folder.read(folder.stop_request) is not None:
                    request.ask(signal.SIGTERM)
    finally:
        ended.set()
        renewer.join()
        with suppress(OSError, StorageError):
            _remove_stop_files(folder, notice)
            if local.is_absolute():  # Otherwise it is a URI.
                for path in missing:
                    path.rmdir()


def preparing_search(folder: SearchFolder) -> dict[str, Any] | None:
    """Return the `outline` of the search that a command is preparing in `folder`, if one is."""
    notice = folder.read(folder.path / _NOTICE)
    return json.loads(notice)["search"] if notice else None


def ask_until_stopped(folder: SearchFolder) -> None:
    """Ask the command that runs in `folder` to stop, and wait until it has."""
    began = renewed = time.monotonic()
    file = folder.path / _NOTICE
    seen = None
    while (notice := folder.read(file)) or folder.is_held():
        now = time.monotonic()
        if notice != seen:
            seen, renewed = notice, now
        elif notice and now - renewed > _STALE_SECONDS:
            folder.remove(file)
        if now - began > _STOP_TIMEOUT_SECONDS:
            place = folder.address()
            raise TunekitError(f"the search in {place} has been asked to stop, but still runs")
        if folder.read(folder.stop_request) is None:  # A driver that is starting clears it.
            folder.write(folder.stop_request, b"")
        time.sleep(_ASK_SECONDS)
    folder.remove(folder.stop_request)


def outline(spec: Spec) -> dict[str, Any]:
    """Return the fields of a search's result that are known before it has a ledger."""
    goal = {"metric": spec.goal.metric, "mode": spec.goal.mode}
    return {"name": spec.name, "task": str(spec.task), **goal, "epochs": spec.search.epochs}


def _remove_stop_files(folder: SearchFolder, notice: Path) -> None:
    for file in (folder.stop_request, notice):
        if folder.read(file) is not None:
            folder.remove(file)
        file.with_name(f".{file.name}.lock").unlink(missing_ok=True)
