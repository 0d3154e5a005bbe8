"""Batches from a data set of one's own."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tunekit.contract import Context
from tunekit.data.augmentation import Policy
from tunekit.data.files import some
from tunekit.data.nested import map_tensors
from tunekit.data.splits import Codes, Rows
from tunekit.spec.settings import Part
from tunekit.tasks.classification.settings import ClassificationParams
from tunekit.tasks.classification.sources import Batch
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import limit_splits
from tunekit.training.settings import SharedSettings

_LABEL_KEYS = ("label", "labels", "target", "y")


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
        self.splits = limit_splits(whole, shared.sample_limit)
        self._name = short_name(params.dataset)
        for split in ("train", "val"):
            if not self.sizes[split]:
                raise ValueError(f"{self._name}('{split}') gave no samples")
        self.classes = self._find_classes()

    def _find_classes(self) -> list[str]:
        named = {
            split: list(map(str, names))
            for split, found in self._sets.items()
            if (names := getattr(found, "classes", None)) is not None
        }
        classes = named.get("train") or list(map(str, range(self._labels.max() + 1)))
        if len(classes) < 2:
            raise ValueError(f"{self._name}('train') has a single class, and two are needed")
        for split, names in named.items():
            if "train" in named and names != classes[: len(names)]:
                raise ValueError(
                    f"{self._name} numbers its classes differently in train ({some(classes)}) "
                    f"and in {split} ({some(names)})"
                )
        return classes

    def _as_codes(self, labels: Any) -> Tensor:
        """Labels as whole numbers, and never by rounding."""
        with suppress(TypeError, ValueError):
            found = torch.as_tensor(labels)
            if len(found) == found.numel() and (found == found.long()).all():
                return found.long().flatten()
        raise ValueError(
            f"{self._name} should give one class number as each label, "
            f"not such as {reprlib.repr(labels[0])}"
        )

    def train_labels(self) -> Codes:
        return self._labels[self.splits["train"]]

    @cached_property
    def _labels(self) -> Codes:
        """Without an attribute `targets`, every sample has to be loaded."""
        found = self._sets["train"]
        if hasattr(found, "targets"):
            return self._as_codes(np.asarray(found.targets)).numpy()
        labels = (self._as_codes([_take_apart(found[row])[1]]) for row in range(len(found)))
        return np.fromiter(map(int, labels), np.int64)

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
            labels = self._as_codes(_take_apart(loaded)[1])
            if len(stray := labels[(labels < 0) | (labels >= len(self.classes))]):
                raise ValueError(
                    f"{self._name}('{split}') gave the label {int(stray[0])}, "
                    f"but the classes are numbered from 0 to {len(self.classes) - 1}"
                )
            whole = map_tensors(lambda tensor: tensor.to(self._device, non_blocking=True), loaded)
            yield Batch(_take_apart(whole)[0], labels.to(self._device, non_blocking=True), whole)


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
