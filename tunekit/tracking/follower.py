"""The process that reads a ledger as it grows, and keeps MLflow up with it."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tunekit.ledger.events import SearchOpened
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.log import LedgerReader
from tunekit.ledger.state import SearchState
from tunekit.redaction import Redactor, without_secrets
from tunekit.tracking.client import new_database
from tunekit.tracking.mirror import Mirror

_WORKING_FOLDER = Path.cwd()
_POLL_SECONDS = 1.0
_RETRY_SECONDS = 10.0
_LAST_ATTEMPTS, _SLOW_SECONDS = 3, 15.0
"""These limit the attempts once the driver has gone. One that is slow to fail is the last."""
_STOPPING_SECONDS = 30.0


def follow(
    folder: SearchFolder, uri: str, address: str, redactor: Redactor, driver_gone: threading.Event
) -> None:
    """Mirror the ledger in `folder` until `driver_gone` is set, and then once more.

    Errors are retried while the driver lives. The last attempt's error is raised.
    """
    opened = next(LedgerReader(folder.ledger).read())
    assert isinstance(opened, SearchOpened)
    reader = LedgerReader(folder.ledger)
    state = SearchState(opened)
    mirror = None
    attempts = 0
    while True:
        last = driver_gone.is_set()
        began = time.monotonic()
        for event in reader.read():
            state.apply(event)
        if last:
            state.mark_stopped()
            mirror = None  # A new one sees the runs that were deleted or doubled meanwhile.
        try:
            # Another node on this machine may have unpacked a submitted job's folder anew.
            os.chdir(_WORKING_FOLDER if _WORKING_FOLDER.is_dir() else folder.path)
            mirror = mirror or Mirror(folder, state, uri, address, redactor)
            mirror.sync(last)
            if last:
                return
        except Exception:
            if last:
                attempts += 1
            is_slow = driver_gone.is_set() and time.monotonic() - began > _SLOW_SECONDS
            if is_slow or attempts == _LAST_ATTEMPTS:
                raise
            mirror = None  # What MLflow holds is unknown now, and a new mirror asks it.
        driver_gone.wait(_POLL_SECONDS if mirror else _RETRY_SECONDS)


def main() -> None:
    """Serve a `Tracker`, which sends two lines of JSON and then closes standard input."""
    uri, scratch = json.loads(sys.stdin.readline())
    try:
        with new_database(uri, Path(scratch)):
            path, address, env = json.loads(sys.stdin.readline())
        folder = SearchFolder(Path(path))
        driver_gone, signalled, ending = threading.Event(), threading.Event(), threading.Event()
        _set_after(_await_end_of_input, driver_gone, ending)
        # The tracker starts this process with the signal blocked.
        _set_after(lambda: signal.sigwait([signal.SIGTERM]), signalled, ending)
        # The follower of a driver that was killed may still be finishing.
        with FileLock(folder.path / ".tracking.lock"):
            follow(folder, uri, address, Redactor(env), ending)
            # SIGKILL may follow SIGTERM within seconds, so the runs have been ended before the
            # driver has. What it records after that is still to be sent.
            if signalled.is_set():
                driver_gone.wait(_STOPPING_SECONDS)
                follow(folder, uri, address, Redactor(env), driver_gone)
    except Exception as error:
        sys.exit(without_secrets(" ".join(str(error).split()))[:300] or type(error).__name__)
    os._exit(0)  # The driver is waiting, and MLflow's modules take long to take apart.


def _await_end_of_input() -> None:
    with suppress(OSError):
        sys.stdin.read()


def _set_after(wait: Callable[[], object], *events: threading.Event) -> None:
    def run() -> None:
        wait()
        for event in events:
            event.set()

    threading.Thread(target=run, daemon=True).start()


if __name__ == "__main__":
    main()
