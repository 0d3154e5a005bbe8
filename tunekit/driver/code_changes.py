"""Notices edits of the user's code, so that scores of different code are never ranked unasked."""

import os
import time
from pathlib import Path

from tunekit.data.cache import file_digest, file_stamps
from tunekit.data.files import some
from tunekit.driver.sources import SourceFile, source_files
from tunekit.ledger.events import SearchOpened
from tunekit.spec.model import Spec

_SHORT_DIGEST = 16
"""Formats 1 and 2 kept so much of a digest of the bytes, and only of files that the spec names."""
_SAVING_SECONDS = 0.2
"""For how long a file may be incomplete while an editor saves it."""


class CodeSnapshot:
    """The user's code as it is when the snapshot is made."""

    def __init__(self, spec: Spec) -> None:
        sources = source_files(spec)
        self._stamps = {source: _stamp(source) for source in sources}
        self._digests = {source: source.digest() for source in sources}

    def digests(self) -> dict[str, str]:
        """Return each file's digest by its path from the first, as the ledger records them."""
        paths = [source.path for source in self._digests]
        names = (os.path.relpath(path, paths[0].parent) for path in paths)
        return dict(zip(names, self._digests.values(), strict=True))

    def changed_since(self, opened: SearchOpened) -> list[str]:
        """Return the files that differ from those that `opened` recorded, wherever they lie now."""
        before = {(Path(name).name, digest) for name, digest in opened.code.items()}
        if all(len(digest) == _SHORT_DIGEST for _, digest in before):
            return self._changed_in_bytes(opened.code)
        now = {(source.path.name, digest): source.path for source, digest in self._digests.items()}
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
        """A file that is gone can give no score."""
        stamp = _stamp(source)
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


def have_changed(files: list[str]) -> str:
    return f"{some(files, 5)} {'has' if len(files) == 1 else 'have'} changed"


def _stamp(source: SourceFile) -> list[bytes]:
    return list(file_stamps([source.path]))
