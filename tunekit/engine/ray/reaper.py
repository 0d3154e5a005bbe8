"""Ends the processes of a local Ray with their driver. After `kill -9`, some would live on."""

import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from tunekit.shielding import shielded

_MARK = "TUNEKIT_RAY"


@contextmanager
def reaping() -> Iterator[dict[str, str]]:
    """Variables to start processes with. They and their children end with the block, or with
    this process."""
    token = uuid.uuid4().hex
    command = [sys.executable, "-P", "-m", __name__, token]
    with shielded():
        reaper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        # Without the second, Ray's agents write their titles over their environment.
        yield {_MARK: token, "SPT_NOENV": "1"}
    finally:
        reaper.communicate(b"\n")


def _marked(token: str) -> list[psutil.Process]:
    processes = psutil.process_iter(["environ"])
    return [each for each in processes if (each.info["environ"] or {}).get(_MARK) == token]


def main() -> None:
    os.read(0, 1)
    for _ in range(3):  # A process may start another as it is being ended.
        for process in _marked(sys.argv[1]):
            with suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    main()
