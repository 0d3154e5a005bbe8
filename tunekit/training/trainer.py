"""The trainer that runs a task's module on the loop, and writes the model that it trained."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from PIL.Image import Image
from safetensors.torch import save_file
from torch import nn

from tunekit.contract import Metrics, Trainer
from tunekit.progress import mean_seconds
from tunekit.training.diagnostics import footprint
from tunekit.training.loop import Loop
from tunekit.training.module import TaskModule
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


class LoopTrainer(ABC):
    """A trainer whose step is one epoch of the loop.

    A task builds the loop and says what to draw. `config` is what its `model.py` needs to build the
    model again.
    """

    module: TaskModule

    def __init__(self, loop: Loop, sizes: Mapping[str, int], config: Mapping[str, Any]) -> None:
        self.loop, self._config = loop, config
        self.sizes, self.context = sizes, loop.context

    def step(self) -> Metrics:
        """Train for an epoch, and return its metrics with the model's size and latency."""
        return self.loop.run_epoch() | footprint(self.module, self._config, self.context.device)

    def is_done(self) -> bool:
        """Whether the trial's patience has run out."""
        return self.loop.is_done()

    def state_dict(self) -> dict[str, Any]:
        return self.loop.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loop.load_state_dict(state)

    def evaluate(self, split: str) -> Metrics:
        """Return the metrics of `split`."""
        return self.loop.evaluate(split)

    def test(self) -> Metrics:
        """Return the metrics of the test split, or none if there is no such split."""
        return self.evaluate("test") if self.sizes["test"] else {}

    def step_seconds(self, shared: SharedSettings, limit: int) -> float:
        """Estimate the seconds of a `step` on the whole data, from splits cut down to `limit`."""
        train, val = self.sizes["train"], self.sizes["val"]
        training = (
            mean_seconds(self.loop.train_epoch) * (shared.epoch_size or train) / min(limit, train)
        )
        evaluating = mean_seconds(lambda: self.evaluate("val")) * val / min(limit, val)
        return training + evaluating / shared.training.eval_every

    @abstractmethod
    def pictures(self) -> Iterator[tuple[str, Image]]:
        """Yield named pictures of the model, which is in eval mode and without gradients."""

    def illustrate(self) -> None:
        """Log the task's pictures."""
        with self.loop.evaluating():
            for name, picture in self.pictures():
                self.context.log_image(name, picture)

    def export(self, folder: Path) -> None:
        """Write the model into `folder`, with its averaged weights if there are any."""
        with self.loop.evaluating():
            write_model(self.loop.model, self._config, folder)


def write_model(model: nn.Module, config: Mapping[str, Any], folder: Path) -> None:
    """Write the two files that a task's `model.py` loads: `config`, and all weights."""
    (folder / "model.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    write_weights(model, folder / "model.safetensors")


def write_weights(model: nn.Module, file: Path) -> None:
    """Write all of the model's weights, frozen ones too, as safetensors."""
    weights = {key: value.cpu().contiguous().clone() for key, value in model.state_dict().items()}
    save_file(weights, file)
