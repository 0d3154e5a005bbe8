"""The module of classification or of segmentation as a pool of items to label.

The module gets a copy of the data set that lacks the pool's labels, and `Pool.label` is the only
way for it to learn one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from tunekit.contract import Context, Metrics
from tunekit.data.batches import in_batches
from tunekit.data.decoding import in_colour
from tunekit.data.feeding import to_device
from tunekit.data.nested import main_tensor
from tunekit.data.splits import Rows, Splits
from tunekit.models.mc_dropout import Forward
from tunekit.tasks.active_learning.metrics import Calibration
from tunekit.tasks.active_learning.settings import ActiveParams, TrialSettings
from tunekit.tasks.base.module import BaseModule
from tunekit.tasks.classification.batches import Batch, StoredSource
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.module import ClassificationModule, balance
from tunekit.tasks.classification.settings import ClassificationParams
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.data import Dataset as SegmentationDataset
from tunekit.tasks.segmentation.settings import SegmentationParams
from tunekit.training.drawing import as_picture
from tunekit.training.hardware import Hardware
from tunekit.training.sampling import limit_splits

if TYPE_CHECKING:
    from tunekit.tasks.segmentation.module import SegmentationModule

UNKNOWN = -1
"""The class code of an image that has no label yet."""

Predictions = Iterable[tuple[Rows, Tensor]]
"""Batches of rows, each with the model's logits for them."""

_PIXELS_IN_A_BATCH, _MIN_BATCH = 2**17, 64


class Pool(ABC):
    """A task's module, whose `train` split holds the items that can be labelled.

    `truth` has a label for each row, and `blank` stands for one that is not known.
    """

    accuracy: str
    """The metric that a campaign's curve shows."""
    module: BaseModule[Any, Any, Any]

    def __init__(
        self, splits: Splits, truth: np.ndarray, blank: int, settings: TrialSettings
    ) -> None:
        self._whole = splits | limit_splits({"val": splits["val"]}, settings.data.val_limit)
        self.sizes = {split: len(rows) for split, rows in self._whole.items()}
        self.splits = limit_splits(self._whole, settings.sample_limit)
        self._truth, self._blank = truth, blank
        self._known = np.full_like(truth, blank)
        for split in ("val", "test"):
            self._known[self.splits[split]] = truth[self.splits[split]]

    def label(self, rows: Rows) -> None:
        """Show the module the labels of these rows of the pool, and hide all its others."""
        self._known[self.splits["train"]] = self._blank
        self._known[rows] = self._truth[rows]

    def sample_probabilities(self, rows: Rows) -> NDArray[np.float64] | None:
        """Return the probability of training on each of `rows`, or None if all are alike."""
        return None

    def probe(self) -> Forward:
        """Return a batch of two items, with which the model can be tried out."""
        return next(self.forwards("train", self.splits["train"][[0, 0]]))

    @abstractmethod
    def forwards(self, split: str, rows: Rows, most: int | None = None) -> Iterator[Forward]:
        """Yield `rows` without augmentation, in any order, in batches of at most `most`."""

    @abstractmethod
    def measure(self, predictions: Predictions, calibration: Calibration) -> Metrics:
        """Return the task's metrics, with the cross-entropy as `loss`, and fill `calibration`."""

    @abstractmethod
    def pictures(self, rows: Rows) -> list[tuple[Image.Image, str]]:
        """Return each row's image with its class, or with its name if its label is a mask."""


class ClassificationPool(Pool):
    """A pool of images to classify."""

    accuracy = "acc1"
    module: ClassificationModule

    def __init__(
        self,
        dataset: Dataset,
        params: ActiveParams,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        super().__init__(dataset.splits, dataset.labels, UNKNOWN, settings)
        hidden = replace(dataset, labels=self._known, splits=self._whole)
        self._source = StoredSource(hidden, params.image_size, context.device)
        chosen = params.for_module(ClassificationParams, balanced=False, dropout=0)
        self.module = ClassificationModule(chosen, hidden, settings, hardware, context)
        if params.freeze == "all" and params.model.name == "timm":
            # A few labels span few directions, and random weights would stay in all the others.
            self.module.clear_head()
        self._balanced = params.balanced
        self._batch_size = max(_MIN_BATCH, _PIXELS_IN_A_BATCH // params.image_size**2)
        for split in ("train", "test"):  # At the end of a search, there would be no time for this.
            self.module.keep_features(split)

    def sample_probabilities(self, rows: Rows) -> NDArray[np.float64] | None:
        return balance(self._known[rows]) if self._balanced else None

    def forwards(self, split: str, rows: Rows, most: int | None = None) -> Iterator[Forward]:
        self.module.keep_features(split)
        parts = in_batches(rows, min(self._batch_size, most or self._batch_size))
        for part, batch in zip(parts, self.module.plain_batches(split, parts), strict=True):
            yield Forward(part, partial(self._logits, batch))

    def measure(self, predictions: Predictions, calibration: Calibration) -> Metrics:
        def with_labels() -> Iterator[tuple[Tensor, Tensor]]:
            for rows, logits in predictions:
                labels = self._source.labels(rows)
                calibration.add(logits, labels)
                yield logits, labels

        return self.module.measure("test", with_labels())

    def pictures(self, rows: Rows) -> list[tuple[Image.Image, str]]:
        images = next(self._source.dataset.store.read([rows]))
        names = [*self._source.dataset.classes, ""]  # The last is for `UNKNOWN`.
        return [
            (in_colour(image), names[code])
            for image, code in zip(images, self._known[rows], strict=True)
        ]

    def _logits(self, batch: Batch) -> Tensor:
        return main_tensor(self.module.outputs(batch), ("logits",))


class SegmentationPool(Pool):
    """A pool of images to segment. One label is one whole mask."""

    accuracy = "miou"
    module: "SegmentationModule"

    def __init__(
        self,
        dataset: SegmentationDataset,
        params: ActiveParams,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        # Imported here, since the decoders take seconds to load.
        from tunekit.tasks.segmentation.module import SegmentationModule

        super().__init__(dataset.splits, dataset.codes, VOID, settings)
        hidden = replace(dataset, codes=self._known, splits=self._whole)
        chosen = params.for_module(SegmentationParams, crop_size=params.image_size)
        self.module = SegmentationModule(chosen, hidden, settings, hardware, context)
        self._batch_size = max(2, params.batch_size)
        self._pixels = params.image_size**2

    def forwards(self, split: str, rows: Rows, most: int | None = None) -> Iterator[Forward]:
        count = min(self._batch_size, most or self._batch_size)
        for batch in self.module.loader.whole(rows, count * self._pixels):
            yield Forward(batch.rows, partial(self.module.model, batch.images))

    def measure(self, predictions: Predictions, calibration: Calibration) -> Metrics:
        def one_by_one() -> Iterator[tuple[int, Tensor]]:
            for rows, batch in predictions:
                for row, logits in zip(rows.tolist(), batch.float(), strict=True):
                    calibration.add(*self._pixels_of(row, logits))
                    yield row, logits

        return self.module.measure("test", one_by_one())

    def pictures(self, rows: Rows) -> list[tuple[Image.Image, str]]:
        return [
            (as_picture(image), str(self.module.dataset.names[row]))
            for batch in self.module.loader.whole(rows, pixels=1)
            for row, image in zip(batch.rows.tolist(), batch.images, strict=True)
        ]

    def _pixels_of(self, row: int, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and classes of the pixels that are not void, at the model's size."""
        mask = to_device(self.module.dataset.mask(row), logits.device)
        resized = functional.interpolate(mask[None, None], logits.shape[1:], mode="nearest-exact")
        mask = resized[0, 0]
        return logits[:, mask != VOID].T, mask[mask != VOID]
