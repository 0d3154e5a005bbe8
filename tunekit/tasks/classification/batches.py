"""Where a classifier's batches come from: the image store, or a data set of the user's own."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tunekit.contract import Context
from tunekit.data.augmentation import Policy
from tunekit.data.batches import ImageLoader
from tunekit.data.feeding import to_device
from tunekit.data.files import some
from tunekit.data.nested import main_tensor, map_tensors
from tunekit.data.splits import SPLITS, Rows
from tunekit.data.store import Pixels
from tunekit.export.predictor import resized
from tunekit.spec.settings import Part
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.settings import ClassificationParams, TrialSettings
from tunekit.training.parts import Parts, short_name

IMAGE_KEYS = ("image", "images", "pixel_values", "input", "x")
"""The keys under which the images are looked for, in inputs that are a dict."""

_LABEL_KEYS = ("label", "labels", "target", "y")


class Batch(NamedTuple):
    """Inputs and their labels, on the device."""

    inputs: Any
    labels: Tensor
    """Class numbers, or for tags (batch, tags) of 0.0 and 1.0."""
    whole: Any = None
    """All that the user's own data set gave."""
    kept: float = 1
    """If images were mixed, the share that belongs to `labels`; the rest is the neighbour's."""
    smoothing: float = 0
    is_features: bool = False
    """Whether the inputs are a frozen trunk's outputs, from the cache."""

    @property
    def images(self) -> Tensor:
        """The tensor among the inputs that holds the images."""
        return main_tensor(self.inputs, IMAGE_KEYS)

    def with_images(self, images: Tensor) -> "Batch":
        """Return the batch with `images` in the place of its own."""
        before = self.images
        return self._replace(
            inputs=map_tensors(lambda t: images if t is before else t, self.inputs)
        )


class WholeImageLoader(ImageLoader):
    """Squeezes each image into a square, since what has a tag may lie at its edge."""

    def _squares(self, rows: Rows, images: list[Pixels], is_random: bool) -> Tensor:
        if self.device.type == "cpu":
            squeezed = [resized(image, [self.store.side] * 2) for image in images]
            return torch.from_numpy(np.stack(squeezed))
        shapes = np.array([image.shape[:2] for image in images])
        return self._fitted(self.feeder.windows(rows, images, np.zeros_like(shapes), shapes))


class StoredSource:
    """Batches from the image store, as (batch, bands, size, size) and from 0 to 255."""

    def __init__(self, dataset: Dataset, size: int, device: torch.device) -> None:
        self.dataset = dataset
        kind = WholeImageLoader if dataset.has_tags else ImageLoader
        self.loader = kind(dataset.store, size, device)

    def train_labels(self, rows: Rows) -> np.ndarray:
        """Return the labels of some training rows."""
        return self.dataset.labels[rows]

    def labels(self, rows: Rows) -> Tensor:
        """Return the labels of any rows, on the device."""
        labels = to_device(self.dataset.labels[rows], self.loader.device)
        return labels.float() if self.dataset.has_tags else labels

    def batches(
        self, split: str, rows: Sequence[Rows], policy: Policy | None = None
    ) -> Iterator[Batch]:
        """Yield a batch for each of `rows`, augmented by `policy`."""
        return map(Batch, self.loader.images(rows, policy), map(self.labels, rows))


class OwnSource:
    """Batches from the user's own data set, whose inputs reach the model as they are."""

    def __init__(
        self, params: ClassificationParams, shared: TrialSettings, context: Context
    ) -> None:
        assert isinstance(params.dataset, Part)
        self._workers, self._device = shared.training.loader_workers, context.device
        self.has_tags = shared.data.labels == "tags"
        parts = Parts(shared.import_folders)
        self._collate = parts.callable(params.collate) if isinstance(params.collate, Part) else None
        offered = {"path": context.data, "image_size": params.image_size}
        self._sets = {split: parts.build(params.dataset, split, **offered) for split in SPLITS}
        self.splits = {split: np.arange(len(found or ())) for split, found in self._sets.items()}
        self._name = short_name(params.dataset)
        for split in ("train", "val"):
            if not len(self.splits[split]):
                raise ValueError(f"{self._name}('{split}') gave no samples")
        self.classes = self._find_classes()

    def train_labels(self, rows: Rows) -> np.ndarray:
        """Return the labels of some training rows."""
        return self._labels[rows]

    def batches(
        self, split: str, rows: Sequence[Rows], policy: Policy | None = None
    ) -> Iterator[Batch]:
        """Yield a batch for each of `rows`. The built-in augmentation does not apply to them."""
        loader = DataLoader(
            self._sets[split],
            batch_sampler=[batch.tolist() for batch in rows],
            collate_fn=self._collate,
            num_workers=self._workers,
            pin_memory=self._device.type == "cuda",
        )
        for loaded in loader:
            labels = self._as_labels(_take_apart(loaded)[1])
            self._require_known(split, labels)
            whole = map_tensors(lambda tensor: tensor.to(self._device, non_blocking=True), loaded)
            yield Batch(_take_apart(whole)[0], labels.to(self._device, non_blocking=True), whole)

    def _require_known(self, split: str, labels: Tensor) -> None:
        gave, count = f"{self._name}('{split}') gave", len(self.classes)
        if self.has_tags and labels.shape[1] != count:
            raise ValueError(f"{gave} {labels.shape[1]} flags a label, but there are {count} tags")
        if not self.has_tags and len(stray := labels[(labels < 0) | (labels >= count)]):
            raise ValueError(
                f"{gave} the label {int(stray[0])}, "
                f"but the classes are numbered from 0 to {count - 1}"
            )

    def _find_classes(self) -> list[str]:
        named = {
            split: list(map(str, names))
            for split, found in self._sets.items()
            if (names := getattr(found, "classes", None)) is not None
        }
        if not (classes := named.get("train")):
            count = self._labels.shape[1] if self.has_tags else self._labels.max() + 1
            classes = list(map(str, range(count)))
        if len(classes) < 2 and not self.has_tags:
            raise ValueError(f"{self._name}('train') has a single class, and two are needed")
        for split, names in named.items():
            if "train" in named and names != classes[: len(names)]:
                raise ValueError(
                    f"{self._name} numbers its classes differently in train ({some(classes)}) "
                    f"and in {split} ({some(names)})"
                )
        return classes

    def _as_labels(self, labels: Any) -> Tensor:
        """Return labels as a `Batch` has them, and never by rounding."""
        with suppress(TypeError, ValueError):
            found = torch.as_tensor(labels)
            if self.has_tags and found.ndim == 2 and (found == found.bool()).all():
                return found.float()
            if not self.has_tags and len(found) == found.numel() and (found == found.long()).all():
                return found.long().flatten()
        given = f"not such as {reprlib.repr(labels[0])}"
        if self.has_tags:
            raise ValueError(f"{self._name} should give an array of 0 or 1 for each tag, {given}")
        raise ValueError(
            f"{self._name} should give one class number as each label, {given}. "
            "For a 0 or 1 for each tag, add data.labels=tags"
        )

    @cached_property
    def _labels(self) -> np.ndarray:
        """The training labels. Without an attribute `targets`, every sample has to be loaded."""
        found = self._sets["train"]
        if hasattr(found, "targets"):
            return self._as_labels(np.asarray(found.targets)).numpy()
        labels = (_take_apart(found[row])[1] for row in range(len(found)))
        batches = (np.asarray(each)[None] if self.has_tags else [each] for each in labels)
        return np.concatenate([self._as_labels(each).numpy() for each in batches])


def _take_apart(batch: Any) -> tuple[Any, Any]:
    """Return the inputs and the labels. A dict's inputs are its other entries, or its only one."""
    if isinstance(batch, list | tuple) and len(batch) > 1:
        return batch[0], batch[1]
    keys = batch if isinstance(batch, Mapping) else ()
    key = next((key for key in _LABEL_KEYS if key in keys), None)
    if key is None:
        raise TypeError("a sample should be (input, label, ...), or a dict with the key 'label'")
    inputs = {name: value for name, value in batch.items() if name != key}
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs, batch[key]
