"""The files that one's own trainer reads, so that results on other data are never mixed in.

A trainer may write among them, so they are listed anew whenever a driver ends.
"""

import json
import logging
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tunekit.data.cache import file_digest, staged
from tunekit.data.files import some
from tunekit.data.storage import Stamp
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder

logger = logging.getLogger(__name__)

Listing = dict[str, tuple[int, str | None]]
"""By name, each file's size and, for the first files, a digest."""

_MOST_FILES, _MOST_READ, _MOST_BYTES_READ = 100_000, 2_000, 2**28


def files_in(data: Path) -> Iterator[tuple[str, Path, int]]:
    """Name, path and size, in order, and at most `_MOST_FILES`. Hidden ones are left out."""
    found = ((file, Stamp.of(file)) for file in islice(_walk(data), _MOST_FILES))
    root = data if data.is_dir() else data.parent
    return ((f.relative_to(root).as_posix(), f, stamp.size) for f, stamp in found if stamp)


def write_listing(folder: SearchFolder, data: Path) -> None:
    listing, room = Listing(), _MOST_BYTES_READ
    for name, file, size in files_in(data):
        is_read = size <= room and len(listing) < _MOST_READ
        room -= size * is_read
        listing[name] = size, _digest(file) if is_read else None
    with staged(folder.data_files, synced=True) as draft:
        draft.write_text(json.dumps(listing))


def check_listing(folder: SearchFolder, data: Path, crashed: bool, remedy: str) -> None:
    """After a crash, new files may be the trainer's own, and only get a warning."""
    if not folder.data_files.exists():
        return
    before: Listing = json.loads(folder.data_files.read_text())
    now = {name: (file, size) for name, file, size in files_in(data)}
    changes = [
        f"{name} {'has changed' if name in now else 'is gone'}"
        for name, listed in before.items()
        if name not in now or not _is_same(*now[name], *listed)
    ]
    added = [f"{name} is new" for name in now if name not in before]
    if changes or (added and not crashed):
        named = some(changes + added, 3)
        raise UserError(
            f"the data in {data} has changed since the search last ran: {named}. "
            f"{remedy}. If that cannot affect scores, delete {folder.address(folder.data_files)}"
        )
    if added:
        logger.warning("In %s, %s since the search last ran", data, some(added, 3))


def _walk(data: Path) -> Iterator[Path]:
    if data.is_file():
        yield data
    for folder, folders, files in os.walk(data):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from (Path(folder, name) for name in sorted(files) if name[0] != ".")


def _is_same(file: Path, size: int, listed_size: int, digest: str | None) -> bool:
    return size == listed_size and (digest is None or digest == _digest(file))


def _digest(file: Path) -> str | None:
    return file_digest(file)[:16] if file.is_file() and os.access(file, os.R_OK) else None
