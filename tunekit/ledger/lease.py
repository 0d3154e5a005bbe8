"""One driver at a time for a folder on storage, which has no locks. The holder keeps signing it."""

import json
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.data.storage import Storage, StorageError
from tunekit.errors import UserError
from tunekit.ledger.folder import busy, this_driver

FILE = ".driver.json"

_RENEW_SECONDS = 3.0
_SILENT_SECONDS = 10.0
"""A holder that has not signed for this long is dead."""
_CLOCKS_APART = 60.0


class Lease:
    def __init__(self, storage: Storage, copy: Path) -> None:
        """`copy` is the working copy, whose lock the taker holds."""
        self._storage = storage
        self._holder = {"host": socket.gethostname(), "copy": str(copy)}
        self._token, self._signed, self._driver = uuid.uuid4().hex, 0.0, this_driver()
        self._usurper: str | None = None
        self._renewing = threading.Lock()

    def is_fresh(self) -> bool:
        """By the clocks, which is good enough to report on."""
        found = self._read()
        return bool(found) and time.time() - found["time"] < _SILENT_SECONDS

    def was_left_here(self) -> bool:
        """Whether the last driver worked in this copy, and did not end cleanly."""
        return self._read().get("holder") == self._holder

    def require_free(self) -> None:
        """Watch whether it is still being signed, unless its holder had this working copy."""
        found = self._read()
        if not found or found["holder"] == self._holder:
            return
        if time.time() - found["time"] < _SILENT_SECONDS + _CLOCKS_APART:
            deadline = time.monotonic() + _SILENT_SECONDS
            while time.monotonic() < deadline and (now := self._read()):
                if now != found:
                    raise self._busy(now)
                time.sleep(_RENEW_SECONDS / 3)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Of two drivers that sign at once, the later stays. An error leaves it signed."""
        self._sign(replace(self._storage, patience=0))  # A failure now is a wrong address.
        time.sleep(_RENEW_SECONDS / 6)
        if (found := self._read()) and found["token"] != self._token:
            raise self._busy(found)
        ended = threading.Event()
        signer = threading.Thread(target=self._keep_signing, args=[ended], daemon=True)
        signer.start()
        try:
            yield
        finally:
            ended.set()
            signer.join()
        self._storage.delete(FILE)

    def require_held(self) -> None:
        """Before writing. After a long silence, another driver may have taken this one for dead."""
        if time.monotonic() - self._signed > 2 * _RENEW_SECONDS:
            self._renew()
        if self._usurper:
            raise LeaseLost(f"a driver on {self._usurper} has taken {self._storage} over")

    def _keep_signing(self, ended: threading.Event) -> None:
        while not ended.wait(_RENEW_SECONDS):
            with suppress(StorageError):
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            if (found := self._read()).get("token") == self._token:
                self._sign(self._storage)
            else:
                self._usurper = found["holder"]["host"] if found else "another machine"

    def _sign(self, storage: Storage) -> None:
        signed = {"holder": self._holder, "token": self._token, "time": time.time()}
        storage.write(FILE, json.dumps(signed | {"driver": self._driver}).encode())
        self._signed = time.monotonic()

    def _read(self) -> dict[str, Any]:
        return json.loads(self._storage.read(FILE) or "{}")

    def _busy(self, found: dict[str, Any]) -> UserError:
        return busy(self._storage, found.get("driver"))


class LeaseLost(StorageError):
    pass
