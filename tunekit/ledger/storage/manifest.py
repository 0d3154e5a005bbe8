"""What a search on storage consists of.

A file is stored as a version, whose name is used once and never again. A manifest says which
version stands for each file, and the latest manifest of the latest generation is the search. So a
write that arrives late adds a file that nobody reads, and cannot replace one.

Most files also have a plain copy under their own name, for people and other tools. A folder without
a manifest, as one that was uploaded or is of format 1 or 2, consists of its plain files.
"""

import gzip
import json
import re
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from tunekit.data.storage import Stamp, Storage, StorageError
from tunekit.ledger.folder import epoch_in
from tunekit.ledger.storage.lease import GENERATION, LEASES

VERSIONS = "versions"
MANIFESTS = f"{VERSIONS}/manifests"

_MANIFEST = re.compile(rf"{MANIFESTS}/({GENERATION})\.\d{{9}}\.json\.gz")
_CHECKPOINT = re.compile(rf"(.+)\.{GENERATION}\.[0-9a-f]{{16}}\.pt")
_OWN_FILE_OF_A_TRIAL = re.compile(r"(trials|reruns)/\d+/(work|mlflow)/")
_LONGEST_SUFFIX = 16


class Version(NamedTuple):
    """The name under which a file is stored, and the stamp that it had when it was sent."""

    name: str
    stamp: Stamp


@dataclass(frozen=True)
class Manifest:
    """The version of each file of a search, by its name within the search's folder."""

    files: Mapping[str, Version]
    name: str = ""
    """The manifest's own name on storage. It is empty for a folder that consists of plain files."""

    @classmethod
    def read(cls, storage: Storage) -> "Manifest":
        """Return the latest manifest, which is empty if there is no search."""
        missing = None
        while (name := max(manifests(storage), default=None)) and name != missing:
            if (content := storage.read(name)) is None:  # A later one has just replaced it.
                missing = name
            elif (files := _decode(content, storage / name)) is None:
                break
            else:
                return cls(files, name)
        return cls(_plain_files(storage.files()) if storage.files("ledger") else {})

    @property
    def generation(self) -> str | None:
        """The generation of the driver that wrote the manifest, or None for a plain folder."""
        return found[1] if (found := _MANIFEST.fullmatch(self.name)) else None

    def below(self, folder: str) -> dict[str, Version]:
        """Return the versions of the files below `folder`, by name."""
        return {name: each for name, each in self.files.items() if name.startswith(f"{folder}/")}

    def within(self, listing: Mapping[str, Stamp]) -> "Manifest":
        """Return the manifest cut down to `listing`. Plain files stand in for lost versions."""
        files = {}
        for name, version in self.files.items():
            if version.name in listing:
                files[name] = version
            elif name in listing:
                files[name] = Version(name, listing[name])
        return Manifest(files, self.name)


def manifests(storage: Storage) -> list[str]:
    """Return the names of all manifests on storage. The latest sorts last."""
    return [name for name in storage.files(MANIFESTS) if _MANIFEST.fullmatch(name)]


def write_manifest(
    storage: Storage, generation: str, number: int, files: Mapping[str, Version] | None
) -> str:
    """Write a manifest, and return its name. `None` says that the folder is a plain one."""
    name = f"{MANIFESTS}/{generation}.{number:09}.json.gz"
    storage.write(name, gzip.compress(json.dumps(files).encode(), compresslevel=1))
    return name


def is_versioned(storage: Storage) -> bool:
    """Whether the folder cannot be read and written as a plain one, as it stands."""
    names = manifests(storage)
    if len(names) == 1 and (content := storage.read(names[0])):
        return _decode(content, storage / names[0]) is not None
    return bool(names or storage.files(LEASES))


def has_plain_copy(name: str) -> bool:
    """Whether a file is also stored under its own name.

    Checkpoints and a trial's own files may be large, so they are stored only once.
    """
    return epoch_in(name) is None and not _OWN_FILE_OF_A_TRIAL.match(name)


def is_part_of_a_search(name: str) -> bool:
    """Whether a file is kept. Hidden ones are drafts and locks, unless a trainer wrote them."""
    if name.startswith("winner/") or _OWN_FILE_OF_A_TRIAL.match(name):
        return True
    return not name.startswith((".", f"{VERSIONS}/")) and "/." not in name


def file_version(name: str, generation: str, number: int) -> str:
    """Return the name for a generation's `number`th version, which is of the file `name`."""
    return f"{VERSIONS}/files/{generation}.{number}{PurePosixPath(name).suffix[:_LONGEST_SUFFIX]}"


def checkpoint_version(name: str, generation: str) -> str:
    """Return a new name in the trial's folder. The time tells attempts at one epoch apart."""
    return f"{name.removesuffix('.pt')}.{generation}.{time.time_ns():016x}.pt"


def checkpoint_of(version: str) -> str | None:
    """Return the name of the checkpoint, if `version` is a version of one."""
    name = f"{found[1]}.pt" if (found := _CHECKPOINT.fullmatch(version)) else ""
    return name if epoch_in(name) is not None else None


def latest_checkpoints(versions: Iterable[str]) -> dict[str, str]:
    """Return the latest version of each checkpoint that has one among `versions`."""
    return {name: each for each in sorted(versions) if (name := checkpoint_of(each))}


def _plain_files(listing: Mapping[str, Stamp]) -> dict[str, Version]:
    plain = [name for name in listing if is_part_of_a_search(name) and not checkpoint_of(name)]
    stored = latest_checkpoints(listing) | {name: name for name in plain}
    return {name: Version(version, listing[version]) for name, version in stored.items()}


def _decode(content: bytes, place: Storage) -> dict[str, Version] | None:
    try:
        if (written := json.loads(gzip.decompress(content))) is None:
            return None
        files = {name: Version(each, Stamp(*stamp)) for name, (each, stamp) in written.items()}
        names = [*files, *(version.name for version in files.values())]
        if any({"..", ""} & {*name.split("/")} for name in names):
            raise ValueError("a name leads out of the folder")
    except (OSError, EOFError, zlib.error, ValueError, TypeError, AttributeError):
        raise StorageError(
            f"{place} is damaged. Delete its folder, and the search opens from its plain files"
        ) from None
    return files
