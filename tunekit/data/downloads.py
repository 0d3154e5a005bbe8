"""Data on storage is read from a copy in the cache, which is brought up to date first."""

import os
from pathlib import Path

from tunekit.data.cache import digest, lock_for
from tunekit.data.parallel import map_ahead
from tunekit.data.storage import Stamp, Storage, StorageError
from tunekit.errors import UserError
from tunekit.progress import counted

_DOWNLOADS_AT_ONCE = 16


def local_copy(source: Storage, cache: Path, with_neighbours: bool) -> Path:
    """`source` is a folder or a file. A file of labels needs its neighbours, which it lists."""
    try:
        stamp = source.stamp("")
        folder = source.beside("") if stamp else source
        files = {source.name: stamp} if stamp and not with_neighbours else folder.files()
        if not files:
            raise UserError(f"there is no file at or below {source}")
        copy = cache / "downloads" / digest([str(source), with_neighbours]) / folder.name
        with lock_for(copy):
            _update(copy, folder, files)
    except StorageError as error:
        raise UserError(str(error)) from None
    return copy / source.name if stamp else copy


def _update(copy: Path, folder: Storage, files: dict[str, Stamp]) -> None:
    """A copy has the time of its original, so that all which is made from it stays valid."""

    def download(name: str) -> None:
        folder.get(name, copy / name)
        os.utime(copy / name, ns=(files[name].nanoseconds,) * 2)

    for file in copy.rglob("*"):
        if file.is_file() and file.relative_to(copy).as_posix() not in files:
            file.unlink()
    if stale := [name for name, stamp in files.items() if Stamp.of(copy / name) != stamp]:
        downloads = map_ahead(download, stale, _DOWNLOADS_AT_ONCE)
        list(counted(downloads, len(stale), f"Downloading {len(stale):,} files from {folder}"))
