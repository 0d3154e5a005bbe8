"""Which samples each step of an epoch trains on."""

import numpy as np

from tunekit.data.batches import in_batches
from tunekit.data.blobs import Rows


def epoch_batches(rows: Rows, epoch: int, size: int, batch_size: int, seed: int) -> list[Rows]:
    """The batches of `epoch`, counted from 0, which has `size` samples.

    Epochs are cut one after another from shuffled passes over `rows`, so that short epochs still
    visit every row before any repeats. Nothing but the arguments is needed to resume.
    """
    first_pass, offset = divmod(epoch * size, len(rows))
    passes = range(first_pass, first_pass + (offset + size - 1) // len(rows) + 1)
    order = np.concatenate([np.random.default_rng([seed, n]).permutation(rows) for n in passes])
    batches = in_batches(order[offset : offset + size], batch_size)
    if len(batches[-1]) == 1 < batch_size:  # Batch norm cannot train on one sample.
        batches[-2:] = [np.concatenate(batches[-2:])]
    return batches
