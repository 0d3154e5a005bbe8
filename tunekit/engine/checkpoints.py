"""Saves and loads a trainer's state. Loading it never runs code.

Every checkpoint is a zip archive: the one that torch writes, or one of the files that a function
has handed over.
"""

import pickle
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tunekit.adapters.recording import TrialError
from tunekit.contract import Checkpoint
from tunekit.data.cache import staged

# NumPy does not export the functions that rebuild its scalars and arrays, but pickles name them.
_PLAIN_VALUES: list[Any] = [
    np.float64().__reduce__()[0],
    np.empty(0).__reduce__()[0],
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in np.typecodes["All"]},
]
_OF_A_FILE, _OF_A_FOLDER = b"file", b"folder"
"""The comments of the archives that torch has not written."""


class UnreadableCheckpoint(TrialError):
    """A checkpoint is missing or damaged."""


def save_checkpoint(state: Checkpoint, file: Path) -> None:
    """Save `state`. One that could not be loaded is refused now, and not when it is needed."""
    if isinstance(state, str | Path):
        _pack(Path(state), file)
        return
    import torch

    with staged(file, synced=True) as draft:
        with draft.open("wb") as stream:  # Given a path, torch would hide why it cannot write.
            torch.save(state, stream)
        with torch.serialization.safe_globals(_PLAIN_VALUES):
            unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(draft)
        if unsafe:
            raise TrialError(
                "state_dict should hold only tensors, NumPy arrays and plain values, but it needs "
                f"{', '.join(sorted(unsafe))}; convert with float(), str() or .state_dict()"
            )


def _pack(source: Path, file: Path) -> None:
    if not source.exists():
        raise TrialError(f"the checkpoint {source} does not exist")
    root, members = (source, source.rglob("*")) if source.is_dir() else (source.parent, [source])
    with (
        staged(file, synced=True) as draft,
        zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive,
    ):
        archive.comment = _OF_A_FOLDER if source.is_dir() else _OF_A_FILE
        for member in sorted(members):
            archive.write(member, member.relative_to(root))


def _unpack(file: Path, folder: Path | None) -> Path | None:
    """Check an archive, and return its file or folder within `folder` unless it is torch's."""
    with (
        suppress(FileNotFoundError, zipfile.BadZipFile, EOFError),
        zipfile.ZipFile(file) as archive,
    ):
        if folder and archive.comment in (_OF_A_FILE, _OF_A_FOLDER):
            folder.mkdir(parents=True, exist_ok=True)
            archive.extractall(folder)
            return folder / archive.namelist()[0] if archive.comment == _OF_A_FILE else folder
        if archive.testzip() is None:  # torch does not look at the checksums.
            return None
    raise UnreadableCheckpoint(f"{file.name} is missing or damaged")


def export_checkpoint(file: Path, folder: Path) -> None:
    """Put a function's checkpoint into `folder`, as `checkpoint/` or as `checkpoint.pt`."""
    if _unpack(file, folder / "checkpoint") is None:
        shutil.copy(file, folder / "checkpoint.pt")


def load_checkpoint(file: Path, unpack_to: Path | None = None) -> Any:
    """Load a state onto the CPU, or unpack a function's files and return their path.

    Raises:
        UnreadableCheckpoint: It is missing or damaged.
    """
    if unpacked := _unpack(file, unpack_to):
        return unpacked
    import torch

    try:
        with torch.serialization.safe_globals(_PLAIN_VALUES):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise TrialError(
            f"the state in {file.name} holds more than tensors, NumPy arrays and plain values"
        ) from error
