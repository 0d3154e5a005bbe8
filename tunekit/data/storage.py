"""Files under a URI, such as `s3://bucket/photos`, and copies of them on this machine."""

import logging
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tunekit.data.cache import digest, lock_for, staged
from tunekit.data.parallel import map_ahead
from tunekit.errors import TunekitError, UserError
from tunekit.progress import with_progress
from tunekit.redaction import without_secrets

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_TRANSFERS_AT_ONCE = 16
_LARGEST_COPY_BYTES = 5 * 10**9
"""S3 refuses to copy more than about this in one request."""
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 4.0


class StorageError(TunekitError):
    """Storage could not be read or written."""


class MissingFile(StorageError):
    """A file that was to be read or copied is not there."""


class Stamp(NamedTuple):
    """A file's size and time of change, which tell whether it has changed without reading it."""

    size: int
    nanoseconds: int

    @classmethod
    def of(cls, file: str | Path) -> "Stamp | None":
        """Return the stamp of a local file, or None if there is no such file."""
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
            return cls(status.st_size, status.st_mtime_ns)
        return None


@dataclass(frozen=True)
class Storage:
    """The files below a URI, named by their paths from it. Each appears whole or not at all."""

    uri: str = field(repr=False)
    patience: float = 0
    """The seconds for which an operation that fails is tried again."""

    def __str__(self) -> str:
        return without_secrets(self.uri).removesuffix("?")

    def __truediv__(self, name: str) -> "Storage":
        place, mark, options = self.uri.partition("?")
        return replace(self, uri=f"{place.rstrip('/')}/{name}{mark}{options}")

    @property
    def name(self) -> str:
        """The last part of the URI's path."""
        return self.uri.partition("?")[0].rstrip("/").rpartition("/")[2]

    def beside(self, name: str) -> "Storage":
        """Return the place called `name` in the same folder as this one."""
        place, mark, options = self.uri.partition("?")
        return replace(self, uri=f"{place.rstrip('/').rpartition('/')[0]}/{name}{mark}{options}")

    def files(self, folder: str = "", recursive: bool = True) -> dict[str, Stamp]:
        """Return the stamp of each file in `folder`, by name.

        A name that would lead out of a folder that it is copied to is refused.
        """
        from pyarrow.fs import FileSelector

        def listing(system: "FileSystem", root: str) -> dict[str, Stamp]:
            selector = FileSelector(f"{root}/{folder}".rstrip("/"), True, recursive)
            found = (info for info in system.get_file_info(selector) if info.is_file)
            return {i.path[len(root) + 1 :]: Stamp(i.size, i.mtime_ns) for i in found}

        files = self._do(listing)
        if unsafe := next((name for name in files if {"..", ""} & {*name.split("/")}), None):
            raise StorageError(f"{self} holds '{unsafe}', which cannot be the name of a file")
        return files

    def stamp(self, name: str) -> Stamp | None:
        """Return the stamp of a file, or None if there is no such file."""
        info = self._do(lambda system, root: system.get_file_info(f"{root}/{name}".rstrip("/")))
        return Stamp(info.size, info.mtime_ns) if info.is_file else None

    def read(self, name: str) -> bytes | None:
        """Return the content of a file, or None if there is no such file."""

        def content(system: "FileSystem", root: str) -> bytes | None:
            with suppress(FileNotFoundError), system.open_input_file(f"{root}/{name}") as stream:
                return stream.read()
            return None

        return self._do(content)

    def write(self, name: str, content: bytes) -> None:
        """Store `content` as the file `name`."""
        with tempfile.NamedTemporaryFile(prefix="tunekit-") as file:
            file.write(content)
            file.flush()
            self.put(Path(file.name), name)

    def get(self, name: str, file: Path) -> None:
        """Download `name` to the local `file`."""
        from pyarrow.fs import copy_files

        with staged(file) as draft:
            self._do(lambda system, root: copy_files(f"{root}/{name}", str(draft), system))

    def put(self, file: Path, name: str) -> None:
        """Upload the local `file` as `name`."""
        from pyarrow.fs import copy_files

        def upload(system: "FileSystem", root: str) -> None:
            if system.type_name == "local":
                with staged(Path(root, name)) as draft:
                    copy_files(str(file), str(draft))
            else:
                copy_files(str(file), f"{root}/{name}", destination_filesystem=system)

        self._do(upload)

    def delete(self, name: str) -> None:
        """Delete a file, if it exists."""

        def remove(system: "FileSystem", root: str) -> None:
            with suppress(FileNotFoundError):
                system.delete_file(f"{root}/{name}")

        self._do(remove)

    def copy(self, name: str, to: "Storage", new_name: str, link: bool = False) -> None:
        """Copy a file within one service, which does the work. With `link`, a disk shares it."""

        def copy_there(system: "FileSystem", root: str) -> None:
            source, target = f"{root}/{name}", f"{_open(to.uri)[1]}/{new_name}"
            if system.type_name == "local":
                _copy_on_disk(Path(source), Path(target), link)
                return
            try:
                system.copy_file(source, target)
            except OSError:
                if not (found := system.get_file_info(source)).is_file:
                    raise FileNotFoundError(f"{source} is missing") from None
                if found.size <= _LARGEST_COPY_BYTES:
                    raise
                with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch:
                    self.get(name, file := Path(scratch, "file"))
                    to.put(file, new_name)

        self._do(copy_there)

    def _do(self, operation: Callable[["FileSystem", str], T]) -> T:
        import pyarrow as pa

        deadline, pause = time.monotonic() + self.patience, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return operation(*_open(self.uri))
            except (OSError, pa.ArrowException) as error:
                message = f"{self}: {without_secrets(str(error))}"
                if isinstance(error, FileNotFoundError):
                    raise MissingFile(message) from None
                if time.monotonic() + pause > deadline:
                    raise StorageError(message) from None
            if pause == _LONGEST_PAUSE_SECONDS / 2:
                logger.warning("%s does not answer, and is tried again", self)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def is_uri(place: object) -> bool:
    """Whether a place is a URI, and not a local path."""
    return isinstance(place, str) and "://" in place


def at_once(transfer: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `transfer(item)` for each item in order, running several at a time."""
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        return list(pool.map(transfer, items))


def _copy_on_disk(source: Path, target: Path, link: bool) -> None:
    """Copy a file in one step, though others may be copying to `target` too.

    As on S3, it fails if the source goes meanwhile.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if link:
            with suppress(OSError):
                draft.hardlink_to(source)
        if not draft.exists():
            shutil.copyfile(source, draft)
        source.stat()
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@cache
def _open(uri: str) -> tuple["FileSystem", str]:
    from pyarrow.fs import FileSystem

    system, root = FileSystem.from_uri(uri)
    return system, root.rstrip("/")


def local_copy(source: Storage, cache: Path, with_neighbours: bool) -> Path:
    """Bring the cache's copy of a folder or a file on storage up to date, and return its path.

    A file of labels needs `with_neighbours`, since it lists the files beside it.
    """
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
    """Download what has changed.

    A copy gets the time of its original, so that all which is made from it stays valid.
    """

    def download(name: str) -> None:
        folder.get(name, copy / name)
        os.utime(copy / name, ns=(files[name].nanoseconds,) * 2)

    for file in copy.rglob("*"):
        if file.is_file() and file.relative_to(copy).as_posix() not in files:
            file.unlink()
    if stale := [name for name, stamp in files.items() if Stamp.of(copy / name) != stamp]:
        downloads = map_ahead(download, stale, _TRANSFERS_AT_ONCE)
        list(
            with_progress(downloads, len(stale), f"Downloading {len(stale):,} files from {folder}")
        )
