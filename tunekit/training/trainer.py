"""The loop under the trainer contract."""

from collections.abc import Mapping
from typing import Any

from tunekit.contract import Metrics
from tunekit.training.loop import Loop


class LoopTrainer:
    """Each built-in task's trainer builds its loop, and adds `illustrate` and `export`."""

    def __init__(self, loop: Loop, sizes: Mapping[str, int]) -> None:
        self.loop = loop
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
