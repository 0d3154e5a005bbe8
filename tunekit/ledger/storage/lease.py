"""One driver at a time for a folder on storage, which has no locks.

Each driver has a generation, which sorts after those of all earlier drivers and is part of the name
of all that it stores. The lease belongs to the latest generation. Its holder keeps signing it, but
the clock only decides when another driver may take over, and never whether a write is safe.
"""

import json
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.data.storage import Storage, StorageError
from tunekit.ledger.folder import busy_error, driver_description

LEASES = "versions/leases"
GENERATION = r"\d{6}-[0-9a-f]{12}"
"""A number, and a random part that orders two drivers that took the same number."""

_LEASE_OF_FORMAT_2 = ".driver.json"
_RENEW_SECONDS = 3.0
_SILENT_SECONDS = 10.0
"""A holder that has not signed for this long is taken for dead."""
_MOST_CLOCK_SKEW = 60.0


class LeaseLost(StorageError):
    """Another driver has taken the search over."""


class Lease:
    """A driver's claim to a search. It writes only files of its own generation."""

    def __init__(self, storage: Storage, copy: Path) -> None:
        """Prepare a claim for the driver that has locked the working copy `copy`."""
        self.generation = ""
        self.loss: LeaseLost | None = None
        """The error to raise, once another driver is found to have taken over."""
        self._storage = storage
        self._driver = driver_description()
        self._holder = {"host": socket.gethostname(), "copy": str(copy)}

    def is_fresh(self) -> bool:
        """Whether a driver has signed just now, by the clocks, which is enough to report on."""
        _, signature = _latest(self._storage)
        return bool(signature) and time.time() - float(signature["time"]) < _SILENT_SECONDS

    @contextmanager
    def held(self) -> Iterator[None]:
        """Take the lease, unless it is still being signed, and keep signing it."""
        # A failure at the start is a wrong address.
        without_retries = replace(self._storage, patience=0)
        previous = self._wait_until_free(without_retries)
        number = int(previous.partition("-")[0] or 0) + 1
        self.generation = f"{number:06}-{secrets.token_hex(6)}"
        self._sign(without_retries)
        generation, signature = _latest(self._storage)
        if generation != self.generation:
            raise busy_error(self._storage, signature.get("driver"))
        ended = threading.Event()
        signer = threading.Thread(
            target=self._keep_signing, args=[without_retries, ended], daemon=True
        )
        signer.start()
        try:
            yield
        finally:
            ended.set()
            signer.join()

    def end(self) -> None:
        """Tell the next driver that it need not wait. A late signature cannot undo this."""
        self._storage.write(f"{LEASES}/{self.generation}.ended", b"")

    def require_held(self) -> None:
        """Raise `LeaseLost` if another driver has taken over.

        If this returns, any later driver sees all that this one has stored before the call.
        """
        self._check(self._storage)

    def raise_if_lost(self) -> None:
        """Raise `LeaseLost` if the lease is lost. Storage is asked once, and need not answer."""
        with suppress(StorageError):
            self._check(replace(self._storage, patience=0))
        if self.loss:
            raise self.loss from None

    def _wait_until_free(self, storage: Storage) -> str:
        """Return the latest generation, once its holder has ended or has fallen silent."""
        generation, signature = found = _latest(storage)
        if not signature or signature["holder"] == self._holder:
            return generation
        if time.time() - float(signature["time"]) < _SILENT_SECONDS + _MOST_CLOCK_SKEW:
            deadline = time.monotonic() + _SILENT_SECONDS
            while time.monotonic() < deadline:
                time.sleep(_RENEW_SECONDS / 3)
                generation, signature = now = _latest(storage)
                if not signature:
                    break
                if now != found:
                    raise busy_error(storage, signature.get("driver"))
        return generation

    def _keep_signing(self, storage: Storage, ended: threading.Event) -> None:
        while not (ended.wait(_RENEW_SECONDS) or self.loss):
            with suppress(StorageError):
                self._check(storage)
                self._sign(storage)

    def _check(self, storage: Storage) -> None:
        latest = max(_generations(storage), default="")
        if latest > self.generation:
            driver = _signature(storage, _file_of(latest)).get("driver", "on another machine")
            self.loss = LeaseLost(
                f"another driver has taken {storage} over ({driver}), since this one was silent "
                "for too long. This one has stopped, and the search is unharmed"
            )
        elif latest < self.generation and not storage.read(_file_of(self.generation)):
            self.loss = LeaseLost(f"{storage} was moved or deleted while its search ran")
        if self.loss:
            raise self.loss

    def _sign(self, storage: Storage) -> None:
        # The length is fixed, since a reader on S3 asks for it first and for the content later.
        signature = {"holder": self._holder, "driver": self._driver, "time": f"{time.time():.3f}"}
        storage.write(_file_of(self.generation), json.dumps(signature).encode())


def _file_of(generation: str) -> str:
    return f"{LEASES}/{generation}.json"


def _generations(storage: Storage) -> dict[str, bool]:
    """Return whether each generation has ended."""
    names = storage.files(LEASES)
    found = (re.fullmatch(rf"{LEASES}/({GENERATION})\.json", name) for name in names)
    return {each[1]: f"{LEASES}/{each[1]}.ended" in names for each in found if each}


def _latest(storage: Storage) -> tuple[str, dict[str, Any]]:
    """Return the latest generation and its signature, which is empty once it has ended."""
    if not (generations := _generations(storage)):
        return "", _signature(storage, _LEASE_OF_FORMAT_2)
    latest = max(generations)
    return latest, {} if generations[latest] else _signature(storage, _file_of(latest))


def _signature(storage: Storage, name: str) -> dict[str, Any]:
    return json.loads(storage.read(name) or "{}")
