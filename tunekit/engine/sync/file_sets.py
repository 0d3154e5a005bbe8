"""Files and folders of the driver's that jobs read, and their places on another node."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunekit.data.storage import Stamp

Manifest = dict[str, Stamp]
"""By absolute path."""

_CODE = (".py", ".yaml", ".yml", ".json", ".toml")
_MAX_CODE_BYTES = 2**20
_TOOLS = {"__pycache__", "mlruns", "mlartifacts", "node_modules"}
_ENVIRONMENTS = {"pyvenv.cfg", "conda-meta"}
_SAMPLED_FILES = 100


@dataclass(frozen=True)
class FileSet:
    roots: tuple[Path, ...]
    """They keep their places relative to one another."""
    only_code: bool = False
    without: Path | None = None

    def manifest(self) -> Manifest:
        files = (file for root in self.roots for file in self._files_in(root))
        if self.only_code:
            files = (file for file in files if file.endswith(_CODE))
        limit = _MAX_CODE_BYTES if self.only_code else float("inf")
        return {file: stamp for file in files if (stamp := Stamp.of(file)) and stamp.size <= limit}

    def _files_in(self, root: Path) -> Iterator[str]:
        if root.is_file():
            yield str(root)
        for folder, folders, files in os.walk(root, followlinks=True):
            if "ledger" in folders and "spec.yaml" in files:  # Of a search, only its model is used.
                folders[:], files = [name for name in folders if name == "winner"], []
            if _ENVIRONMENTS.intersection([*folders, *files]):
                folders[:], files = [], []
            folders[:] = [name for name in folders if self._enters(Path(folder), name)]
            yield from (f"{folder}{os.sep}{name}" for name in files if name[0] != ".")

    def _enters(self, folder: Path, name: str) -> bool:
        inner = folder / name
        is_a_loop = inner.is_symlink() and folder.resolve().is_relative_to(inner.resolve())
        return not (name[0] == "." or name in _TOOLS or inner == self.without or is_a_loop)


def is_here(manifest: Manifest) -> bool:
    """Whether this node sees the same files, as on a shared disk, judged by a sample."""
    sample = list(manifest)[:: max(1, len(manifest) // _SAMPLED_FILES)]
    return all(Stamp.of(file) == manifest[file] for file in sample)


def relocated(value: Any, moves: Mapping[Path, Path]) -> Any:
    """Plain data, in which each path at or below a key of `moves` begins with its value."""
    match value:
        case Path():
            return Path(relocated(str(value), moves))
        case str():
            for old in sorted(map(str, moves), key=len, reverse=True):
                if value == old or value.startswith(old + os.sep):
                    return f"{moves[Path(old)]}{value.removeprefix(old)}"
        case Mapping():
            return {relocated(k, moves): relocated(v, moves) for k, v in value.items()}
        case list() | tuple():
            return type(value)(relocated(item, moves) for item in value)
    return value
