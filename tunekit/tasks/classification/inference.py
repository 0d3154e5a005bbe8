"""Turns files into the probabilities of the classes or tags. Exported winners get a copy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from tunekit.data.decoding import Source, square
from tunekit.data.nested import main_tensor, map_tensors
from tunekit.export.predictor import ImagePredictor, Item, load_arrays, resized
from tunekit.tasks.classification.model import Classifier, load_classifier


class Prediction(NamedTuple):
    """A classifier's answer: the likeliest class, and the probability of each class."""

    label: str
    confidence: float
    probabilities: list[float]


class Tagging(NamedTuple):
    """A multi-label classifier's answer: the tags that it gives, and the probability of each."""

    tags: list[str]
    """Those that reach their thresholds, the likeliest first."""
    probabilities: list[float]


class Predictor(ImagePredictor[Classifier, Prediction | Tagging]):
    """Runs a classifier.

    A winner that learned from the user's own data set takes what that gave as an input, saved by
    NumPy.
    """

    @property
    def takes_images(self) -> bool:
        """Whether its inputs are image files, and not arrays."""
        return self.config["mean"] is not None

    @property
    def gives_tags(self) -> bool:
        """Whether an input gets any number of tags, and not one class."""
        return "thresholds" in self.config

    def load_model(self) -> Classifier:
        config = self.config
        own = self.own_network(num_classes=len(config["classes"]), image_size=config["image_size"])
        model = load_classifier(self.folder, own)
        if own is None:
            model.backbone.to(memory_format=torch.channels_last)
        return model

    def read(self, *sources: Source) -> Item:
        if self.takes_images:
            return super().read(*sources)
        [source] = sources
        arrays = load_arrays(source)
        named = arrays if isinstance(arrays, Mapping) else {"": arrays}
        return Item(arrays, tuple((name, a.shape, a.dtype) for name, a in named.items()))

    def item(self, pixels: np.ndarray, original: Sequence[int]) -> Item:
        side = self.config["square_side"]
        seen = resized(pixels, [side] * 2).numpy() if self.gives_tags else square(pixels, side)
        return Item(resized(seen, [self.config["image_size"]] * 2), None)

    def inputs(self, items: Sequence[Item]) -> Any:
        """Return `items` as a batch on the device."""
        if self.takes_images:
            return self.stacked(items)
        batch = default_collate([item.inputs for item in items])
        return map_tensors(
            lambda t: t.to(self.device, torch.float32 if t.dtype == torch.float64 else None), batch
        )

    def logits(self, inputs: Any) -> Tensor:
        """Return the logits for a batch, as (batch, classes)."""
        return main_tensor(self.model(inputs), ("logits",))

    def unmirrored_logits(self, inputs: Any) -> Tensor:
        """Return the logits from a single pass, even of a model that mirrors its images."""
        return main_tensor(self.model.head(self.model.features(inputs)), ("logits",))

    def forward(self, items: Sequence[Item]) -> Sequence[Prediction | Tagging]:
        logits = self.logits(self.inputs(items)).cpu()
        if not logits.isfinite().all():
            raise ValueError("the model's outputs are not finite")
        if self.gives_tags:
            return list(map(self._tagging, logits.double().sigmoid().numpy()))
        rows, best = logits.double().softmax(dim=1).tolist(), logits.topk(1).indices[:, 0].tolist()
        return [Prediction(self.model.classes[n], p[n], p) for p, n in zip(rows, best, strict=True)]

    def row(self, answer: Prediction | Tagging) -> dict[str, Any]:
        named = dict(zip(self.model.classes, answer.probabilities, strict=True))
        return answer._asdict() | {"probabilities": named}

    def _tagging(self, probabilities: np.ndarray) -> Tagging:
        given = np.flatnonzero(probabilities >= self.config["thresholds"])
        ranked = given[np.argsort(-probabilities[given], kind="stable")]
        return Tagging([self.model.classes[n] for n in ranked], probabilities.tolist())
