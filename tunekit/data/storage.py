"""Files under a URI, such as `s3://bucket/photos`, and copies of them on this machine."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tunekit.data.cache import staged
from tunekit.errors import TunekitError
from tunekit.redaction import without_secrets

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

T = TypeVar("T")

_TRANSFERS_AT_ONCE = 16


class StorageError(TunekitError):
    """Storage could not be read or written."""


class Stamp(NamedTuple):
    size: int
    nanoseconds: int

    @classmethod
    def of(cls, file: str | Path) -> "Stamp | None":
        """None if there is no such file."""
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
            return cls(status.st_size, status.st_mtime_ns)
        return None


@dataclass(frozen=True)
class Storage:
    """Files are named by their path below the URI. Each appears whole, or not at all."""

    uri: str = field(repr=False)

    def __str__(self) -> str:
        return without_secrets(self.uri).removesuffix("?")

    def __truediv__(self, name: str) -> "Storage":
        place, mark, options = self.uri.partition("?")
        return Storage(f"{place.rstrip('/')}/{name}{mark}{options}")

    @property
    def name(self) -> str:
        return self.uri.partition("?")[0].rstrip("/").rpartition("/")[2]

    def beside(self, name: str) -> "Storage":
        place, mark, options = self.uri.partition("?")
        return Storage(f"{place.rstrip('/').rpartition('/')[0]}/{name}{mark}{options}")

    def files(self, folder: str = "", recursive: bool = True) -> dict[str, Stamp]:
        from pyarrow.fs import FileSelector

        with self._opened() as (system, root):
            selector = FileSelector(f"{root}/{folder}".rstrip("/"), True, recursive)
            found = (info for info in system.get_file_info(selector) if info.is_file)
            return {i.path[len(root) + 1 :]: Stamp(i.size, i.mtime_ns) for i in found}

    def stamp(self, name: str) -> Stamp | None:
        with self._opened() as (system, root):
            info = system.get_file_info(f"{root}/{name}".rstrip("/"))
            return Stamp(info.size, info.mtime_ns) if info.is_file else None

    def read(self, name: str) -> bytes | None:
        with (
            self._opened() as (system, root),
            suppress(FileNotFoundError),
            system.open_input_stream(f"{root}/{name}", compression=None) as stream,
        ):
            return stream.read()
        return None

    def get(self, name: str, file: Path) -> None:
        from pyarrow.fs import copy_files

        with self._opened() as (system, root), staged(file) as draft:
            copy_files(f"{root}/{name}", str(draft), source_filesystem=system)

    def put(self, file: Path, name: str) -> None:
        from pyarrow.fs import copy_files

        with self._opened() as (system, root):
            if system.type_name == "local":
                with staged(Path(root, name)) as draft:
                    copy_files(str(file), str(draft))
            else:
                copy_files(str(file), f"{root}/{name}", destination_filesystem=system)

    def delete(self, name: str) -> None:
        with self._opened() as (system, root), suppress(FileNotFoundError):
            system.delete_file(f"{root}/{name}")

    def move_to(self, other: "Storage") -> None:
        """`other` is on the same service."""
        with self._opened() as (system, root), other._opened() as (_, target):
            if system.type_name == "local":
                system.move(root, target)
            else:
                at_once(
                    lambda name: system.move(f"{root}/{name}", f"{target}/{name}"), self.files()
                )

    @contextmanager
    def _opened(self) -> Iterator[tuple["FileSystem", str]]:
        import pyarrow as pa

        try:
            yield _open(self.uri)
        except (OSError, pa.ArrowException) as error:
            raise StorageError(f"{self}: {without_secrets(str(error))}") from None


def is_uri(place: object) -> bool:
    return isinstance(place, str) and "://" in place


def at_once(transfer: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        list(pool.map(transfer, items))


@cache
def _open(uri: str) -> tuple["FileSystem", str]:
    from pyarrow.fs import FileSystem

    system, root = FileSystem.from_uri(uri)
    return system, root.rstrip("/")
