"""Where batches come from: the image store, or a data set of one's own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tunekit.contract import Context
from tunekit.data.augmentation import Policy
from tunekit.data.batches import ImageFeed, to_device
from tunekit.data.blobs import Rows
from tunekit.data.nested import map_tensors
from tunekit.data.splits import Codes
from tunekit.spec.settings import Part
from tunekit.tasks.classification.dataset import Dataset
from tunekit.tasks.classification.settings import ClassificationParams
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import thinned
from tunekit.training.settings import SharedSettings

_LABEL_KEYS = ("label", "labels", "target", "y")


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
        self.splits = thinned(dataset.splits, limit)
        self.feed = ImageFeed(dataset.store, size, device)

    def train_labels(self) -> Codes:
        return self.dataset.labels[self.splits["train"]]

    def labels(self, rows: Rows) -> Tensor:
        return to_device(self.dataset.labels[rows], self.feed.device)

    def batches(
        self, split: str, rows: Sequence[Rows], policy: Policy | None = None
    ) -> Iterator[Batch]:
        return map(Batch, self.feed.images(rows, policy), map(self.labels, rows))


class OwnSource:
    """Its inputs reach the model as they are."""

    def __init__(
        self, params: ClassificationParams, shared: SharedSettings, context: Context
    ) -> None:
        assert isinstance(params.dataset, Part)
        self._workers, self._device = shared.training.loader_workers, context.device
        parts = Parts(shared.import_folders)
        self._collate = parts.callable(params.collate) if isinstance(params.collate, Part) else None
        offered = {"path": context.data, "image_size": params.image_size}
        self._sets = {
            split: parts.build(params.dataset, split, **offered)
            for split in ("train", "val", "test")
        }
        self.sizes = {split: len(found or ()) for split, found in self._sets.items()}
        whole = {split: np.arange(size) for split, size in self.sizes.items()}
        self.splits = thinned(whole, shared.sample_limit)
        for split in ("train", "val"):
            if not self.sizes[split]:
                raise ValueError(f"{short_name(params.dataset)}('{split}') gave no samples")
        names = getattr(self._sets["train"], "classes", None)
        self.classes = list(map(str, range(self._labels.max() + 1) if names is None else names))

    def train_labels(self) -> Codes:
        return self._labels[self.splits["train"]]

    @cached_property
    def _labels(self) -> Codes:
        """Without an attribute `targets`, every sample has to be loaded."""
        found = self._sets["train"]
        if hasattr(found, "targets"):
            return np.asarray(found.targets, np.int64)
        return np.array([int(_take_apart(found[row])[1]) for row in range(len(found))])

    def batches(
        self, split: str, rows: Sequence[Rows], policy: Policy | None = None
    ) -> Iterator[Batch]:
        loader = DataLoader(
            self._sets[split],
            batch_sampler=[batch.tolist() for batch in rows],
            collate_fn=self._collate,
            num_workers=self._workers,
            pin_memory=self._device.type == "cuda",
        )
        for loaded in loader:
            whole = map_tensors(lambda tensor: tensor.to(self._device, non_blocking=True), loaded)
            inputs, labels = _take_apart(whole)
            yield Batch(inputs, torch.as_tensor(labels, device=self._device).long(), whole)


def _take_apart(batch: Any) -> tuple[Any, Any]:
    """The inputs and the labels. A dict's inputs are its other entries, or the one other entry."""
    if isinstance(batch, list | tuple) and len(batch) > 1:
        return batch[0], batch[1]
    keys = batch if isinstance(batch, Mapping) else ()
    key = next((key for key in _LABEL_KEYS if key in keys), None)
    if key is None:
        raise TypeError("a sample should be (input, label, ...), or a dict with the key 'label'")
    inputs = {name: value for name, value in batch.items() if name != key}
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs, batch[key]
