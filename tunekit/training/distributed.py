"""Data-parallel training: which rank gets which rows, and how their results are combined."""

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
"""The fewest rows that a rank is given, since batch norm cannot train on one."""


@dataclass(frozen=True)
class Ranks:
    """This process's place among the ranks of a trial, and the operations across them.

    With one rank, each method returns what it is given.
    """

    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, context: Context) -> "Ranks":
        """Return the ranks of the trial that `context` belongs to."""
        return cls(context.rank, context.world_size)

    def part(self, rows: Rows) -> Rows:
        """Return this rank's rows, which may be none. Parts are consecutive and not padded."""
        return np.array_split(rows, self.size)[self.rank]

    def training_part(self, rows: Rows) -> tuple[Rows, float]:
        """Return this rank's rows of a batch, and the number of samples that they count for.

        A batch that is too small to share is run whole by every rank.
        """
        if len(rows) < _LEAST_ROWS * self.size:
            return rows, len(rows) / self.size
        part = self.part(rows)
        return part, len(part)

    def total(self, tensor: Tensor) -> Tensor:
        """Return the sum over all ranks. Gradients flow through it."""
        return tensor if self.size == 1 else _Sum.apply(tensor)

    def gathered(self, items: Sequence[T]) -> list[T]:
        """Return the items of all ranks, in the order of the ranks."""
        if self.size == 1:
            return list(items)
        by_rank: list[Any] = [None] * self.size
        distributed.all_gather_object(by_rank, list(items))
        return [item for each in by_rank for item in each]

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with those of rank 0."""
        if self.size == 1:
            return
        for tensor in tensors:
            dense = tensor.contiguous()
            distributed.broadcast(dense, 0)
            tensor.copy_(dense)


class Gradients:
    """Averages the gradients of `modules` over the ranks, while they are being computed."""

    def __init__(self, modules: nn.Module, ranks: Ranks) -> None:
        self._modules, self._ranks = modules, ranks
        self._trained: list[bool] = []
        self._parallel: DistributedDataParallel | None = None

    def accumulating(self, is_last: bool) -> AbstractContextManager[Any]:
        """Return the context for a batch's forward and backward pass.

        The ranks exchange gradients only for the last batch of a step.
        """
        if self._ranks.size == 1:
            return nullcontext()
        trained = [weight.requires_grad for weight in self._modules.parameters()]
        if self._parallel is None or trained != self._trained:  # A hook can freeze and thaw.
            self._parallel, self._trained = None, trained
            caller = _Caller(self._modules)
            self._parallel = DistributedDataParallel(caller, find_unused_parameters=True)
        return nullcontext() if is_last else self._parallel.no_sync()

    def through(self, forward: Callable[[], T]) -> T:
        """Run the forward pass `forward` in such a way that DDP sees it."""
        return forward() if self._parallel is None else self._parallel(forward)


class _Caller(nn.Module):
    """A wrapper that shows DDP a single forward pass, however a task calls its modules."""

    def __init__(self, modules: nn.Module) -> None:
        super().__init__()
        self.owned = modules

    def forward(self, function: Callable[[], T]) -> T:
        return function()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)
