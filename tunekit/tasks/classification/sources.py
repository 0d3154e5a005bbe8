"""Where batches come from: the image store, or a data set of one's own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tunekit.data.augmentation import Policy
from tunekit.data.batches import ImageFeed, to_device
from tunekit.data.blobs import Rows
from tunekit.data.nested import map_tensors
from tunekit.data.splits import Codes
from tunekit.spec.settings import Part
from tunekit.tasks.classification.dataset import Dataset
from tunekit.tasks.classification.settings import ClassificationParams
from tunekit.training.parts import Parts, short_name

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

    def train_labels(self) -> Codes: ...

    def batches(
        self, split: str, rows: Sequence[Rows], policy: Policy | None = None
    ) -> Iterator[Batch]: ...


class StoredSource:
    """Its inputs are images from 0 to 255."""

    def __init__(self, dataset: Dataset, size: int, device: torch.device) -> None:
        self.dataset, self.classes, self.splits = dataset, dataset.classes, dataset.splits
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
        self,
        params: ClassificationParams,
        parts: Parts,
        path: Path | None,
        workers: int,
        device: torch.device,
    ) -> None:
        assert isinstance(params.dataset, Part)
        self._workers, self._device = workers, device
        self._collate = parts.callable(params.collate) if isinstance(params.collate, Part) else None
        offered = {"path": path, "image_size": params.image_size}
        self._sets = {
            split: parts.build(params.dataset, split, **offered)
            for split in ("train", "val", "test")
        }
        self.splits = {split: np.arange(len(found or ())) for split, found in self._sets.items()}
        for split in ("train", "val"):
            if not len(self.splits[split]):
                raise ValueError(f"{short_name(params.dataset)}('{split}') gave no samples")
        names = getattr(self._sets["train"], "classes", None)
        self.classes = list(
            map(str, range(self.train_labels().max() + 1) if names is None else names)
        )

    def train_labels(self) -> Codes:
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
    key = (
        next((key for key in _LABEL_KEYS if key in batch), None)
        if isinstance(batch, Mapping)
        else None
    )
    if key is None:
        raise TypeError("a sample should be (input, label, ...), or a dict with the key 'label'")
    inputs = {name: value for name, value in batch.items() if name != key}
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs, batch[key]
