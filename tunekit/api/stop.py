"""`tunekit.stop`, and the notice by which it finds a command that is still preparing."""

import json
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from tunekit.api.result import SearchResult, summarise
from tunekit.api.show import show
from tunekit.data.storage import StorageError
from tunekit.driver.stopping import StopRequest, stop_when_asked
from tunekit.errors import TunekitError, UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.folders import folder_at
from tunekit.spec.model import Spec

logger = logging.getLogger(__name__)

_POLL_SECONDS, _PATIENCE_SECONDS = 0.2, 120
_NOTICE = ".preparing.json"
_RENEW_SECONDS, _SILENT_SECONDS = 2.0, 15.0
"""A notice that is not renewed for the longer time was left by a command that died."""


def stop(folder: str | os.PathLike[str]) -> SearchResult:
    """Stop the search in `folder` as SIGTERM would, wait for its driver, and return its result."""
    found = folder_at(folder)
    notice = found.read(found.path / _NOTICE)
    if not (notice or found.is_held()):
        result = show(folder)
        logger.info("%s is not running", result.name)
        return result
    try:
        _ask_until_stopped(found)
    except OSError as error:
        raise UserError(f"{found.path} cannot be written to: {error.strerror}") from None
    if found.has(found.ledger):
        return show(folder)
    # While Ray starts, the notice is gone and the ledger is yet to come.
    unknown = {"name": Path(folder).name, "task": "", "metric": "", "mode": "min", "epochs": 0}
    return _without_trials(found, json.loads(notice)["search"] if notice else unknown)


def result_so_far(folder: SearchFolder, spec: Spec) -> SearchResult:
    """Return the result of a command that was stopped before it opened the ledger."""
    if state := folder.read_state():
        state.mark_stopped()
        return summarise(folder, state)
    return _without_trials(folder, _outline(spec))


@contextmanager
def stoppable_preparation(folder: SearchFolder, spec: Spec, request: StopRequest) -> Iterator[None]:
    """Let `stop` and signals end the block. A folder that was not there before does not stay."""
    notice, ended = folder.path / _NOTICE, threading.Event()
    local = Path(str(folder.address()).removeprefix("file://"))
    missing = list(takewhile(lambda path: not os.path.lexists(path), [local, *local.parents]))

    def post() -> None:
        with suppress(OSError, StorageError):  # Such a folder is refused once it is needed.
            content = {"search": _outline(spec), "time": time.time()}
            folder.write(notice, json.dumps(content).encode())

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            post()

    with suppress(OSError, StorageError):
        if folder.read(folder.stop_request) is not None:
            folder.remove(folder.stop_request)
    post()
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
            _withdraw(folder, notice)
            for path in missing if local.is_absolute() else []:
                path.rmdir()


def _withdraw(folder: SearchFolder, notice: Path) -> None:
    for file in (folder.stop_request, notice):
        if folder.read(file) is not None:
            folder.remove(file)
        file.with_name(f".{file.name}.lock").unlink(missing_ok=True)


def _ask_until_stopped(folder: SearchFolder) -> None:
    began = renewed = time.monotonic()
    file, seen = folder.path / _NOTICE, None
    while (notice := folder.read(file)) or folder.is_held():
        now = time.monotonic()
        if notice != seen:
            seen, renewed = notice, now
        elif notice and now - renewed > _SILENT_SECONDS:
            folder.remove(file)
        if now - began > _PATIENCE_SECONDS:
            place = folder.address()
            raise TunekitError(f"the search in {place} has been asked to stop, but still runs")
        if folder.read(folder.stop_request) is None:  # A driver that is starting clears it.
            folder.write(folder.stop_request, b"")
        time.sleep(_POLL_SECONDS)
    folder.remove(folder.stop_request)


def _outline(spec: Spec) -> dict[str, Any]:
    goal = {"metric": spec.goal.metric, "mode": spec.goal.mode}
    return {"name": spec.name, "task": str(spec.task), **goal, "epochs": spec.search.epochs}


def _without_trials(folder: SearchFolder, outline: dict[str, Any]) -> SearchResult:
    return SearchResult(
        **outline,
        status="interrupted",
        seconds=0.0,
        folder=folder.address(),
        tracking_uri=None,
        run_id=None,
        best=None,
        trials=[],
    )
