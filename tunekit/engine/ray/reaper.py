"""Ends the processes of a local Ray with their driver. After `kill -9`, some would live on."""

import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from tunekit.shielding import REAPER_MARK, shielded


@contextmanager
def reaping() -> Iterator[dict[str, str]]:
    """Yield variables that mark a process for the reaper.

    Marked processes and their children end with the block, or with this process.
    """
    token = uuid.uuid4().hex
    command = [sys.executable, "-P", "-m", __name__, token]
    with shielded():
        reaper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        # Without SPT_NOENV, Ray's agents write their titles over their environment.
        yield {REAPER_MARK: token, "SPT_NOENV": "1"}
    finally:
        reaper.communicate(b"\n")


def _marked_processes(token: str) -> list[psutil.Process]:
    processes = psutil.process_iter(["environ"])
    return [each for each in processes if (each.info["environ"] or {}).get(REAPER_MARK) == token]


def main() -> None:
    """Wait until the driver writes to this process or dies, and then kill the marked ones."""
    os.read(0, 1)
    for _ in range(3):  # A process may start another as it is being ended.
        for process in _marked_processes(sys.argv[1]):
            with suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    main()
