"""A detector with its data: what the loop trains, and how a split is scored."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors

from tunekit.contract import Context, Metrics
from tunekit.data.batches import to_device
from tunekit.data.formats.box_table import PLAIN
from tunekit.data.splits import Rows
from tunekit.tasks.dense.checks import PROBE
from tunekit.tasks.dense.module import DenseModule, require_same_size
from tunekit.tasks.detection.assembly import assemble
from tunekit.tasks.detection.data import Dataset
from tunekit.tasks.detection.metrics import Found, Matching, Outcome, measure
from tunekit.tasks.detection.model import Detector, Objects
from tunekit.tasks.detection.settings import DetectionParams, TrialSettings
from tunekit.training.distributed import Ranks
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms, as_terms
from tunekit.training.parts import Parts

_BLANK = (124.0, 116.0, 104.0)


class Batch(NamedTuple):
    images: Tensor
    targets: list[Objects]


class DetectionModule(DenseModule[Detector]):
    def __init__(
        self,
        params: DetectionParams,
        dataset: Dataset,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        assembly = assemble(params, dataset, Parts(settings.import_folders), context.seed)
        super().__init__(params, assembly, dataset, settings, hardware, _BLANK, PROBE)
        self.dataset, self._ranks = dataset, Ranks.of(context)
        self.eval_batch_size = math.ceil(params.batch_size / context.micro_batches)
        thresholds = settings.training.iou_threshold, params.score_threshold
        self.matching = Matching(len(dataset.classes), *thresholds)

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        for painted in self.loader.training(rows, plain):
            moved = [
                self.dataset.boxes.of(row).seen_in(view, self.loader.originals[row])
                for row, view in zip(painted.rows.tolist(), painted.views, strict=True)
            ]
            counts = [len(labels) for _, labels in moved]
            boxes, labels = (
                to_device(np.concatenate(column), self.device).split(counts)
                for column in zip(*moved, strict=True)
            )
            targets = [{"boxes": b, "labels": n} for b, n in zip(boxes, labels, strict=True)]
            batch = Batch(painted.images, targets)
            yield self._transformed(batch) if self.transform and not plain else batch

    def losses(self, batch: Batch) -> Terms:
        terms = as_terms(self.model(*batch), "the model")
        return {name.removeprefix("loss_"): term for name, term in terms.items()}

    def outcomes(self, rows: Rows) -> dict[int, Outcome]:
        """By row, in the pixels of the original images."""
        found, pixels = {}, self.eval_batch_size * int(np.prod(self.loader.shape(rows[0])))
        for painted in self.loader.whole(rows, pixels):
            for row, objects in zip(painted.rows.tolist(), self.model(painted.images), strict=True):
                corners, scores = (
                    objects[key].float().cpu().numpy() for key in ("boxes", "scores")
                )
                scale = np.tile((self.loader.originals[row] / painted.images.shape[2:])[::-1], 2)
                corners = (corners * scale).astype(np.float32)
                predicted = Found(corners, objects["labels"].cpu().numpy(), scores)
                found[row] = self.dataset.boxes.of(row), predicted
        return dict(sorted(found.items()))

    def evaluate(self, split: str) -> Metrics:
        rows, classes = self._ranks.part(self.splits[split]), self.dataset.classes
        outcomes = self._ranks.gathered(list(self.outcomes(rows).values()) if len(rows) else [])
        scores = measure(outcomes, classes, self.matching)
        return scores | (self.own_metrics(*as_objects(outcomes)) if self.metric else {})

    def one_inference(self) -> Callable[[], object]:
        return partial(self.model, next(self.loader.whole(self.rows[:1], pixels=1)).images)

    def _transformed(self, batch: Batch) -> Batch:
        images, targets = [], []
        for image, target in zip(batch.images / 255, batch.targets, strict=True):
            size = image.shape[1], image.shape[2]
            boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size)
            image, target = self.transform(tv_tensors.Image(image), target | {"boxes": boxes})
            corners = target["boxes"].as_subclass(Tensor)
            solid = (corners[:, 2:] > corners[:, :2]).all(dim=1)
            images.append(image.as_subclass(Tensor))
            targets.append({"boxes": corners[solid], "labels": target["labels"][solid]})
        return Batch(require_same_size(images) * 255, targets)


def as_objects(outcomes: Sequence[Outcome]) -> tuple[list[Objects], list[Objects]]:
    """The predictions and the truth, as torchvision and torchmetrics have them."""
    keys = ("boxes", "labels", "scores")
    found = [dict(zip(keys, map(torch.tensor, each), strict=True)) for _, each in outcomes]
    true = [
        {"boxes": corners, "labels": labels, "iscrowd": (kinds != PLAIN).long()}
        for corners, labels, kinds in (map(torch.tensor, truth) for truth, _ in outcomes)
    ]
    return found, true
