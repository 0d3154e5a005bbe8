"""Starts a host, the process that forks and ends the processes of jobs, and talks to it."""

import os
import subprocess
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any, Generic, Literal, TypeVar

from tunekit.adapters.recording import TrialError
from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_source import PROCESS_DIED
from tunekit.shielding import REAPER_MARK

T = TypeVar("T")

Send = Callable[[T], None]
"""Sends an item from a job's process, and waits. It raises `JobStopped` if the job is to end."""
Message = tuple[Literal["item", "result", "lost", "restart"], Any]
"""What a host says: an item, the result, any error that lost the job, or the next `Preload`."""

_POLL_SECONDS = 0.1
_CLEAN_UP_SECONDS = 10
# Ray kills the children of an actor that ends. Under a shell, the host lives to end its job.
_UNDER_A_SHELL = ["sh", "-c", '"$@"; exit', "sh"]


class ProcessLost(TrialError):
    """The job's process died, or was given up."""


@dataclass(frozen=True)
class Request(Generic[T]):
    """A request to run `work` in the folder of `trial`. Each item that it sends is answered."""

    work: Callable[[JobConfig, Send[T]], T]
    config: JobConfig
    trial: int


@dataclass(frozen=True)
class Preload:
    """What a host imports besides torch. It gives up whichever makes it unsafe to fork."""

    trainer: bool = True
    late_imports: bool = True


class HostClient:
    """Has a host run one request at a time. None of its processes outlives this one for long."""

    def __init__(self) -> None:
        self._start(Preload())

    def run(
        self, request: Request[T], give_up: Callable[[], object] = lambda: False
    ) -> Generator[T, None, None]:
        """Yield each item that the work sends, and then what it returns. Raises `ProcessLost`.

        Closing the generator raises `JobStopped` in the work, and waits for it to unwind.

        Args:
            give_up: It is asked ten times a second, and the job is lost once its answer is true.
        """
        kind, value = self._ask(request, give_up)
        while kind == "restart":
            self.close()
            self._start(value)
            kind, value = self._ask(request, give_up)
        while kind == "item":
            try:
                yield value
            except GeneratorExit:
                with suppress(ProcessLost):
                    self._ask(False, give_up)
                raise
            kind, value = self._ask(True, give_up)
        if kind == "lost":
            raise value or ProcessLost(PROCESS_DIED)
        yield value

    def close(self) -> None:
        """End the host, which first kills any job and tidies its folder."""
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_CLEAN_UP_SECONDS)

    def _start(self, preload: Preload) -> None:
        self._connection, host_end = Pipe()
        host = [sys.executable, "-P", "-m", "tunekit.engine.host", str(host_end.fileno())]
        with host_end:
            self._process = subprocess.Popen(
                [*_UNDER_A_SHELL, *host],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[host_end.fileno()],
                # Without its mark the reaper spares it, and it ends by itself once it has tidied.
                env={name: value for name, value in os.environ.items() if name != REAPER_MARK},
                start_new_session=True,  # Ctrl-C is for this process, which then ends that one.
            )
        self._connection.send((preload, sys.path))

    def _ask(self, message: object, give_up: Callable[[], object]) -> Message:
        try:
            self._connection.send(message)
            while not self._connection.poll(_POLL_SECONDS):
                if give_up():
                    raise ProcessLost(PROCESS_DIED)
            return self._connection.recv()
        except (EOFError, OSError):
            raise ProcessLost(PROCESS_DIED) from None
