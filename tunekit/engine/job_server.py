"""The job's side of a host: the process that runs its requests, and the messages that it sends."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from tunekit.adapters.program import signal_descendants
from tunekit.contract import JobStopped
from tunekit.engine.device import has_broken_device
from tunekit.engine.host_client import Request
from tunekit.engine.preloading import LateImports
from tunekit.engine.process import has_timed_out
from tunekit.redaction import is_secret_name
from tunekit.shielding import TERMINATING


@dataclass(frozen=True)
class JobDone:
    """A job's last message."""

    result: Any
    late_imports: list[str]
    is_reusable: bool
    """Whether its process could take another job."""


@dataclass(frozen=True)
class NewSecret:
    """A job has put this into its environment, as `load_dotenv` does, and may go on to print it."""

    value: str


def serve_jobs(host: Connection, output: Connection) -> None:
    """Run the host's requests until it kills this process. This is a job's main function."""
    os.setpgid(0, 0)
    threading.Thread(target=_die_with_the_host, daemon=True).start()
    for number in TERMINATING:
        signal.signal(number, signal.SIG_DFL)
    atexit._clear()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(output.fileno(), descriptor)
        stream = os.fdopen(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)
        setattr(sys, name, stream)
    output.close()
    sending = threading.Lock()
    _announce_secrets(host, sending)
    while True:
        host.send(_run(host.recv(), host, sending))


def _announce_secrets(host: Connection, sending: threading.Lock) -> None:
    """Have the host hear of each secret variable that this process sets, before it is printed."""
    pid = os.getpid()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv" and os.getpid() == pid:
            name, value = map(os.fsdecode, arguments)
            if is_secret_name(name):
                with sending:
                    host.send(NewSecret(value))
                    host.recv()

    sys.addaudithook(hook)


def _run(request: Request[Any], host: Connection, sending: threading.Lock) -> JobDone:
    is_stopped = False

    def send(item: object) -> None:
        nonlocal is_stopped
        with sending:  # A trainer may report from any of its threads.
            if not is_stopped:
                _flush()
                host.send(item)
                is_stopped = not host.recv()
        if is_stopped:
            raise JobStopped

    imports = LateImports()
    result = None
    with suppress(JobStopped):
        result = request.work(request.config, send)
    _flush()
    is_reusable = not (has_broken_device() or has_timed_out())
    return JobDone(result, imports.names(), is_reusable)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _die_with_the_host() -> None:
    if host := multiprocessing.parent_process():
        host.join()
    signal_descendants(os.getpid(), signal.SIGKILL)
    os.killpg(0, signal.SIGKILL)
