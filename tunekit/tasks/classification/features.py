"""What a classifier's backbone makes of plain images, from the feature cache where that can be."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tunekit.data.batches import in_batches
from tunekit.data.cache import digest
from tunekit.data.splits import Rows, Splits
from tunekit.models.feature_cache import FeatureTable, cached_features, features_folder
from tunekit.tasks.classification.batches import OwnSource, StoredSource
from tunekit.tasks.classification.model import Classifier
from tunekit.tasks.classification.settings import ClassificationParams
from tunekit.training.hardware import Hardware

Front = Callable[[Tensor], Tensor]
"""A model up to some layer of its backbone."""

INFERENCE_BATCH = 64
_TIMED_ON_A_CPU = 8
_PIXELS_ON_A_CPU = INFERENCE_BATCH * 128**2
"""A larger batch is no quicker on a CPU, and takes more memory."""


@dataclass
class FeatureExtractor:
    """Runs the backbone of `model`, or its first layers, without gradients, and times it."""

    model: Classifier
    weights_digest: str | None
    """The digest of a timm backbone. Any other is not cached, since its code can change."""
    params: ClassificationParams
    source: StoredSource | OwnSource
    splits: Splits
    uncut_sizes: Mapping[str, int]
    """The sizes that splits would have, if they are cut down only to time the trial."""
    hardware: Hardware
    cache: Path
    _speeds: list[float] = field(default_factory=list)
    """The images a second of each batch that the whole backbone has run on."""

    def table(self, split: str, cut: str, front: Front) -> FeatureTable | None:
        """Return what `front`, the backbone up to `cut`, makes of a split, if it can be cached."""
        source, hardware = self.source, self.hardware
        if not (self.weights_digest and isinstance(source, StoredSource)):
            return None

        def compute(batches: list[Rows]) -> Iterator[Tensor]:
            for images in source.loader.images(batches):
                yield self._run(front, images, is_timed=cut == "all" and len(images) > 1)

        rows, store = self.splits[split], source.dataset.store
        if source.dataset.folds is not None and split != "test":  # All folds share one table.
            rows = np.union1d(self.splits["train"], self.splits["val"])
        trunk = self.params.backbone, self.weights_digest, cut, self.model.intermediate
        inputs = store.digests()[rows].data, store.side, self.params.image_size
        squeezed = ["whole"] if source.dataset.has_tags else []
        key = digest([*trunk, *inputs, *squeezed, hardware.dtype, hardware.device.type])
        folder = features_folder(self.cache) / key
        size = max(len(rows), self.uncut_sizes.get(split, 0))
        return cached_features(folder, store.entry, rows, size, compute, hardware.device)

    def pooled(self, split: str, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the whole backbone's features, (batch, features), and the labels of a split."""
        parts, source = in_batches(self.splits[split], batch_size), self.source
        table = self.table(split, "all", self.model.features)
        if table and isinstance(source, StoredSource):
            return ((table.take(part), source.labels(part)) for part in parts)
        return (
            (self._run(self.model.features, batch.images, is_timed=True), batch.labels)
            for batch in source.batches(split, parts)
        )

    def speed(self) -> float:
        """Return the images that the whole backbone runs on in a second, in batches."""
        if not self._speeds:  # All features came from the cache.
            size = INFERENCE_BATCH if self.hardware.device.type == "cuda" else _TIMED_ON_A_CPU
            for batch in self.source.batches("train", [self.splits["train"][:size]] * 2):
                self._run(self.model.features, batch.images, is_timed=True)
            del self._speeds[0]
        return float(f"{statistics.median(self._speeds):.3g}")

    def _run(self, front: Front, images: Tensor, is_timed: bool) -> Tensor:
        device = self.hardware.device
        each = inference_batch(len(images), self.params.image_size, device)
        began = time.perf_counter()
        with torch.no_grad(), self.hardware.autocast():
            features = torch.cat([*map(front, images.split(each))])
        if is_timed:
            torch.get_device_module(device).synchronize()
            self._speeds.append(len(images) / (time.perf_counter() - began))
        return features


def inference_batch(wanted: int, image_size: int, device: torch.device) -> int:
    """Return how many of the `wanted` images are to run through a backbone at once."""
    if device.type != "cpu":
        return wanted
    return math.ceil(wanted / math.ceil(wanted * image_size**2 / _PIXELS_ON_A_CPU))
