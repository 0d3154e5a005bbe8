"""A task's module as a pool to label.

The module gets a copy of the data set that lacks the pool's labels. `label` is the one way in.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from tunekit.contract import Context, Metrics
from tunekit.data.batches import in_batches
from tunekit.data.decoding import in_colour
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
from tunekit.training.hardware import Hardware
from tunekit.training.sampling import limit_splits

UNKNOWN = -1

Predictions = Iterable[tuple[Rows, Tensor]]

_PIXELS_IN_A_BATCH, _MIN_BATCH = 2**17, 64


class Pool(ABC):
    """Its `train` split is what can be labelled."""

    accuracy: str
    """The metric that a campaign's curve shows."""
    module: BaseModule[Any, Any, Any]
    config: dict[str, Any]

    def __init__(
        self, splits: Splits, truth: np.ndarray, blank: int, settings: TrialSettings
    ) -> None:
        """`truth` has an entry for each row, and `blank` stands for one that is not known."""
        self._whole = splits | limit_splits({"val": splits["val"]}, settings.data.val_limit)
        self.sizes = {split: len(rows) for split, rows in self._whole.items()}
        self.splits = limit_splits(self._whole, settings.sample_limit)
        self._truth, self._blank, self._known = truth, blank, np.full_like(truth, blank)
        for split in ("val", "test"):
            self._known[self.splits[split]] = truth[self.splits[split]]

    def label(self, rows: Rows) -> None:
        """From now on, the module knows the labels of these rows of the pool, and no others."""
        self._known[self.splits["train"]] = self._blank
        self._known[rows] = self._truth[rows]

    def sample_probabilities(self, rows: Rows) -> NDArray[np.float64] | None:
        return None

    def probe(self) -> Forward:
        return next(self.forwards("train", self.splits["train"][[0, 0]]))

    @abstractmethod
    def forwards(self, split: str, rows: Rows, most: int | None = None) -> Iterator[Forward]:
        """Without augmentation, in any order, and in batches of at `most` items."""

    @abstractmethod
    def measure(self, predictions: Predictions, calibration: Calibration) -> Metrics:
        """The task's metrics, with the cross-entropy as `loss`. It also fills `calibration`."""

    @abstractmethod
    def pictures(self, rows: Rows) -> list[tuple[Image.Image, str]]:
        """Each with its label, or with its name where that is a mask."""


class ClassificationPool(Pool):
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
        self.config, self._balanced = self.module.config, params.balanced
        self._batch_size = max(_MIN_BATCH, _PIXELS_IN_A_BATCH // params.image_size**2)
        self.module.keep_features("train")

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
                calibration.add(logits, labels := self._source.labels(rows))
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
