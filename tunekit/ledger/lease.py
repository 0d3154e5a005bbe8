"""One driver at a time for a folder on storage, which has no locks. The holder keeps signing it."""

import json
import socket
import time
import uuid
from pathlib import Path
from typing import Any

from tunekit.data.storage import Storage, StorageError
from tunekit.errors import UserError

FILE = ".driver.json"
RENEW_SECONDS = 3.0

_SILENT_SECONDS = 10.0
"""A holder that has not signed for this long is dead."""
_CLOCKS_APART = 60.0


class Lease:
    def __init__(self, storage: Storage, folder: Path) -> None:
        """`folder` is the working copy, whose lock the taker holds."""
        self._storage, self._file = storage, folder / FILE
        self._holder = {"host": socket.gethostname(), "copy": str(folder)}
        self._token, self._signed = uuid.uuid4().hex, 0.0

    def is_fresh(self) -> bool:
        """By the clocks, which is good enough to report on."""
        found = self._read()
        return bool(found) and time.time() - found["time"] < _SILENT_SECONDS

    def require_free(self) -> None:
        """Watch whether it is still being signed, unless its holder had this working copy."""
        found = self._read()
        if not found or found["holder"] == self._holder:
            return
        if time.time() - found["time"] < _SILENT_SECONDS + _CLOCKS_APART:
            deadline = time.monotonic() + _SILENT_SECONDS
            while time.monotonic() < deadline and (now := self._read()):
                if now != found:
                    host = now["holder"]["host"]
                    raise UserError(
                        f"another search is running in {self._storage}, on {host}; "
                        "wait, or give another --out"
                    )
                time.sleep(RENEW_SECONDS / 3)

    def sign(self) -> None:
        signed = {"holder": self._holder, "token": self._token, "time": time.time()}
        self._file.write_text(json.dumps(signed))
        self._storage.put(self._file, FILE)
        self._signed = time.monotonic()

    def renew(self) -> None:
        """Raises `LeaseLost` if another driver took this one for dead."""
        if time.monotonic() - self._signed > RENEW_SECONDS:
            if (found := self._read()).get("token") != self._token:
                host = found["holder"]["host"] if found else "another machine"
                raise LeaseLost(f"a driver on {host} has taken {self._storage} over")
            self.sign()

    def release(self) -> None:
        self._storage.delete(FILE)

    def _read(self) -> dict[str, Any]:
        return json.loads(self._storage.read(FILE) or "{}")


class LeaseLost(StorageError):
    pass
