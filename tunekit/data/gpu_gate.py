"""Lets one trial have a shared GPU to itself for a moment, while the others wait."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tunekit.data.cache import cache_folder, digest

_LONGEST_WAIT = 30
"""After so many seconds a trial goes on, since the one that closed the gate may hang."""


class GpuGate:
    """A gate that all processes on one GPU pass before each step and each batch of images.

    It is closed while a marker exists and its lock is held, so a process that dies leaves it open.
    """

    def __init__(self) -> None:
        gpu = digest([socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")])
        self._marker = cache_folder() / "gates" / gpu

    def wait(self) -> None:
        """Return once the gate is open."""
        if self._marker.exists():
            with self._locked():
                self._marker.unlink(missing_ok=True)

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Make all others wait during the block, which must not pass the gate itself."""
        with self._locked():
            self._marker.touch()
            try:
                yield
            finally:
                self._marker.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._marker.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(Path(f"{self._marker}.lock"))
        with suppress(Timeout):
            lock.acquire(_LONGEST_WAIT)
        try:
            yield
        finally:
            lock.release()
