"""A pool of images to segment. One label is one whole mask."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from PIL import Image
from torch import Tensor
from torch.nn import functional

from tunekit.contract import Context, Metrics
from tunekit.data.batches import to_device
from tunekit.data.splits import Rows
from tunekit.models.mc_dropout import Forward
from tunekit.tasks.active_learning.metrics import Calibration
from tunekit.tasks.active_learning.module import Pool, Predictions
from tunekit.tasks.active_learning.settings import ActiveParams, TrialSettings
from tunekit.tasks.dense.plots import as_picture
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.data import Dataset
from tunekit.tasks.segmentation.module import SegmentationModule
from tunekit.tasks.segmentation.settings import SegmentationParams
from tunekit.training.hardware import Hardware


class SegmentationPool(Pool):
    accuracy = "miou"
    module: SegmentationModule

    def __init__(
        self,
        dataset: Dataset,
        params: ActiveParams,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        super().__init__(dataset.splits, dataset.codes, VOID, settings)
        hidden = replace(dataset, codes=self._known, splits=self._whole)
        chosen = params.for_module(SegmentationParams, crop_size=params.image_size)
        self.module = SegmentationModule(chosen, hidden, settings, hardware, context)
        self.config = self.module.config
        self._batch_size, self._pixels = max(2, params.batch_size), params.image_size**2

    def forwards(self, split: str, rows: Rows, most: int | None = None) -> Iterator[Forward]:
        count = min(self._batch_size, most or self._batch_size)
        for painted in self.module.loader.whole(rows, count * self._pixels):
            yield Forward(painted.rows, partial(self.module.model, painted.images))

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
            for painted in self.module.loader.whole(rows, pixels=1)
            for row, image in zip(painted.rows.tolist(), painted.images, strict=True)
        ]

    def _pixels_of(self, row: int, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and classes of those that are not void, at the size that the model sees."""
        mask = to_device(self.module.dataset.mask(row), logits.device)
        mask = functional.interpolate(mask[None, None], logits.shape[1:], mode="nearest-exact")[
            0, 0
        ]
        return logits[:, mask != VOID].T, mask[mask != VOID]
