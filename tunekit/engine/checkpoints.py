"""A trainer's state on disk. Loading it never runs code."""

from pathlib import Path
from typing import Any

from tunekit.data.cache import staged
from tunekit.engine.recording import TrialError


def save_checkpoint(state: dict[str, Any], file: Path, verify: bool) -> None:
    """With `verify`, a state that could not be loaded is refused now, not when it is needed."""
    import torch

    with staged(file) as draft:
        torch.save(state, draft)
        if verify and (unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(draft)):
            raise TrialError(
                "state_dict should hold only tensors and plain values, but it needs "
                f"{', '.join(sorted(unsafe))}; convert with float(), .tolist() or torch.as_tensor()"
            )


def load_checkpoint(file: Path) -> dict[str, Any]:
    import torch

    return torch.load(file, map_location="cpu", weights_only=True)
