"""Turns image files into boxes in their own pixels. Exported winners get a copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tunekit.export.predictor import ImagePredictor, Item, resized
from tunekit.tasks.dense.geometry import scaled_shape
from tunekit.tasks.detection.model import Detector, Objects, load_detector


class Detections(NamedTuple):
    """The boxes that were found in one image."""

    corners: np.ndarray
    """Each box's left, top, right and bottom, in the image's own pixels."""
    labels: np.ndarray
    scores: np.ndarray
    shape: Sequence[int]
    """The upright image's height and width."""


class Predictor(ImagePredictor[Detector, Detections]):
    """Runs a detector."""

    takes_whole_images = True

    @property
    def chunk_size(self) -> int:
        return 4 * self.config["batch_size"]

    def load_model(self) -> Detector:
        classes, size = len(self.config["classes"]) + 1, self.config["image_size"]
        model = load_detector(self.folder, self.own_network(num_classes=classes, image_size=size))
        if "backbone" in self.config:
            model.network.to(memory_format=torch.channels_last)
        return model

    def item(self, pixels: np.ndarray, original: Sequence[int]) -> Item:
        shape = scaled_shape(original, self.config["image_size"])
        return Item(resized(pixels, shape), shape, original)

    def forward(self, items: Sequence[Item]) -> list[Detections]:
        objects = self.model.tiled(self.stacked(items), self.config["batch_size"])
        found = zip(items, objects, strict=True)
        return [in_own_pixels(each, item.inputs.shape[:2], item.original) for item, each in found]

    def row(self, answer: Detections) -> dict[str, Any]:
        names = [self.model.classes[label] for label in answer.labels]
        return {"boxes": answer.corners.tolist(), "labels": names, "scores": answer.scores.tolist()}


def in_own_pixels(objects: Objects, seen: Sequence[int], original: Any) -> Detections:
    """Return what the model found in an image of the shape `seen`, scaled to the `original` one."""
    corners, scores = (objects[key].float().cpu().numpy() for key in ("boxes", "scores"))
    scale = np.tile(np.divide(original, seen)[::-1], 2)
    labels = objects["labels"].cpu().numpy()
    return Detections((corners * scale).astype(np.float32), labels, scores, original)
