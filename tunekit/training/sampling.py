"""Which samples each step trains on, and how a batch is split when memory runs out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tunekit.contract import Context
from tunekit.data.batches import in_batches
from tunekit.data.splits import Rows

_LEAST_SAMPLES, _LEAST_FOR_BATCH_NORM = 2, 8
"""The fewest samples in a micro-batch, without and with batch norm.

Batch norm scales each micro-batch by its own statistics. With fewer samples, their noise spoils the
weights themselves, and no estimate of the running statistics makes up for that.
"""


def limit_splits(splits: Mapping[str, Rows], limit: int | None) -> dict[str, Rows]:
    """Return at most `limit` rows of each split, evenly spaced, as rows often come by class."""
    return {
        name: rows[np.arange(limit) * len(rows) // limit] if limit and limit < len(rows) else rows
        for name, rows in splits.items()
    }


@dataclass(frozen=True)
class BatchSampler:
    """Deals `rows` into batches. It has no state, so the epoch's number is enough to resume."""

    rows: Rows
    sample_probabilities: NDArray[np.float64] | None
    """The probability of each row. If these are given, rows are drawn with replacement."""
    epoch_size: int
    batch_size: int
    seed: int

    def batches(self, epoch: int) -> list[Rows]:
        """Return the rows of each batch of `epoch`, which counts from 0."""
        batches = in_batches(self._order(epoch), self.batch_size)
        if len(batches[-1]) == 1 < self.batch_size:  # Batch norm cannot train on one sample.
            batches[-2:] = [np.concatenate(batches[-2:])]
        return batches

    def _order(self, epoch: int) -> Rows:
        rows, size = self.rows, self.epoch_size
        if self.sample_probabilities is not None:
            return np.random.default_rng([self.seed, epoch]).choice(
                rows, size, p=self.sample_probabilities
            )
        # Epochs are cut one after another from shuffled passes, so that short ones still visit
        # every row before any repeats.
        first, offset = divmod(epoch * size, len(rows))
        passes = range(first, first + (offset + size - 1) // len(rows) + 1)
        shuffled = [np.random.default_rng([self.seed, n]).permutation(rows) for n in passes]
        return np.concatenate(shuffled)[offset : offset + size]


@dataclass(frozen=True)
class MicroBatches:
    """Splits a batch into up to `most` parts, each of which leaves `least` samples to each rank."""

    most: int
    least: int
    ranks: int

    @classmethod
    def of(cls, model: nn.Module, context: Context) -> "MicroBatches":
        """Return the split for `model`, which is in training mode.

        A batch norm that is held in eval mode sets no limit.
        """
        has_batch_norm = any(
            isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training
            for module in model.modules()
        )
        least = _LEAST_FOR_BATCH_NORM if has_batch_norm else _LEAST_SAMPLES
        return cls(context.micro_batches, least, context.world_size)

    def split(self, rows: Rows) -> list[Rows]:
        """Return the rows of each micro-batch of one batch."""
        return np.array_split(rows, self._count(len(rows)))

    @contextmanager
    def explaining_out_of_memory(self, batch_size: int) -> Iterator[None]:
        """Add the remedy to the error, where batch norm is what forbids a further split."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            if self.least != _LEAST_FOR_BATCH_NORM or self._count(batch_size) == self.most:
                raise
            raise torch.OutOfMemoryError(
                f"a batch of {batch_size} does not fit in memory, and micro-batches of fewer than "
                f"{self.least} samples would spoil batch norm. Lower space.image_size or "
                f"space.batch_size, or choose a smaller model or a larger GPU. {error}"
            ) from error

    def _count(self, samples: int) -> int:
        return max(1, min(self.most, samples // (self.least * self.ranks)))
