"""The driver's files that jobs read, how another node reaches them, and their places there."""

import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tunekit.data.storage import Stamp

Manifest = dict[str, Stamp]
"""The size and time of each file, by its absolute path on the driver's node."""

_CODE_SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml")
_MAX_CODE_BYTES = 2**20
_TOOL_FOLDERS = {"__pycache__", "mlruns", "mlartifacts", "node_modules"}
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}
_SAMPLED_FILES = 100


@dataclass(frozen=True)
class FileSet:
    """Files and folders that are copied to another node together.

    Hidden files, Python environments and the folders of tools are left out.
    """

    roots: tuple[Path, ...]
    """The files and folders, which keep their places relative to one another."""
    only_code: bool = False
    """Whether only small files of code and settings count."""
    without: Path | None = None
    """A folder that is left out."""

    def manifest(self) -> Manifest:
        """Return the files that are in the set now."""
        files = (file for root in self.roots for file in self._files_in(root))
        if self.only_code:
            files = (file for file in files if file.endswith(_CODE_SUFFIXES))
        limit = _MAX_CODE_BYTES if self.only_code else math.inf
        return {file: stamp for file in files if (stamp := Stamp.of(file)) and stamp.size <= limit}

    def _files_in(self, root: Path) -> Iterator[str]:
        if root.is_file():
            yield str(root)
        for folder, folders, files in os.walk(root, followlinks=True):
            if "ledger" in folders and "spec.yaml" in files:  # Of a search, only its model is used.
                folders[:] = [name for name in folders if name == "winner"]
            elif _ENVIRONMENT_MARKERS.intersection([*folders, *files]):
                folders.clear()
            else:
                yield from (f"{folder}{os.sep}{name}" for name in files if name[0] != ".")
            folders[:] = [name for name in folders if self._includes(Path(folder), name)]

    def _includes(self, folder: Path, name: str) -> bool:
        inner = folder / name
        is_a_loop = inner.is_symlink() and folder.resolve().is_relative_to(inner.resolve())
        return not (name[0] == "." or name in _TOOL_FOLDERS or inner == self.without or is_a_loop)


class FileClient(Hashable, Protocol):
    """Reads and writes the driver's disk. A `name` is a path within the search's folder."""

    @property
    def node(self) -> str:
        """The id of the driver's node, where jobs need no client."""

    def manifest(self, file_set: FileSet) -> Manifest:
        """Return the files of `file_set`, as the driver's node first saw them."""

    def copy(self, sizes: Mapping[str, int], target: Callable[[str], Path]) -> None:
        """Copy each file in `sizes`, which gives bytes by absolute path, to its `target`."""

    def get(self, name: str, file: Path) -> None:
        """Replace the local `file` with the driver's in one step. It keeps its time."""

    def put(self, file: Path, name: str) -> None:
        """Replace the driver's file with the local `file` in one step. It keeps its time."""

    def append(self, name: str, content: bytes) -> None:
        """Add to the end of a file, which is made if it is new."""

    def remove(self, name: str) -> None:
        """Delete a file, if it exists."""

    def own_files(self, trial: int) -> dict[str, Stamp | None]:
        """Return the files that the trial's code has written so far, by name."""

    def replace_winner(self, draft: str) -> None:
        """Make the folder named `draft` the winner's."""


def is_visible_here(manifest: Manifest) -> bool:
    """Whether this node sees the same files, as on a shared disk, judged by a sample."""
    sample = list(manifest)[:: max(1, len(manifest) // _SAMPLED_FILES)]
    return all(Stamp.of(file) == manifest[file] for file in sample)


def strings_in(value: Any) -> Iterator[str]:
    """Yield every string in nested lists, tuples and mappings, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from strings_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings_in(item)


def relocated(value: Any, moves: Mapping[Path | str, Path | str]) -> Any:
    """Return plain data in which each path at or below a key of `moves` begins with its value."""
    match value:
        case Path():
            return Path(relocated(str(value), moves))
        case str():
            for old in sorted(moves, key=lambda path: len(str(path)), reverse=True):
                if value == str(old) or value.startswith(f"{old}{os.sep}"):
                    return f"{moves[old]}{value.removeprefix(str(old))}"
        case Mapping():
            return {relocated(k, moves): relocated(v, moves) for k, v in value.items()}
        case list() | tuple():
            return type(value)(relocated(item, moves) for item in value)
    return value
