"""Saves and loads a trainer's state. Loading it never runs code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tunekit.adapters.recording import TrialError
from tunekit.data.cache import staged

# NumPy does not export the functions that rebuild its scalars and arrays, but pickles name them.
_PLAIN_VALUES: list[Any] = [
    np.float64().__reduce__()[0],
    np.empty(0).__reduce__()[0],
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in np.typecodes["All"]},
]


class UnreadableCheckpoint(TrialError):
    """A checkpoint is missing or damaged."""


def save_checkpoint(state: dict[str, Any], file: Path) -> None:
    """Save `state`. One that could not be loaded is refused now, and not when it is needed."""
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


def load_checkpoint(file: Path) -> dict[str, Any]:
    """Load a state onto the CPU. Raises `UnreadableCheckpoint` if it is missing or damaged."""
    import torch

    try:
        with zipfile.ZipFile(file) as archive:  # torch does not look at the checksums.
            is_whole = archive.testzip() is None
    except (FileNotFoundError, zipfile.BadZipFile, EOFError):
        is_whole = False
    if not is_whole:
        raise UnreadableCheckpoint(f"{file.name} is missing or damaged")
    try:
        with torch.serialization.safe_globals(_PLAIN_VALUES):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise TrialError(
            f"the state in {file.name} holds more than tensors, NumPy arrays and plain values"
        ) from error
