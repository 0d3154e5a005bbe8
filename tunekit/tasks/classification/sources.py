"""Where batches come from, and the usual answer: the image store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from tunekit.data.augmentation import Policy
from tunekit.data.batches import ImageLoader, to_device
from tunekit.data.splits import Codes, Rows
from tunekit.tasks.classification.data import Dataset
from tunekit.training.sampling import limit_splits


@dataclass(frozen=True)
class Batch:
    inputs: Any
    labels: Tensor
    whole: Any = None
    """All that one's own data set gave."""
    kept: float = 1
    """If images were mixed, the share that belongs to `labels`; the rest is the neighbour's."""
    smoothing: float = 0
    is_features: bool = False


class Source(Protocol):
    classes: list[str]
    splits: dict[str, Rows]
    sizes: dict[str, int]
    """Of the whole splits, which a `sample_limit` does not change."""

    def train_labels(self) -> Codes: ...

    def batches(
        self, split: str, rows: Sequence[Rows], policy: Policy | None = None
    ) -> Iterator[Batch]: ...


class StoredSource:
    """Its inputs are images from 0 to 255."""

    def __init__(
        self, dataset: Dataset, size: int, limit: int | None, device: torch.device
    ) -> None:
        self.dataset, self.classes = dataset, dataset.classes
        self.sizes = {split: len(rows) for split, rows in dataset.splits.items()}
        self.splits = limit_splits(dataset.splits, limit)
        self.loader = ImageLoader(dataset.store, size, device)

    def train_labels(self) -> Codes:
        return self.dataset.labels[self.splits["train"]]

    def labels(self, rows: Rows) -> Tensor:
        return to_device(self.dataset.labels[rows], self.loader.device)

    def batches(
        self, split: str, rows: Sequence[Rows], policy: Policy | None = None
    ) -> Iterator[Batch]:
        return map(Batch, self.loader.images(rows, policy), map(self.labels, rows))
