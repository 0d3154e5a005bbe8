"""Training videos as bags: the same number of segments each, computed once for all trials."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tunekit.data.cache import digest
from tunekit.data.splits import Rows
from tunekit.models.feature_cache import Compute, cached_features, features_folder
from tunekit.tasks.vad.data import Dataset
from tunekit.tasks.vad.model import side_by_side

_VERSION = 1

Take = Callable[[Rows], Tensor]
"""A function from the numbers of bags to a tensor with a row for each."""


def segmented(snippets: np.ndarray, segments: int) -> np.ndarray:
    """Return (segments, channels) from (snippets, channels).

    Each segment is the mean of its snippets, or where it has none the one that it starts in.
    """
    bounds = np.arange(segments + 1) * len(snippets) // segments
    sums = np.add.reduceat(snippets, bounds[:-1], dtype=np.float32)
    return sums / np.diff(bounds).clip(1)[:, None].astype(np.float32)


class Bags:
    """A bag for each crop of each video, whose number is `row * crops + crop`."""

    def __init__(
        self, dataset: Dataset, rows: Rows, segments: int, cache: Path, device: torch.device
    ) -> None:
        self._dataset, self._segments, self._cache, self.device = dataset, segments, cache, device
        self.crops = max(s.shape[1] for row in rows for s in dataset.clips[row].streams.values())
        self._numbers = (rows[:, None] * self.crops + np.arange(self.crops)).ravel()

    def features(self, streams: Sequence[str]) -> Take:
        """Return a function that gives the features of bags, as (bags, segments, channels)."""
        return self.cached(["bags", *streams], partial(self.pooled, streams))

    def pooled(self, streams: Sequence[str], numbers: Rows) -> Tensor:
        """Compute the features of the bags `numbers` from the videos' own files."""
        bags = []
        for row, crop in zip(*np.divmod(numbers, self.crops), strict=True):
            snippets = side_by_side(self._dataset.clips[row].streams, streams, crop, slice(None))
            bags.append(segmented(snippets, self._segments))
        return torch.from_numpy(np.stack(bags)).to(self.device)

    def cached(self, key: Sequence[object], take: Take) -> Take:
        """Return `take`, served from the cache if it fits there.

        `key` covers all that `take` depends on, besides the data and the bags.
        """
        dataset, numbers = self._dataset, self._numbers
        whole_key = digest(
            [_VERSION, *key, dataset.facts.fingerprint, self._segments, numbers.tobytes()]
        )
        compute: Compute = partial(_each, take)
        folder, size = features_folder(self._cache) / whole_key, len(dataset.rows_ever_in("train"))
        table = cached_features(
            folder, dataset.entry, numbers, size * self.crops, compute, self.device
        )
        return table.take if table else take


def _each(take: Take, batches: list[Rows]) -> Iterator[Tensor]:
    return map(take, batches)
