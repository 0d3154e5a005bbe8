"""Starts and ends the process that mirrors the driver's ledger."""

import json
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from tunekit.ledger.folder import SearchFolder
from tunekit.shielding import shielded
from tunekit.tracking.stores import QUIET_MLFLOW, sqlite_file

logger = logging.getLogger(__name__)

# MLflow would otherwise retry a server that is down for minutes.
_FEW_RETRIES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_QUIET_SECONDS, _LAST_CHANCE_SECONDS = 10, 3
_MIN_WAIT_SECONDS, _WAIT_SHARE = 60, 0.1
"""At the end, a server gets the longer of this time and this share of the driver's run."""


class Tracker:
    """The driver's end of the process in `follower.py`, which mirrors a search to `uri`.

    The process starts at once, to get MLflow ready while the driver checks data and models, and
    leaves no trace before `follow`. When its input ends, be it by `end_input` or because the driver
    died, it mirrors what is left and exits.
    """

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._began = time.monotonic()
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115
        self._following = False
        with shielded():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tunekit.tracking.follower"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._messages,
                env={**_FEW_RETRIES, **os.environ, **QUIET_MLFLOW},
                start_new_session=True,  # Ctrl-C is for the driver, which then has more to mirror.
            )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        self._scratch = tempfile.TemporaryDirectory(prefix="tunekit-", ignore_cleanup_errors=True)
        self._send([uri, self._scratch.name])

    def follow(self, folder: SearchFolder, env: Mapping[str, str]) -> None:
        """Begin to mirror `folder`. The values of `env` are kept out of MLflow."""
        self._following = True
        self._send([str(folder.path), str(folder.address()), dict(env)])

    def end_input(self) -> None:
        """Tell the process that the ledger is complete."""
        with suppress(BrokenPipeError):
            self._input.close()

    def wait(self, is_cancelled: Callable[[], bool]) -> str | None:
        """Wait until MLflow has everything, and return None, or else the reason why it has not."""
        self.end_input()
        limit = max(_MIN_WAIT_SECONDS, _WAIT_SHARE * (time.monotonic() - self._began))
        if not self._ends_within(_QUIET_SECONDS, is_cancelled) and not is_cancelled():
            logger.info("Waiting for MLflow to catch up; Ctrl-C leaves it to the background")
            self._ends_within(math.inf if sqlite_file(self.uri) else limit, is_cancelled)
        try:
            status = self._process.wait(_LAST_CHANCE_SECONDS)
        except subprocess.TimeoutExpired:
            return "it is still being written, in the background"
        if not status:
            return None
        self._messages.seek(0)
        lines = self._messages.read().decode(errors="replace").splitlines()
        return lines[-1] if lines else f"its process ended with status {status}"

    def close(self) -> None:
        """Release the process, and kill it if it has not begun to follow a search."""
        if not self._following:
            self._process.kill()
            self._process.wait()
        self.end_input()
        self._messages.close()
        self._scratch.cleanup()

    def _ends_within(self, seconds: float, is_cancelled: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not is_cancelled():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.1)
                return True
        return False

    def _send(self, message: object) -> None:
        """Write to standard input, since arguments are public and a URI may hold a password."""
        with suppress(BrokenPipeError):
            self._input.write(json.dumps(message).encode() + b"\n")
            self._input.flush()
