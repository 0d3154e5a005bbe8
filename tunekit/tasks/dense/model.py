"""What detectors and segmenters share: a trunk of feature maps, and the sizing of their input.

This module imports nothing from tunekit, since it is copied into exported winners.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional

ImageSize = int | Sequence[int]
"""The length of the longer side in pixels, or a height and a width."""


class Trunk(nn.Module):
    """Turns any timm network into one that gives a feature map for each of `strides`.

    Each map comes from the network's last stage that is nearest to its stride. So a vision
    transformer, whose stages all have one stride, gives its last at every size.
    """

    def __init__(self, network: Any, strides: Sequence[int]) -> None:
        super().__init__()
        self.network, self.strides = network, list(strides)
        stages = list(network.feature_info)

        def nearest(stride: int) -> int:
            distances = [abs(math.log2(stage["reduction"] / stride)) for stage in stages]
            return min(reversed(range(len(stages))), key=distances.__getitem__)

        self._stages = list(map(nearest, strides))
        self.channels: list[int] = [stages[stage]["num_chs"] for stage in self._stages]

    def forward(self, images: Tensor) -> list[Tensor]:
        wanted = sorted(set(self._stages))
        found = self.network.forward_intermediates(
            images, indices=wanted, stop_early=True, intermediates_only=True
        )
        return [
            _at_size(found[wanted.index(stage)], [math.ceil(n / stride) for n in images.shape[2:]])
            for stage, stride in zip(self._stages, self.strides, strict=True)
        ]


def _at_size(features: Tensor, size: list[int]) -> Tensor:
    if list(features.shape[2:]) == size:
        return features
    mode = "bilinear" if features.shape[2] < size[0] else "area"
    return functional.interpolate(features, size, mode=mode)


def scaled_shape(shape: Sequence[int], image_size: ImageSize) -> tuple[int, ...]:
    """Return the height and width at which a model sees an image of `shape`."""
    if isinstance(image_size, int):
        return tuple(max(1, round(length * image_size / max(shape))) for length in shape)
    return tuple(image_size)


def as_batch(image: Image.Image, image_size: ImageSize) -> tuple[Tensor, tuple[int, int]]:
    """Return `image` as (1, 3, height, width) from 0 to 255, and its own upright shape."""
    upright = ImageOps.exif_transpose(image).convert("RGB")
    height, width = scaled_shape(upright.size[::-1], image_size)
    pixels = np.array(upright.resize((width, height), Image.Resampling.BILINEAR))
    return torch.from_numpy(pixels)[None].movedim(-1, 1).float(), upright.size[::-1]


def padded(batch: Tensor, multiple: int) -> Tensor:
    """Add zeros at the end of each spatial axis, so that `multiple` divides its length."""
    ends = [amount for length in batch.shape[:1:-1] for amount in (0, -length % multiple)]
    return functional.pad(batch, ends) if any(ends) else batch
