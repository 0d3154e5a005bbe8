"""The driver's disk, served over Ray to the nodes that cannot see it."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tunekit.data.storage import Stamp
from tunekit.engine.sync.file_sets import FileSet, Manifest
from tunekit.ledger.folder import SearchFolder

_BYTES_A_CALL, _FILES_A_CALL = 2**24, 1024
_CALLS_AT_ONCE = 8

Piece = tuple[str, int]
"""A file, and where in it the piece starts."""


class _Server:
    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, cache(FileSet.manifest)

    def manifest(self, parcel: FileSet) -> Manifest:
        return self._manifest(parcel)

    def stamp(self, name: str) -> tuple[str, Stamp]:
        status = (file := self._folder / name).stat()
        return str(file), Stamp(status.st_size, status.st_mtime_ns)

    def own_files(self, trial: int) -> dict[str, Stamp | None]:
        folder = SearchFolder(self._folder)
        return {folder.name_of(file): Stamp.of(file) for file in folder.own_files(trial)}

    def read(self, pieces: list[Piece]) -> list[bytes]:
        found = []
        for file, start in pieces:
            with Path(file).open("rb") as stream:
                stream.seek(start)
                found.append(stream.read(_BYTES_A_CALL))
        return found

    def append(self, name: str, content: bytes) -> None:
        (file := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as stream:
            stream.write(content)

    def rename(self, name: str, new: str, nanoseconds: int) -> None:
        os.utime(self._folder / name, ns=(nanoseconds, nanoseconds))
        (self._folder / new).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).replace(self._folder / new)

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def replace_winner(self, draft: str) -> None:
        SearchFolder(self._folder).replace_winner(self._folder / draft)


@dataclass(frozen=True)
class RayFileClient:
    """A `FileClient`, by the name of its server."""

    name: str
    node: str

    def manifest(self, parcel: FileSet) -> Manifest:
        return self._call("manifest", parcel)

    def copy(self, sizes: Mapping[str, int], target: Callable[[str], Path]) -> None:
        for pieces in _batched(sizes):
            for (file, start), content in zip(pieces, self._call("read", pieces), strict=True):
                target(file).parent.mkdir(parents=True, exist_ok=True)
                with target(file).open("ab" if start else "wb") as stream:
                    stream.write(content)

    def get(self, name: str, file: Path) -> None:
        source, stamp = self._call("stamp", name)
        draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
        self.copy({source: stamp.size}, lambda _: draft)
        os.utime(draft, ns=(stamp.nanoseconds, stamp.nanoseconds))
        draft.replace(file)

    def put(self, file: Path, name: str) -> None:
        draft, nanoseconds = f".incoming/{uuid.uuid4().hex}", file.stat().st_mtime_ns
        with file.open("rb") as stream:
            self.append(draft, stream.read(_BYTES_A_CALL))
            for content in iter(partial(stream.read, _BYTES_A_CALL), b""):
                self.append(draft, content)
        self._call("rename", draft, name, nanoseconds)

    def append(self, name: str, content: bytes) -> None:
        self._call("append", name, content)

    def remove(self, name: str) -> None:
        self._call("remove", name)

    def own_files(self, trial: int) -> dict[str, Stamp | None]:
        return self._call("own_files", trial)

    def replace_winner(self, draft: str) -> None:
        self._call("replace_winner", draft)

    def _call(self, method: str, *arguments: Any) -> Any:
        return ray.get(getattr(_server(self.name), method).remote(*arguments))


@contextmanager
def serving(folder: Path) -> Iterator[RayFileClient]:
    """`folder` is the search's. The server ends with the block, or with this process."""
    depot = RayFileClient(f"depot-{uuid.uuid4().hex}", ray.get_runtime_context().get_node_id())
    here = NodeAffinitySchedulingStrategy(depot.node, soft=False)
    options = {"num_cpus": 0, "max_concurrency": _CALLS_AT_ONCE, "max_restarts": -1}
    actor = ray.remote(_Server).options(name=depot.name, scheduling_strategy=here, **options)
    server: Any = actor.remote(folder)
    try:
        yield depot
    finally:
        ray.kill(server)
        shutil.rmtree(folder / ".incoming", ignore_errors=True)


@cache
def _server(name: str) -> Any:
    return ray.get_actor(name)


def _batched(sizes: Mapping[str, int]) -> Iterator[list[Piece]]:
    batch, taken = list[Piece](), 0
    for file, size in sizes.items():
        for start in range(0, max(1, size), _BYTES_A_CALL):
            batch.append((file, start))
            taken += min(_BYTES_A_CALL, size - start)
            if taken >= _BYTES_A_CALL or len(batch) == _FILES_A_CALL:
                yield batch
                batch, taken = [], 0
    if batch:
        yield batch
