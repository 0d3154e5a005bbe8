"""The tensors that can change in a trial: all but those of the modules that `freeze` holds.

What a model or a hook freezes by itself counts too, since a hook may thaw it or write to it.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from tunekit.training.ema import copy_into


class Weights:
    def __init__(self, model: nn.Module, frozen: Sequence[nn.Module]) -> None:
        self._model, self._frozen = model, nn.ModuleList(frozen)
        held = set(self._frozen.parameters())
        self.free = [weight for weight in model.parameters() if weight not in held]
        if not self.training():
            raise ValueError("the model has no weights to train; all of them are frozen")

    def training(self) -> list[nn.Parameter]:
        """Those that get gradients at present."""
        return [weight for weight in self.free if weight.requires_grad]

    def tensors(self) -> dict[str, Tensor]:
        """With buffers. They share their memory with the model."""
        held = {*self._frozen.parameters(), *self._frozen.buffers()}
        state = self._model.state_dict(keep_vars=True)
        return {key: value.detach() for key, value in state.items() if value not in held}

    def require_still_frozen(self) -> None:
        if any(weight.requires_grad for weight in self._frozen.parameters()):
            raise ValueError(
                "a hook thawed layers that space.freeze holds for the whole trial; "
                "set it to none, and let the hook freeze them too"
            )

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.tensors(), "training": [w.requires_grad for w in self.free]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        copy_into(self.tensors(), state["weights"])
        for weight, trains in zip(self.free, state["training"], strict=True):
            weight.requires_grad_(trains)
