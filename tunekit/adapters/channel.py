"""How a callback finds its trial: in the job's own process, or over a socket from a command's.

A request and its answer are a line of JSON each, on a connection of their own. A connection that
is closed without an answer says that the trial has been paused or pruned.
"""

import hashlib
import json
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tunekit.contract import Checkpoint, Context, Recorder
from tunekit.environment import private_folder

VARIABLE = "TUNEKIT_CHANNEL"
"""The variable that gives a command's processes the socket's path."""

_served: list[Context] = []


@contextmanager
def serving_context(context: Context) -> Iterator[None]:
    """Make `context` the `current_context` of this process, for the length of the block."""
    _served.append(context)
    try:
        yield
    finally:
        _served.pop()


def current_context() -> Context | None:
    """Return the context of the trial that this process belongs to, or None outside a search."""
    if _served:
        return _served[-1]
    if path := os.environ.get(VARIABLE):
        return Context(**_ask(path, {"kind": "context"}), recorder=_RemoteRecorder(path))
    return None


def checkpoint_path() -> str | None:
    """Return the file or folder that this process's trial goes on from, if there is one."""
    context = current_context()
    path = context.load_checkpoint() if context else None
    return str(path) if path else None


def scratch_folder() -> Path:
    """Return a folder for a checkpoint on its way, which all ranks of a trial agree on."""
    name = hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()[:16]
    return private_folder(Path(tempfile.gettempdir())) / name


class _RemoteRecorder(Recorder):
    def __init__(self, path: str) -> None:
        self._path = path

    def report(
        self, metrics: Mapping[str, float] | float, checkpoint: Checkpoint | None = None
    ) -> None:
        file = checkpoint and str(Path(str(checkpoint)).absolute())
        _ask(self._path, {"kind": "report", "metrics": metrics, "checkpoint": file})

    def load_checkpoint(self) -> Path | None:
        file = _ask(self._path, {"kind": "checkpoint"})
        return Path(file) if file else None


def _ask(path: str, request: Mapping[str, Any]) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(f"{json.dumps(request)}\n".encode())
        with connection.makefile("rb") as stream:
            answer = stream.readline()
    if not answer:
        raise SystemExit(0)
    return json.loads(answer)


@contextmanager
def listening() -> Iterator[socket.socket]:
    """Yield a socket for a command's callbacks, in a folder that only this user can enter."""
    with (
        tempfile.TemporaryDirectory(prefix="tunekit-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(f"{folder}/channel")
        listener.listen()
        yield listener


def answer_request(listener: socket.socket, context: Context) -> None:
    """Take one request that is waiting at `listener`, and pass it on to `context`."""
    connection, _ = listener.accept()
    with connection, connection.makefile("rb") as stream:
        if not (line := stream.readline()):
            return
        answer: Any = None
        match json.loads(line):
            case {"kind": "report", "metrics": metrics, "checkpoint": checkpoint}:
                context.report(metrics, checkpoint)
            case {"kind": "checkpoint"}:
                answer = context.load_checkpoint()
            case _:
                answer = {"epochs": context.epochs, "seed": context.seed, "trial": context.trial}
        connection.sendall(f"{json.dumps(answer, default=str)}\n".encode())
