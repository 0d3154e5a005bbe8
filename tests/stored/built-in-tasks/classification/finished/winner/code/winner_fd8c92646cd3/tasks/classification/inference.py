"""From files to the probabilities of the classes. It travels with the weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from winner_fd8c92646cd3.data.decoding import Source, decode, square
from winner_fd8c92646cd3.data.nested import main_tensor, map_tensors
from winner_fd8c92646cd3.tasks.classification.model import Classifier, load_classifier
from winner_fd8c92646cd3.tasks.winner.predictor import BasePredictor, Item, load_arrays, resized


class Verdict(NamedTuple):
    label: str
    confidence: float
    probabilities: list[float]


class Predictor(BasePredictor[Classifier, Verdict]):
    """A winner of one's own data set takes what that gave as an input, saved by NumPy."""

    @property
    def takes_images(self) -> bool:
        return self.config["mean"] is not None

    def _load(self) -> Classifier:
        config = self.config
        own = self.own_network(num_classes=len(config["classes"]), image_size=config["image_size"])
        model = load_classifier(self.folder, own)
        if own is None:
            model.backbone.to(memory_format=torch.channels_last)
        return model

    def read(self, *sources: Source) -> Item:
        [source] = sources
        if self.takes_images:
            return self.item(*decode(source, self.config["decoded_side"]))
        arrays = load_arrays(source)
        named = arrays if isinstance(arrays, Mapping) else {"": arrays}
        return Item(arrays, tuple((name, a.shape, a.dtype) for name, a in named.items()))

    def item(self, pixels: np.ndarray, _: object) -> Item:
        middle = square(pixels, self.config["square_side"])
        return Item(resized(middle, [self.config["image_size"]] * 2), None)

    def inputs(self, items: Sequence[Item]) -> Any:
        if self.takes_images:
            return self.stacked(items)
        batch = default_collate([item.inputs for item in items])
        return map_tensors(
            lambda t: t.to(self.device, torch.float32 if t.dtype == torch.float64 else None), batch
        )

    def logits(self, inputs: Any) -> Tensor:
        return main_tensor(self.model(inputs), ("logits",))

    def forward(self, items: Sequence[Item]) -> list[Verdict]:
        logits = self.logits(self.inputs(items)).cpu()
        if not logits.isfinite().all():
            raise ValueError("the model's outputs are not finite")
        rows, best = logits.double().softmax(dim=1).tolist(), logits.topk(1).indices[:, 0].tolist()
        return [Verdict(self.model.classes[n], p[n], p) for p, n in zip(rows, best, strict=True)]

    def row(self, answer: Verdict) -> dict[str, Any]:
        named = dict(zip(self.model.classes, answer.probabilities, strict=True))
        return answer._asdict() | {"probabilities": named}
