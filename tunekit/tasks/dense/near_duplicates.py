"""Look for near duplicates between `train` and `val`, in a probe's cached feature maps."""

from typing import Any

import numpy as np
import torch

from tunekit.data.splits import Rows
from tunekit.tasks.base.near_duplicates import Features, describe_near_duplicates
from tunekit.tasks.dense.module import DenseModule
from tunekit.training.sampling import limit_splits

_MOST_IMAGES = 10_000
"""The maps of more would take too long to read, and may not all be cached."""


def near_duplicates(module: DenseModule[Any, Any, Any]) -> dict[str, str]:
    """Return the finding on near duplicates, if the trunk is frozen and there are any."""
    dataset, extractor = module.dataset, module.extractor
    train, val = limit_splits(module.splits, module.params.samples)["train"], module.splits["val"]
    if extractor is None or len(train) + len(val) > _MOST_IMAGES:
        return {}

    def pooled(rows: Rows) -> Features:
        """Return the mean of each image's deepest map, over all of its tiles."""
        tiles = (module.loader.tiles(row) for row in rows[:, None])
        means = torch.stack([extractor.take(each)[-1].mean(dim=(0, 2, 3)) for each in tiles])
        return Features(rows, lambda asked: means[np.searchsorted(rows, asked)])

    digests = dataset.store.digests()
    return describe_near_duplicates(pooled(train), {"val": pooled(val)}, dataset.names, digests)
