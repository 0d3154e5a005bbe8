"""A segmenter with its data: what the loop trains, and how a split is scored."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchvision import tv_tensors

from tunekit.contract import Context, Metrics
from tunekit.data.batches import to_device
from tunekit.data.splits import Rows
from tunekit.data.views import paint_mask
from tunekit.spec.settings import Part
from tunekit.tasks.dense.checks import PROBE
from tunekit.tasks.dense.module import DenseModule, require_same_size
from tunekit.tasks.segmentation.assembly import assemble
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.data import Dataset
from tunekit.tasks.segmentation.losses import class_weights, loss_terms
from tunekit.tasks.segmentation.metrics import MetricAccumulator, scores
from tunekit.tasks.segmentation.model import Segmenter, strips
from tunekit.tasks.segmentation.settings import SegmentationParams
from tunekit.training.distributed import Ranks
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms, as_terms
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import limit_splits
from tunekit.training.settings import SharedSettings


class Batch(NamedTuple):
    images: Tensor
    masks: Tensor


class SegmentationModule(DenseModule[Segmenter]):
    def __init__(
        self,
        params: SegmentationParams,
        dataset: Dataset,
        settings: SharedSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        assembly = assemble(params, dataset, Parts(settings.import_folders), context.seed)
        mean, self._is_flat = assembly.config["mean"], assembly.config["axes"] == 2
        probe = PROBE if self._is_flat else (1, len(mean), 16, 16, 16)
        super().__init__(params, assembly, dataset, settings, hardware, mean, probe)
        self.dataset, self._params, self._ranks = dataset, params, Ranks.of(context)
        self.eval_batch_size = math.ceil(params.batch_size / context.micro_batches)
        # An epoch sees each pixel about once, so a large image gives many crops.
        crops = np.repeat(dataset.splits["train"], list(map(self._crops, dataset.splits["train"])))
        self.sizes["train"], self.rows = (
            len(crops),
            limit_splits({"": crops}, settings.sample_limit)[""],
        )
        pixels = dataset.class_counts(dataset.splits["train"])
        weights = class_weights(pixels, params.class_balance, dataset.classes, params.class_weights)
        self._weights, self._loss = weights.to(self.device), self.part(params.loss)
        if isinstance(self._loss, nn.Module):
            self.extras["loss"] = self._loss.to(self.device)

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        for painted in self.loader.training(rows, plain, self._params.crop_size):
            masks = np.full((len(painted.rows), *painted.images.shape[2:]), VOID, np.uint8)
            for row, view, place in zip(painted.rows.tolist(), painted.views, masks, strict=True):
                paint_mask(self.dataset.masks.places(row), self.dataset.codes[row], view, place)
            batch = Batch(painted.images, to_device(masks, self.device).long())
            yield self._transformed(batch) if self.transform and not plain else batch

    def losses(self, batch: Batch) -> Terms:
        logits, chosen = self.model(batch.images), self._params.loss
        if isinstance(chosen, Part):
            return as_terms(self._loss(logits, batch.masks), short_name(chosen))
        names = chosen.name.split("+")
        gamma = self._params.focal_gamma
        return loss_terms(names, logits, batch.masks, self._weights, gamma, self._ranks.total)

    def predictions(self, rows: Rows) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each row with its image and its logits, at the size that the model sees."""
        tile = math.prod(min(n, self._params.crop_size) for n in self.loader.shape(rows[0]))
        for painted in self.loader.whole(rows, self.eval_batch_size * tile):
            logits = self.model.tiled(painted.images, self.eval_batch_size)
            yield from zip(painted.rows.tolist(), painted.images, logits, strict=True)

    def add_to(self, tally: MetricAccumulator, row: int, logits: Tensor) -> MetricAccumulator:
        mask = to_device(self.dataset.mask(row), self.device)
        for rows, strip in strips(logits, mask.shape):
            tally.add(strip, mask[rows])
        return tally

    def new_accumulator(self) -> MetricAccumulator:
        return MetricAccumulator(len(self.dataset.classes), self.device)

    def evaluate(self, split: str) -> Metrics:
        rows = self._ranks.part(self.splits[split])
        found = self.predictions(rows) if len(rows) else []
        return self.measure(split, ((row, logits) for row, _, logits in found))

    def measure(self, split: str, predictions: Iterable[tuple[int, Tensor]]) -> Metrics:
        tally = self.new_accumulator()
        for row, logits in predictions:
            self.add_to(tally, row, logits)
        tally.join(self._ranks)
        confusion = tally.confusion()
        found = {"val_loss" if split == "val" else "loss": tally.loss()}
        own = self.own_metrics(torch.from_numpy(confusion)) if self.metric else {}
        return scores(confusion, self.dataset.class_map) | found | own

    def one_inference(self) -> Callable[[], object]:
        return partial(self.model.tiled, next(self.loader.whole(self.rows[:1], pixels=1)).images)

    def _crops(self, row: int) -> int:
        return round(math.prod(max(1, n / self._params.crop_size) for n in self.loader.shape(row)))

    def _transformed(self, batch: Batch) -> Batch:
        scale, kind = (255, tv_tensors.Image) if self._is_flat else (1, lambda volume: volume)
        pairs = [
            [
                part.as_subclass(Tensor)
                for part in self.transform(kind(image), tv_tensors.Mask(mask))
            ]
            for image, mask in zip(batch.images / scale, batch.masks, strict=True)
        ]
        images, masks = (require_same_size(list(column)) for column in zip(*pairs, strict=True))
        return Batch(images * scale, masks)
