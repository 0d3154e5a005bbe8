"""One trial on several ranks: who gets which rows, and how their results come together."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from tunekit.contract import Context
from tunekit.data.splits import Rows

T = TypeVar("T")

_LEAST_ROWS = 2
"""For a rank, as batch norm cannot train on one."""


@dataclass(frozen=True)
class Ranks:
    """With one rank, each method gives back what it is given."""

    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, context: Context) -> "Ranks":
        return cls(context.rank, context.world_size)

    def part(self, rows: Rows) -> Rows:
        """This rank's, which may be none. The parts follow one another, and none is padded."""
        return np.array_split(rows, self.size)[self.rank]

    def training_part(self, rows: Rows) -> tuple[Rows, float]:
        """With the samples that it counts for. A batch too small to share is run by every rank."""
        if len(rows) < _LEAST_ROWS * self.size:
            return rows, len(rows) / self.size
        return (part := self.part(rows)), len(part)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, through which gradients flow."""
        return tensor if self.size == 1 else _Sum.apply(tensor)

    def gathered(self, items: Sequence[T]) -> list[T]:
        """Those of all ranks, in their order."""
        if self.size == 1:
            return list(items)
        everyones: list[Any] = [None] * self.size
        distributed.all_gather_object(everyones, list(items))
        return [item for each in everyones for item in each]

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(dense := tensor.contiguous(), 0)
            tensor.copy_(dense)


class Gradients:
    """Averages the gradients of `modules` over the ranks, while they are being computed."""

    def __init__(self, modules: nn.Module, ranks: Ranks) -> None:
        self._modules, self._ranks = modules, ranks
        self._trained: list[bool] = []
        self._parallel: DistributedDataParallel | None = None

    def accumulating(self, is_last: bool) -> AbstractContextManager[Any]:
        """Around the forward and backward pass of each batch of a step."""
        if self._ranks.size == 1:
            return nullcontext()
        trained = [weight.requires_grad for weight in self._modules.parameters()]
        if self._parallel is None or trained != self._trained:  # A hook can freeze and thaw.
            self._parallel, self._trained = None, trained
            caller = _Caller(self._modules)
            self._parallel = DistributedDataParallel(caller, find_unused_parameters=True)
        return nullcontext() if is_last else self._parallel.no_sync()

    def through(self, forward: Callable[[], T]) -> T:
        return forward() if self._parallel is None else self._parallel(forward)


class _Caller(nn.Module):
    """A module calls its modules in its own way, and DDP has to see a single forward pass."""

    def __init__(self, modules: nn.Module) -> None:
        super().__init__()
        self.owned = modules

    def forward(self, function: Callable[[], T]) -> T:
        return function()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        distributed.all_reduce(total := tensor.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)
