"""The ledger on disk: numbered segments of JSON lines, which are only ever added to.

Each driver starts a segment of its own, so nothing is written after a line that a crash tore.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from tunekit.errors import UserError
from tunekit.ledger import events
from tunekit.ledger.events import Event
from tunekit.spec.model import FORMAT

_SEGMENT_BYTES = 2**19
"""Object storage cannot append, so the growing segment is sent whole each time."""
_KINDS = {
    name: kind
    for name, kind in vars(events).items()
    if isinstance(kind, type) and issubclass(kind, Event)
}


def segments(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.jsonl") if re.fullmatch(r"\d{6}", file.stem))


class LedgerWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._stream = self._new_segment()

    def append(self, batch: Sequence[Event]) -> None:
        """The events are on disk when this returns."""
        if self._stream.tell() > _SEGMENT_BYTES:
            self._stream.close()
            self._stream = self._new_segment()
        lines = (json.dumps({"event": type(event).__name__, **vars(event)}) for event in batch)
        self._stream.write("".join(f"{line}\n" for line in lines).encode())
        self._stream.flush()
        os.fsync(self._stream.fileno())

    def close(self) -> None:
        self._stream.close()

    def _new_segment(self) -> BinaryIO:
        number = max((int(file.stem) for file in segments(self._folder)), default=0) + 1
        return (self._folder / f"{number:06}.jsonl").open("xb")


class LedgerReader:
    """Reads a ledger that may still be growing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._positions: dict[Path, tuple[int, int]] = {}

    def read(self) -> Iterator[Event]:
        """The events since the last call. A line without its end is not yet, or never, one."""
        for file in segments(self._folder):
            offset, number = self._positions.get(file, (0, 0))
            with file.open("rb") as stream:
                stream.seek(offset)
                for line in stream:
                    if not line.endswith(b"\n"):
                        break
                    offset, number = offset + len(line), number + 1
                    self._positions[file] = offset, number
                    yield _decode(line, f"{file}:{number}")


def _decode(line: bytes, place: str) -> Event:
    try:
        fields = json.loads(line)
        if fields.get("format", FORMAT) > FORMAT:
            raise UserError(f"{place}: a newer tunekit wrote this search; upgrade to open it")
        return _KINDS[fields.pop("event")](**fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{place}: the ledger is damaged here; nothing was changed") from None
