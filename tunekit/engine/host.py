"""The process between a job and whoever asked for it.

It runs no trial itself, so it stays clean, and each job is forked from it. It fills the job's
folder with the user's files, redacts its output, and kills all that the job leaves running.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

from tunekit.adapters.mlflow_store import StoreRedactor
from tunekit.adapters.overlay import plan_overlay
from tunekit.adapters.program import signal_descendants
from tunekit.adapters.workspace import Overlay
from tunekit.data.cache import lock_for
from tunekit.engine.host_client import Message, Preload, Request
from tunekit.engine.job_server import JobDone, NewSecret, serve_jobs
from tunekit.engine.preloading import UnsafeToFork, preload_modules, preload_torch, preload_trainer
from tunekit.redaction import RedactedLog, Redactor
from tunekit.shielding import TERMINATING

_START_METHOD = "TUNEKIT_START_METHOD"
"""The variable that can ask for `spawn`, the default where forking is unsafe, as on macOS."""

_POLL_SECONDS = 0.1
_UNWINDING_SECONDS = 10
"""A job that has been stopped is killed if it has not ended by then."""
_PIPE_BYTES = 2**16


class _JobProcess:
    """The leader of a process group, whose output goes into a pipe."""

    def __init__(self, start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self.connection, job_end = context.Pipe()
        self.output, job_output = context.Pipe(duplex=False)
        os.set_blocking(self.output.fileno(), False)
        with job_end, job_output:
            self._process = context.Process(target=serve_jobs, args=[job_end, job_output])
            self._process.start()

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def copy_output(self, log: RedactedLog) -> None:
        """Copy as much as a pipe holds, which is all that was printed before this call."""
        with suppress(BlockingIOError):
            log.write(os.read(self.output.fileno(), _PIPE_BYTES))

    def kill(self, log: RedactedLog, is_done: bool) -> None:
        if not is_done:  # Launchers such as torchrun start their workers in groups of their own.
            signal_descendants(self._process.pid, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.copy_output(log)
        for each in (self.connection, self.output, self._process):
            each.close()


class _Host:
    """Answers the requests of one `HostClient`."""

    def __init__(self, client: Connection, preload: Preload) -> None:
        self.busy = threading.Lock()
        """The lock that is held while there is a job to kill, or a folder to tidy."""
        self._client = client
        self._preload = preload
        usual = "fork" if sys.platform == "linux" else "spawn"
        self._start_method = os.environ.get(_START_METHOD, usual)
        self._job: _JobProcess | None = None
        self._has_preloaded = False
        self._late_imports: list[str] = []
        self._secrets: set[str] = set()
        """The secrets that jobs have set, which a reused process does not set again."""

    def answer(self, request: Request[Any]) -> Message:
        """Run a request to its end, and return the last message about it."""
        config = request.config
        forks_each_job = self._start_method == "fork" and not config.reuses_processes
        if forks_each_job and (reduced := self._import_ahead(request)):
            return "restart", reduced
        redactor = Redactor(config.env)
        for secret in self._secrets:
            redactor.add(secret)
        log = RedactedLog(config.folder.output(request.trial), redactor)
        own_runs = StoreRedactor(config.folder.own_runs(request.trial), redactor)
        with self.busy, _opened_workspace(request, self._client), closing(log):
            job = self._job = self._job or _JobProcess(self._start_method)
            done = None
            try:
                done = self._relay(job, request, log, own_runs, redactor)
            finally:
                if not (done and done.is_reusable and config.reuses_processes):
                    self._job = None
                    job.kill(log, is_done=done is not None)
                own_runs.redact_all()
        if done is None:
            return "lost", None
        self._late_imports = done.late_imports if self._preload.late_imports else []
        return "result", done.result

    def _import_ahead(self, request: Request[Any]) -> Preload | None:
        """Import what jobs need. If that rules out forking, return what the next host imports."""
        try:
            if not self._has_preloaded:
                self._has_preloaded = True
                preload_torch(request.config)
                if self._preload.trainer:
                    preload_trainer(request.config)
        except UnsafeToFork:
            return replace(self._preload, trainer=False)
        try:
            if self._late_imports:
                preload_modules(self._late_imports)
        except UnsafeToFork:
            return replace(self._preload, late_imports=False)
        return None

    def _relay(
        self,
        job: _JobProcess,
        request: Request[Any],
        log: RedactedLog,
        own_runs: StoreRedactor,
        redactor: Redactor,
    ) -> JobDone | None:
        """Pass items and answers on until the job is done, or dies. The client's end raises."""
        deadline = math.inf
        with suppress(OSError):
            job.connection.send(request)
        while time.monotonic() < deadline:
            is_alive = job.is_alive()
            ready = wait([self._client, job.connection, job.output], _POLL_SECONDS)
            job.copy_output(log)
            if self._client in ready:
                goes_on = self._client.recv()
                if not goes_on:
                    deadline = time.monotonic() + _UNWINDING_SECONDS
                with suppress(OSError):
                    job.connection.send(goes_on)
            elif job.connection in ready:
                try:
                    message = job.connection.recv()
                except (EOFError, OSError):
                    break
                if isinstance(message, JobDone):
                    return message
                if isinstance(message, NewSecret):
                    self._secrets.add(message.value)
                    redactor.add(message.value)
                    own_runs.redact_all()
                    with suppress(OSError):
                        job.connection.send(True)
                else:
                    own_runs.redact_changed()
                    self._client.send(("item", message))
            elif not is_alive:  # Its own children may still hold the connection open.
                break
        return None


@contextmanager
def _opened_workspace(request: Request[Any], client: Connection) -> Iterator[None]:
    config = request.config
    workspace = config.workspace(request.trial)
    downloads = config.downloads

    def plan() -> Overlay:
        shared = config.shared_places()
        with lock_for(downloads.files):
            return plan_overlay(
                workspace,
                config.working_dir,
                downloads,
                shared,
                config.spec_file,
                config.named_above,
            )

    with config.folder.used_by_a_job():
        if client.poll():  # It has gone, so the folder may be another driver's by now.
            raise EOFError
        with workspace.opened(plan) if config.has_own_code else nullcontext():
            yield


def _exit_with_the_client(client_pipe: int, host: _Host) -> None:
    """End the host once its client has gone, even from within an import that never ends."""
    os.read(client_pipe, 1)
    with host.busy:
        os._exit(0)


def main() -> None:
    """Serve the client whose connection is the file descriptor in the first argument."""
    for number in TERMINATING:
        signal.signal(number, lambda *_: None)
    client = Connection(int(sys.argv[1]))
    client_pipe = os.dup(0)
    os.register_at_fork(after_in_child=client.close)
    os.set_inheritable(client.fileno(), False)
    devnull = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 2):  # An import may print a secret, and no log would redact it.
        os.dup2(devnull, descriptor)
    with suppress(EOFError, ConnectionError):
        preload, path = client.recv()
        sys.path += [folder for folder in path if folder not in sys.path]
        host = _Host(client, preload)
        threading.Thread(
            target=_exit_with_the_client, args=[client_pipe, host], daemon=True
        ).start()
        while True:
            request = client.recv()
            if isinstance(request, Request):  # Or it answers a job that has died.
                try:
                    client.send(host.answer(request))
                except Exception as error:  # If that is the client's end, this raises again.
                    client.send(("lost", error))
    os._exit(0)


if __name__ == "__main__":
    main()
