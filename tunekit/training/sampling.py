"""Which samples each step of an epoch trains on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunekit.data.batches import in_batches
from tunekit.data.splits import Rows


def thinned(splits: Mapping[str, Rows], limit: int | None) -> dict[str, Rows]:
    """At most `limit` rows of each split, evenly spaced, since rows are often sorted by class."""
    return {
        name: rows[np.arange(limit) * len(rows) // limit] if limit and limit < len(rows) else rows
        for name, rows in splits.items()
    }


@dataclass(frozen=True)
class Sampler:
    """It has no state, so nothing but the epoch's number is needed to resume."""

    rows: Rows
    chances: NDArray[np.float64] | None
    """For each row. With these, rows are drawn with replacement."""
    epoch_size: int
    batch_size: int
    seed: int

    def batches(self, epoch: int) -> list[Rows]:
        """`epoch` counts from 0."""
        batches = in_batches(self._order(epoch), self.batch_size)
        if len(batches[-1]) == 1 < self.batch_size:  # Batch norm cannot train on one sample.
            batches[-2:] = [np.concatenate(batches[-2:])]
        return batches

    def _order(self, epoch: int) -> Rows:
        rows, size = self.rows, self.epoch_size
        if self.chances is not None:
            return np.random.default_rng([self.seed, epoch]).choice(rows, size, p=self.chances)
        # Epochs are cut one after another from shuffled passes, so that short ones still visit
        # every row before any repeats.
        first, offset = divmod(epoch * size, len(rows))
        passes = range(first, first + (offset + size - 1) // len(rows) + 1)
        shuffled = [np.random.default_rng([self.seed, n]).permutation(rows) for n in passes]
        return np.concatenate(shuffled)[offset : offset + size]
