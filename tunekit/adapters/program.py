"""Runs another program, passes on what it prints, and ends all the processes that it starts."""

import ctypes
import os
import selectors
import signal
import socket
import subprocess
import sys
import termios
import time
import tty
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Self

import psutil

GRACE_SECONDS = 5.0
"""The time between SIGTERM and SIGKILL."""
TAIL_BYTES = 2**16
"""So much of the end of the output is kept. It is also the length at which a line is cut."""

_POLL_SECONDS = 0.05
_ENDING_SECONDS, _KILL_SECONDS = 2.0, 1.0
_ROWS_AND_COLUMNS = 50, 250
"""A progress bar cuts its metrics off at the terminal's edge."""
_PR_SET_CHILD_SUBREAPER = 36


def signal_descendants(pid: int, number: signal.Signals) -> None:
    """Send a signal to every process below `pid`, whatever group or session it is in."""
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.send_signal(number)


class Program:
    """A running program. Leaving its `with` block ends every descendant of this process.

    Its standard output is a terminal, since most languages hold their lines back from a pipe. Both
    its streams are copied to this process's own, a whole line at a time, so that neither can cut
    into a secret in the other.

    Attributes:
        tail: The end of what it has printed.
        is_ending: Whether it is likely to end by itself, and is given a moment for that.
    """

    def __init__(self, words: Sequence[str], variables: Mapping[str, str]) -> None:
        if sys.platform == "linux":  # Orphans then become this process's children.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        terminal, stdout = os.openpty()
        tty.setraw(stdout)
        termios.tcsetwinsize(stdout, _ROWS_AND_COLUMNS)
        pipe, stderr = os.pipe()
        self._selector = selectors.DefaultSelector()
        for stream, descriptor in enumerate((terminal, pipe)):
            self._selector.register(descriptor, selectors.EVENT_READ, stream)
        self._listener: socket.socket | None = None
        self._open = {terminal, pipe}
        self._pending = [b"", b""]
        self.tail = b""
        self.is_ending = False
        try:
            self._process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=variables
            )
        except OSError:
            self._close()
            raise
        finally:
            os.close(stdout)
            os.close(stderr)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _text in self._end():
            pass
        self._close()

    @property
    def status(self) -> int:
        """The program's exit status, once `output` is exhausted. A signal's number is negative."""
        return self._process.returncode

    def output(self, listener: socket.socket) -> Iterator[str | None]:
        """Yield what is printed, in whole lines, and None whenever `listener` has a request.

        A line that a carriage return redraws is yielded as each of its versions.
        """
        self._listener = listener
        self._selector.register(listener, selectors.EVENT_READ)
        while self._process.poll() is None:
            yield from self._read(_POLL_SECONDS if self._open else 0.001)
        yield from self._end()

    def _end(self) -> Iterator[str | None]:
        """End what still runs, politely and then firmly, and yield its last words."""
        if self._listener:
            self._selector.unregister(self._listener)
            self._listener = None
        deadline = time.monotonic() + (_ENDING_SECONDS if self.is_ending else 0)
        while self._process.poll() is None and time.monotonic() < deadline:
            yield from self._read(0.005)
        for number, seconds in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, _KILL_SECONDS)):
            if self._has_processes():
                signal_descendants(os.getpid(), number)
                deadline = time.monotonic() + seconds
                while self._has_processes() and time.monotonic() < deadline:
                    yield from self._read(0.005)
        while self._open and self._selector.select(_POLL_SECONDS):
            yield from self._read(0)

    def _has_processes(self) -> bool:
        if self._process.poll() is None:
            return True
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            return True
        return False

    def _read(self, timeout: float) -> Iterator[str | None]:
        for key, _ in self._selector.select(timeout):
            if key.data is None:
                yield None
                continue
            chunk = b""
            with suppress(OSError):  # A terminal's end is an error.
                chunk = os.read(key.fd, TAIL_BYTES)
            if not chunk:
                self._selector.unregister(key.fd)
                self._open.remove(key.fd)
                os.close(key.fd)
            if lines := self._whole_lines(key.data, chunk):
                self.tail = (self.tail + lines)[-TAIL_BYTES:]
                sys.stdout.buffer.write(lines)
                sys.stdout.buffer.flush()
                yield lines.decode(errors="replace")

    def _whole_lines(self, stream: int, chunk: bytes) -> bytes:
        """Add `chunk` to a stream, and take what is whole. An empty one ends the stream."""
        pending = self._pending[stream] + chunk
        if pending and not chunk:
            pending += b"\n"
        end = max(pending.rfind(b"\n") + 1, pending.rfind(b"\r", 0, -1))
        if len(pending) - end > TAIL_BYTES:
            end = len(pending)
        self._pending[stream] = pending[end:]
        return pending[:end]

    def _close(self) -> None:
        self._selector.close()
        for descriptor in self._open:
            os.close(descriptor)
