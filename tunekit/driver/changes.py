"""Notices changes to the user's code and data, so that unlike scores are not ranked unasked.

A built-in task has a fingerprint of its data. For the user's own trainer, a listing of the files in
`data.path` takes its place.
"""

import json
import logging
import os
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tunekit.data.cache import file_digest, file_stamps, staged
from tunekit.data.files import some
from tunekit.data.storage import Stamp
from tunekit.driver.pickle_digests import digests_of
from tunekit.driver.sources import SourceFile, source_files
from tunekit.errors import UserError
from tunekit.ledger.events import SearchOpened
from tunekit.ledger.folder import SearchFolder
from tunekit.spec.model import Spec
from tunekit.spec.references import Pickled

logger = logging.getLogger(__name__)

Listing = dict[str, tuple[int, str | None]]
"""Each data file's size in bytes and, for the first files, a digest, by the file's name."""

_SHORT_DIGEST = 16
"""Formats 1 and 2 kept so much of a digest of the bytes, and only of files that the spec names."""
_SAVING_SECONDS = 0.2
"""A file may be incomplete for this long while an editor saves it."""
_MAX_LISTED_FILES = 100_000
_MAX_READ_FILES, _MAX_READ_BYTES = 2_000, 2**28


class CodeSnapshot:
    """The user's code that a spec can run, as it is when the snapshot is made."""

    def __init__(self, spec: Spec) -> None:
        sources = source_files(spec)
        self._stamps = {source: _stamp(source) for source in sources}
        self._digests = {source: source.digest() for source in sources}
        self._pickled = digests_of(spec.task.load()) if isinstance(spec.task, Pickled) else {}
        """A digest of each function, class and variable that a pickled trainer is made of."""

    def digests(self) -> dict[str, str]:
        """Return each file's digest by its path from the first, as the ledger records them."""
        paths = [source.path for source in self._digests]
        names = (os.path.relpath(path, paths[0].parent) for path in paths)
        return dict(zip(names, self._digests.values(), strict=True)) | self._pickled

    def changed_since(self, opened: SearchOpened) -> list[str]:
        """Return the files that differ from those that `opened` recorded, wherever they lie now."""
        before = {(Path(name).name, digest) for name, digest in opened.code.items()}
        if all(len(digest) == _SHORT_DIGEST for _, digest in before):
            return self._changed_in_bytes(opened.code)
        now = {(source.path.name, digest): source.path for source, digest in self._digests.items()}
        now |= {(name, digest): Path(name) for name, digest in self._pickled.items()}
        changed = [path for file, path in now.items() if file not in before]
        # An edit that changes the imports is the cause of the files that come and go with it.
        edited = [path for path in changed if path.name in dict(before - now.keys())]
        gone = sorted(name for name, _ in before - now.keys())
        return [*map(str, edited or changed)] or gone

    def edited(self) -> list[str]:
        """Return the files that have changed since the snapshot. It is cheap while none has."""
        touched = [source for source, stamp in self._stamps.items() if _stamp(source) != stamp]
        if any(map(self._differs, touched)):
            time.sleep(_SAVING_SECONDS)
        return [str(source.path) for source in touched if self._differs(source)]

    def _differs(self, source: SourceFile) -> bool:
        stamp = _stamp(source)  # A file that is gone has none, and can give no score.
        if stamp and source.digest() != self._digests[source]:
            return True
        self._stamps[source] = stamp
        return False

    def _changed_in_bytes(self, recorded: dict[str, str]) -> list[str]:
        changed = []
        for name, digest in recorded.items():
            files = [source.path for source in self._digests if source.path.name == name]
            if files and not any(file_digest(file).startswith(digest) for file in files):
                changed.append(str(files[0]))
        return changed


def describe_changed(files: list[str]) -> str:
    """Return the start of a message, such as "a.py, b.py have changed"."""
    return f"{some(files, 5)} {'has' if len(files) == 1 else 'have'} changed"


def _stamp(source: SourceFile) -> list[bytes]:
    return list(file_stamps([source.path]))


def list_data_files(data: Path) -> Iterator[tuple[str, Path, int]]:
    """Yield the name, path and size of each file that is not hidden, in order and up to a limit."""
    root = data if data.is_dir() else data.parent
    for file in islice(_walk(data), _MAX_LISTED_FILES):
        if stamp := Stamp.of(file):
            yield file.relative_to(root).as_posix(), file, stamp.size


def write_listing(folder: SearchFolder, data: Path) -> None:
    """Store a listing of `data` in the search's folder.

    A trainer may write among its data, so this is done again whenever a run ends.
    """
    listing = Listing()
    bytes_left = _MAX_READ_BYTES
    for name, file, size in list_data_files(data):
        digest = None
        if size <= bytes_left and len(listing) < _MAX_READ_FILES:
            digest = _digest(file)
            bytes_left -= size
        listing[name] = size, digest
    with staged(folder.data_files, synced=True) as draft:
        draft.write_text(json.dumps(listing))


def check_listing(folder: SearchFolder, data: Path, crashed: bool, remedy: str) -> None:
    """Raise `UserError` if `data` differs from its stored listing.

    After a crash, new files may be the trainer's own, and only get a warning.
    """
    if not folder.data_files.exists():
        return
    before: Listing = json.loads(folder.data_files.read_text())
    now = {name: (file, size) for name, file, size in list_data_files(data)}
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
