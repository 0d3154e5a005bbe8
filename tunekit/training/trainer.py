"""The loop under the trainer contract."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL.Image import Image
from safetensors.torch import save_file

from tunekit.contract import Metrics
from tunekit.training.loop import Loop


class LoopTrainer(ABC):
    """Each built-in task's trainer builds its loop, and says what to draw."""

    def __init__(self, loop: Loop, sizes: Mapping[str, int], config: Mapping[str, Any]) -> None:
        """`config` is what the task's `model` module needs to build the model again."""
        self.loop, self._config = loop, config
        self.sizes = sizes
        """The samples in `train`, `val` and `test`."""

    def step(self) -> Metrics:
        return self.loop.run_epoch()

    def is_done(self) -> bool:
        return self.loop.is_done()

    def state_dict(self) -> dict[str, Any]:
        return self.loop.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loop.load_state_dict(state)

    def test(self) -> Metrics:
        return self.loop.evaluate("test") if self.sizes["test"] else {}

    @abstractmethod
    def pictures(self) -> Iterator[tuple[str, Image]]:
        """By name. The model is in eval mode, without gradients."""

    def illustrate(self) -> None:
        with self.loop.evaluating():
            for name, picture in self.pictures():
                self.loop.context.log_image(name, picture)

    def export(self, folder: Path) -> None:
        """Write what the task's `model` module loads: all weights, frozen ones too."""
        (folder / "model.json").write_text(json.dumps(self._config, indent=2), encoding="utf-8")
        with self.loop.evaluating():
            state = self.loop.model.state_dict()
            weights = {key: value.cpu().contiguous().clone() for key, value in state.items()}
        save_file(weights, folder / "model.safetensors")
