"""The cache of files that one process builds and many use.

Any of them can be deleted at any time. An entry is a folder `<cache>/<section>/<key>`, and when the
cache is past its limit, the least recently used entry goes first.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import platformdirs
import pyarrow as pa
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import ByteSize, TypeAdapter, ValidationError

from tunekit.errors import UserError

DEFAULT_LIMIT = "50GB"

DATA_SECTIONS = ["images", "videos"]
"""The cache's sections for what is made from a data set alone, unlike `features`."""


def cache_folder() -> Path:
    """Return the cache's folder: `TUNEKIT_CACHE`, or else the system's usual place."""
    folder = os.environ.get("TUNEKIT_CACHE") or platformdirs.user_cache_dir("tunekit")
    return Path(folder).expanduser().resolve()


def digest(parts: Iterable[object]) -> str:
    """Return a key for `parts`. Buffers count by their bytes, and all else by its `repr`.

    So renaming a class changes the key of its instances.
    """
    key = hashlib.sha256()
    for part in parts:
        key.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
        key.update(b"\0")
    return key.hexdigest()[:32]


def file_digest(file: str | Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def file_stamps(files: Iterable[str | Path]) -> Iterator[bytes]:
    """Yield the path, size and time of change of each file that exists, without reading it."""
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
        except (OSError, ValueError):
            continue
        yield os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns}")


@contextmanager
def staged(file: Path, synced: bool = False) -> Iterator[Path]:
    """Give a path to write to, which becomes `file` in one step. There must be only one writer.

    Unless it is `synced`, a power cut can leave the file empty.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.partial")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        if synced:
            with draft.open("ab") as stream:
                os.fsync(stream)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def lock_for(file: Path, wait: bool = True) -> FileLock:
    """Return the lock that processes hold while they write `file`.

    Without `wait`, entering it raises `filelock.Timeout` while another process holds it.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(file.with_name(f".{file.name}.lock"), blocking=wait)


def cached_folder(folder: Path, write: Callable[[Path], None]) -> Path:
    """Return `folder`. If it is missing, `write` first fills a draft that then becomes it."""
    with lock_for(folder):
        if not folder.exists():
            draft = folder.with_name(f".{folder.name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            write(draft)
            draft.rename(folder)
    return folder


def is_being_built(folder: Path) -> bool:
    """Whether a living process is writing a file in `folder`."""
    try:
        for draft in folder.glob(".*.partial"):
            with FileLock(draft.with_suffix(".lock"), blocking=False):
                pass
    except Timeout:
        return True
    return False


def cached_table(
    file: Path, build: Callable[[], Iterator[pa.RecordBatch]], wait: bool = True
) -> pa.Table:
    """Return the table in `file`, memory-mapped. If it is missing or damaged, build it first.

    `build` yields at least one batch, and only one is held in memory at a time.
    """
    with suppress(FileNotFoundError, pa.ArrowInvalid):
        return map_table(file)
    with lock_for(file, wait):
        with suppress(FileNotFoundError, pa.ArrowInvalid):
            return map_table(file)
        batches = build()
        first = next(batches)
        with staged(file) as draft, pa.ipc.new_file(str(draft), first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
        return map_table(file)


def map_table(file: Path) -> pa.Table:
    """Return the table in an Arrow file, memory-mapped."""
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()


class Blobs:
    """Random access to the values of a memory-mapped `large_binary` column, without copying."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._chunks = []
        starts, stops = [], []
        for chunk in column.chunks:
            _, offsets, content = chunk.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(chunk) + 1, chunk.offset * 8)
            self._chunks.append(np.frombuffer(content or b"", np.uint8))
            starts.append(bounds[:-1])
            stops.append(bounds[1:])
        chunks = np.repeat(np.arange(len(starts)), [len(part) for part in starts])
        self._places = np.stack([chunks, np.concatenate(starts), np.concatenate(stops)], axis=1)

    def __getitem__(self, row: int) -> NDArray[np.uint8]:
        """Return the value of one row, as a read-only array of bytes."""
        chunk, start, stop = self._places[row].tolist()
        return self._chunks[chunk][start:stop]

    def take(self, rows: NDArray[np.int64]) -> Iterator[NDArray[np.uint8]]:
        """Yield the value of each of `rows`, as a read-only array of bytes."""
        for chunk, start, stop in self._places[rows].tolist():
            yield self._chunks[chunk][start:stop]


def cache_limit() -> int:
    """Return the bytes that the cache may take, which `TUNEKIT_CACHE_LIMIT` sets."""
    written = os.environ.get("TUNEKIT_CACHE_LIMIT") or DEFAULT_LIMIT
    try:
        return int(TypeAdapter(ByteSize).validate_python(written))
    except ValidationError:
        raise UserError(
            f"TUNEKIT_CACHE_LIMIT should be a size such as 20GB, not '{written}'"
        ) from None


def room_for_maps() -> int:
    """Return the bytes of the cache that the feature maps of one trial may take."""
    return cache_limit() // 2


def mark_used(entry: Path) -> None:
    """Record that an entry is in use, so that others are evicted before it."""
    with suppress(OSError):
        os.utime(entry)


def size_of(entry: Path) -> int:
    """Return the bytes that an entry's files take, or 0 if it is gone."""
    with suppress(OSError):  # Another process may be deleting it.
        return sum(file.stat().st_size for file in entry.iterdir())
    return 0


def evict_for(entry: Path, size: int) -> None:
    """Delete other entries until `entry` fits in the cache with `size` bytes.

    A process that has a deleted file mapped keeps reading it.
    """
    others = []
    for section in [*DATA_SECTIONS, "features", "leaders"]:
        for other in set((entry.parents[1] / section).glob("*")) - {entry}:
            with suppress(OSError):
                others.append((other.stat().st_mtime_ns, size_of(other), other))
    excess = size + sum(taken for _, taken, _ in others) - cache_limit()
    for _, taken, other in sorted(others):
        if excess > 0 and not is_being_built(other):
            shutil.rmtree(other, ignore_errors=True)
            excess -= taken
