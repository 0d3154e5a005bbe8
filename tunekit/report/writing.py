"""Writes the report of a search that this process drives: now and then, and at its end."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tunekit.data.storage import is_uri
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState

logger = logging.getLogger(__name__)

_MIN_PAUSE_SECONDS = 60.0
_PAUSE_IN_BUILDS = 50
"""The pause is this many times as long as a refresh, which so takes at most 2% of one core."""
_NICENESS = 19


def write_report(path: Path, state: SearchState, place: Path | str) -> None:
    """Write the report into the driver's own copy of the folder at `place`, or else warn."""
    try:
        from tunekit.report.page import build_report  # It loads matplotlib.

        folder = SearchFolder(path)
        for file, content in build_report(folder, state, running=True, place=place).items():
            folder.write(file, content)
    except Exception as error:
        logger.warning("The report could not be written: %r. `tunekit report` tries again", error)


@contextmanager
def refreshing(folder: SearchFolder) -> Iterator[None]:
    """Rewrite the report now and then while the block runs.

    Each refresh is a process of low priority, which shares no lock with the driver.
    """
    ended = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_refresh, folder, ended)
        try:
            yield
        finally:
            ended.set()


def _refresh(folder: SearchFolder, ended: threading.Event) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(folder.path), str(folder.address())]
    pause = _MIN_PAUSE_SECONDS
    quiet = subprocess.DEVNULL
    while not ended.wait(pause):
        started = time.monotonic()
        with suppress(OSError), subprocess.Popen(command, stdout=quiet, stderr=quiet) as process:
            with suppress(psutil.Error):
                psutil.Process(process.pid).nice(_NICENESS)
            while process.poll() is None and not ended.wait(0.2):
                pass
            process.kill()
        pause = max(_MIN_PAUSE_SECONDS, _PAUSE_IN_BUILDS * (time.monotonic() - started))


if __name__ == "__main__":
    copy, address = Path(sys.argv[1]), sys.argv[2]
    if found := SearchFolder(copy).read_state():
        write_report(copy, found, address if is_uri(address) else Path(address))
