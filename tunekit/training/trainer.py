"""What every built-in trainer offers, and how it writes the model that it trained."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from safetensors.torch import save_file
from torch import nn

from tunekit.contract import Trainer
from tunekit.training.loop import Loop
from tunekit.training.settings import SharedSettings


class BuiltInTrainer(Trainer, Protocol):
    """What `check` and `lr-find` need of a built-in trainer, beyond the contract."""

    @property
    def loop(self) -> Loop:
        """The loop that trains the model."""

    @property
    def sizes(self) -> Mapping[str, int]:
        """The numbers of samples in `train`, `val` and `test`."""

    def step_seconds(self, shared: SharedSettings, limit: int) -> float:
        """Estimate the seconds of a `step` on the whole data, from splits cut down to `limit`."""


def write_model(model: nn.Module, config: Mapping[str, Any], folder: Path) -> None:
    """Write the two files that a task's `model.py` loads: `config`, and all weights."""
    (folder / "model.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    write_weights(model, folder / "model.safetensors")


def write_weights(model: nn.Module, file: Path) -> None:
    """Write all of the model's weights, frozen ones too, as safetensors."""
    weights = {key: value.cpu().contiguous().clone() for key, value in model.state_dict().items()}
    file.touch()
    mode = file.stat().st_mode
    save_file(weights, file)
    file.chmod(mode)  # safetensors leaves it to its owner alone, and a server may be another user.
