"""A trainer's state on disk. Loading it never runs code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

from tunekit.data.cache import staged
from tunekit.engine.recording import TrialError


class Unreadable(TrialError):
    """A checkpoint is missing or damaged."""


def save_checkpoint(state: dict[str, Any], file: Path, verify: bool) -> None:
    """With `verify`, a state that could not be loaded is refused now, not when it is needed."""
    import torch

    with staged(file, synced=True) as draft:
        with draft.open("wb") as stream:  # Given a path, torch would hide why it cannot write.
            torch.save(state, stream)
        if verify and (unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(draft)):
            raise TrialError(
                "state_dict should hold only tensors and plain values, but it needs "
                f"{', '.join(sorted(unsafe))}; convert with float(), .tolist() or torch.as_tensor()"
            )


def load_checkpoint(file: Path) -> dict[str, Any]:
    import torch

    try:
        with zipfile.ZipFile(file) as archive:  # torch does not look at the checksums.
            if archive.testzip() is None:
                return torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, zipfile.BadZipFile, pickle.UnpicklingError, EOFError):
        pass
    raise Unreadable(f"{file.name} is missing or damaged")
