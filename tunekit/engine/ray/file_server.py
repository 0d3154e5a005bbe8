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

_BYTES_A_CALL = 2**24
_FILES_A_CALL = 1024
_CALLS_AT_ONCE = 8
_INCOMING = ".incoming"
"""The folder in which a file is put together, before it gets its name."""

_Chunk = tuple[str, int]
"""A file, and where in it the chunk starts."""


class _FileServer:
    """The actor on the driver's node. A `name` is a path within the search's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manifest = cache(FileSet.manifest)

    def manifest(self, file_set: FileSet) -> Manifest:
        return self._manifest(file_set)

    def stamp(self, name: str) -> tuple[str, Stamp]:
        file = self._folder / name
        status = file.stat()
        return str(file), Stamp(status.st_size, status.st_mtime_ns)

    def own_files(self, trial: int) -> dict[str, Stamp | None]:
        folder = SearchFolder(self._folder)
        return {folder.name_of(file): Stamp.of(file) for file in folder.own_files(trial)}

    def read(self, chunks: list[_Chunk]) -> list[bytes]:
        contents = []
        for file, start in chunks:
            with Path(file).open("rb") as stream:
                stream.seek(start)
                contents.append(stream.read(_BYTES_A_CALL))
        return contents

    def append(self, name: str, content: bytes) -> None:
        file = self._folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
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
    """A `FileClient` that finds its server by the name of the actor."""

    name: str
    node: str

    def manifest(self, file_set: FileSet) -> Manifest:
        return self._call("manifest", file_set)

    def copy(self, sizes: Mapping[str, int], target: Callable[[str], Path]) -> None:
        for chunks in _batched(sizes):
            for (file, start), content in zip(chunks, self._call("read", chunks), strict=True):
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
        draft = f"{_INCOMING}/{uuid.uuid4().hex}"
        nanoseconds = file.stat().st_mtime_ns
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
        return ray.get(getattr(_find_server(self.name), method).remote(*arguments))


@contextmanager
def serving(folder: Path) -> Iterator[RayFileClient]:
    """Serve the search's `folder` until the block or this process ends, and yield a client."""
    client = RayFileClient(f"files-{uuid.uuid4().hex}", ray.get_runtime_context().get_node_id())
    here = NodeAffinitySchedulingStrategy(client.node, soft=False)
    options = {"num_cpus": 0, "max_concurrency": _CALLS_AT_ONCE, "max_restarts": -1}
    actor = ray.remote(_FileServer).options(name=client.name, scheduling_strategy=here, **options)
    server: Any = actor.remote(folder)
    try:
        yield client
    finally:
        ray.kill(server)
        shutil.rmtree(folder / _INCOMING, ignore_errors=True)


@cache
def _find_server(name: str) -> Any:
    return ray.get_actor(name)


def _batched(sizes: Mapping[str, int]) -> Iterator[list[_Chunk]]:
    """Cut files into chunks, and group those into batches that fit into one call."""
    batch: list[_Chunk] = []
    batch_bytes = 0
    for file, size in sizes.items():
        for start in range(0, max(1, size), _BYTES_A_CALL):
            batch.append((file, start))
            batch_bytes += min(_BYTES_A_CALL, size - start)
            if batch_bytes >= _BYTES_A_CALL or len(batch) == _FILES_A_CALL:
                yield batch
                batch, batch_bytes = [], 0
    if batch:
        yield batch
