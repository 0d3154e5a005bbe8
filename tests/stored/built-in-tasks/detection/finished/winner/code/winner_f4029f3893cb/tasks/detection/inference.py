"""From image files to boxes in their own pixels. It travels with the weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from winner_f4029f3893cb.data.decoding import Source, decode
from winner_f4029f3893cb.tasks.dense.sizing import scaled_shape
from winner_f4029f3893cb.tasks.detection.model import Detector, load_detector
from winner_f4029f3893cb.tasks.winner.predictor import BasePredictor, Item, resized


class Detections(NamedTuple):
    corners: np.ndarray
    """Left, top, right and bottom."""
    labels: np.ndarray
    scores: np.ndarray
    shape: Sequence[int]
    """The upright image's height and width."""


class Predictor(BasePredictor[Detector, Detections]):
    def _load(self) -> Detector:
        classes, size = len(self.config["classes"]) + 1, self.config["image_size"]
        model = load_detector(self.folder, self.own_network(num_classes=classes, image_size=size))
        if "backbone" in self.config:
            model.network.backbone.body.to(memory_format=torch.channels_last)
        return model

    def read(self, *sources: Source) -> Item:
        [source] = sources
        return self.item(*decode(source, self.config["decoded_side"], whole=True))

    def item(self, pixels: np.ndarray, original: Sequence[int]) -> Item:
        shape = scaled_shape(original, self.config["image_size"])
        return Item(resized(pixels, shape), shape, original)

    def forward(self, items: Sequence[Item]) -> list[Detections]:
        answers = []
        for item, found in zip(items, self.model(self.stacked(items)), strict=True):
            corners, scores = (found[key].float().cpu().numpy() for key in ("boxes", "scores"))
            scale = np.tile(np.divide(item.original, item.inputs.shape[:2])[::-1], 2)
            corners, labels = (corners * scale).astype(np.float32), found["labels"].cpu().numpy()
            answers.append(Detections(corners, labels, scores, item.original))
        return answers

    def row(self, answer: Detections) -> dict[str, Any]:
        names = [self.model.classes[label] for label in answer.labels]
        return {"boxes": answer.corners.tolist(), "labels": names, "scores": answer.scores.tolist()}
