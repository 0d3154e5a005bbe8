"""The ledger on disk: numbered segments of JSON lines, which are only ever added to.

Each driver starts a segment of its own, so nothing is written after a line that a crash tore.
Each line ends with a checksum of the ledger so far, which shows a line that is changed or missing.
"""

import json
import os
import re
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from tunekit.errors import UserError
from tunekit.ledger import events
from tunekit.ledger.events import Event

FORMAT = 3
"""The version of the ledger and the rest of a search folder. Format 1 has no checksums."""

_SEGMENT_BYTES = 2**19
"""Object storage cannot append, so the growing segment is sent whole each time."""
_CHECK = b', "check": '
_KINDS = {
    name: kind
    for name, kind in vars(events).items()
    if isinstance(kind, type) and issubclass(kind, Event)
}


def segments(folder: Path) -> list[Path]:
    """Return the files of the ledger in `folder`, in the order in which they were written."""
    return sorted(file for file in folder.glob("*.jsonl") if re.fullmatch(r"\d{6}", file.stem))


class LedgerWriter:
    """Appends events to the ledger in `folder`, starting with a new segment."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._check = _last_check(folder)
        self._stream = self._new_segment()

    def append(self, batch: Sequence[Event]) -> None:
        """Write the events, which are on disk when this returns."""
        if self._stream.tell() > _SEGMENT_BYTES:
            self._stream.close()
            self._stream = self._new_segment()
        self._stream.write(b"".join(map(self._line, batch)))
        self._stream.flush()
        os.fsync(self._stream.fileno())

    def close(self) -> None:
        self._stream.close()

    def _line(self, event: Event) -> bytes:
        body = json.dumps({"event": type(event).__name__, **vars(event)}).encode()[:-1]
        self._check = zlib.crc32(body, self._check)
        return b"%b%b%d}\n" % (body, _CHECK, self._check)

    def _new_segment(self) -> BinaryIO:
        number = max((int(file.stem) for file in segments(self._folder)), default=0) + 1
        return (self._folder / f"{number:06}.jsonl").open("xb")


class LedgerReader:
    """Reads a ledger that may still be growing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._check = 0
        self._positions: dict[Path, tuple[int, int]] = {}
        """The bytes and the lines that have been read of each segment."""

    def read(self) -> Iterator[Event]:
        """Yield the events since the last call, or raise `UserError` at a damaged line.

        A line without its end is passed over, since it is still being written or a crash tore it.
        """
        for file in segments(self._folder):
            offset, number = self._positions.get(file, (0, 0))
            with file.open("rb") as stream:
                stream.seek(offset)
                for line in stream:
                    if not line.endswith(b"\n"):
                        break
                    offset, number = offset + len(line), number + 1
                    self._positions[file] = offset, number
                    yield self._decode(line, file, number)

    def skip(self, lengths: Mapping[Path, int]) -> None:
        """Pass over the events that lie within these bytes of each segment."""
        stored = (file for file in segments(self._folder) if file in lengths)
        lines = sum(file.read_bytes().count(b"\n", 0, lengths[file]) for file in stored)
        deque(islice(self.read(), lines), maxlen=0)

    def lengths(self) -> dict[Path, int]:
        """Return how many bytes of each segment have been read."""
        return {file: offset for file, (offset, _) in self._positions.items()}

    def _decode(self, line: bytes, file: Path, number: int) -> Event:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            fields = json.loads(line.decode())
            if fields.get("format", FORMAT) > FORMAT:
                raise UserError(
                    f"{file}:{number}: a newer tunekit wrote this search, in format "
                    f"{fields['format']}; upgrade to open it"
                )
            if "check" in fields:
                self._check = zlib.crc32(line.rpartition(_CHECK)[0], self._check)
            if fields.pop("check", 0) == self._check:
                return _KINDS[fields.pop("event")](**fields)
        raise UserError(
            f"{file}:{number}: the ledger is damaged at or just before this line; nothing was "
            "changed. Restore it from a copy, or delete this line, all later ones, and the later "
            "files beside it"
        )


def _last_check(folder: Path) -> int:
    for file in reversed(segments(folder)):
        if lines := file.read_bytes().split(b"\n")[:-1]:
            return json.loads(lines[-1]).get("check", 0)
    return 0
