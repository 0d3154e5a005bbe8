"""An exponential moving average of a model's weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor


class WeightEMA:
    def __init__(self, live: Mapping[str, Tensor], decay: float) -> None:
        """`live` holds the model's own tensors. With a decay of 0 this does nothing."""
        self._live = {k: v for k, v in live.items() if decay and v.is_floating_point()}
        self._mean = {key: value.clone() for key, value in self._live.items()}
        self._decay = decay

    def update(self, step: int) -> None:
        """The decay starts low, or a short run would average little but its first weights."""
        if self._live:
            decay = min(self._decay, (1 + step) / (10 + step))
            torch._foreach_lerp_(list(self._mean.values()), list(self._live.values()), 1 - decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the averages into the model for the length of the block."""
        trained = {key: value.clone() for key, value in self._live.items()}
        copy_into(self._live, self._mean)
        try:
            yield
        finally:
            copy_into(self._live, trained)

    def state_dict(self) -> dict[str, Tensor]:
        return self._mean

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        copy_into(self._mean, state)


def copy_into(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    if tensors.keys() != values.keys():
        raise ValueError("the checkpoint is of another model, or one frozen differently")
    for key, tensor in tensors.items():
        tensor.copy_(values[key])
