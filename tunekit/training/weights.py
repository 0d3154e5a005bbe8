"""The tensors that can change in a trial, and their exponential moving average."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class Weights:
    """All of a model's tensors but those of the modules that `space.freeze` holds.

    What a model or a hook freezes by itself is included, since a hook may thaw it or write to it.
    """

    def __init__(self, model: nn.Module, frozen: Sequence[nn.Module]) -> None:
        self._model, self._frozen = model, nn.ModuleList(frozen)
        held = set(self._frozen.parameters())
        self.free = [weight for weight in model.parameters() if weight not in held]
        if not self.training():
            raise ValueError("the model has no weights to train; all of them are frozen")

    def training(self) -> list[nn.Parameter]:
        """Return the weights that get gradients at present."""
        return [weight for weight in self.free if weight.requires_grad]

    def tensors(self) -> dict[str, Tensor]:
        """Return the weights and buffers by name. They share their memory with the model."""
        held = {*self._frozen.parameters(), *self._frozen.buffers()}
        state = self._model.state_dict(keep_vars=True)
        return {key: value.detach() for key, value in state.items() if value not in held}

    def require_still_frozen(self) -> None:
        """Raise `ValueError` if a hook has thawed a module that `space.freeze` holds."""
        if any(weight.requires_grad for weight in self._frozen.parameters()):
            raise ValueError(
                "a hook thawed layers that space.freeze holds for the whole trial; "
                "set it to none, and let the hook freeze them too"
            )

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.tensors(), "training": [w.requires_grad for w in self.free]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        _copy_into(self.tensors(), state["weights"])
        for weight, trains in zip(self.free, state["training"], strict=True):
            weight.requires_grad_(trains)


class WeightEMA:
    """An exponential moving average of `live`, the model's own tensors.

    With a decay of 0 it does nothing.
    """

    def __init__(self, live: Mapping[str, Tensor], decay: float) -> None:
        self._live = {k: v for k, v in live.items() if decay and v.is_floating_point()}
        self._mean = {key: value.clone() for key, value in self._live.items()}
        self._decay = decay

    def update(self, step: int) -> None:
        """Move the averages towards the model's weights, after the optimiser's `step`th update.

        The decay starts low, or a short run would average little but its first weights.
        """
        if self._live:
            decay = min(self._decay, (1 + step) / (10 + step))
            torch._foreach_lerp_(list(self._mean.values()), list(self._live.values()), 1 - decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the averages into the model for the length of the block."""
        trained = {key: value.clone() for key, value in self._live.items()}
        _copy_into(self._live, self._mean)
        try:
            yield
        finally:
            _copy_into(self._live, trained)

    def adopt(self) -> None:
        """Put the averages into the model for good, and stop averaging."""
        _copy_into(self._live, self._mean)
        self._live, self._mean = {}, {}

    def state_dict(self) -> dict[str, Tensor]:
        return self._mean

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        _copy_into(self._mean, state)


def _copy_into(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    if tensors.keys() != values.keys():
        raise ValueError("the checkpoint is of another model, or one frozen differently")
    for key, tensor in tensors.items():
        tensor.copy_(values[key])
