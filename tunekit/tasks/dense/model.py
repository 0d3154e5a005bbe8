"""What detectors and segmenters share: a trunk of feature maps, and a light decoder on it.

This module is copied into exported winners, so it imports only what is copied too.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from tunekit.tasks.dense.geometry import ImageSize, scaled_shape

_PIXELS_A_TOKEN = 8
"""The path from the pixels sees so many of them along each side of a cell of the coarse map."""


class Trunk(nn.Module):
    """Turns any timm network into one that gives a feature map for each of `strides`.

    Each map comes from the network's last stage that is nearest to its stride. So a vision
    transformer, whose stages all have one stride, gives its last at every size. With `spread`, it
    gives the normalised outputs of evenly spaced blocks instead.
    """

    def __init__(self, network: Any, strides: Sequence[int], spread: bool = False) -> None:
        super().__init__()
        self.network, self.strides = network, list(strides)
        stages = list(network.feature_info)

        def nearest(stride: int) -> int:
            distances = [abs(math.log2(stage["reduction"] / stride)) for stage in stages]
            return min(reversed(range(len(stages))), key=distances.__getitem__)

        self._stages = list(map(nearest, strides))
        self._is_spread = spread and len(set(self._stages)) == 1
        if self._is_spread:
            shares = [(place + 1) / len(strides) for place in range(len(strides))]
            self._stages = [math.ceil(share * len(stages)) - 1 for share in shares]
        self.stages = sorted(set(self._stages))
        """The stages that `maps` gives."""
        self.channels: list[int] = [stages[stage]["num_chs"] for stage in self._stages]
        self.multiple: int = stages[self.stages[-1]]["reduction"]
        """The maps cover an image exactly if this divides its sides."""
        self._given: Sequence[Tensor] = ()

    def maps(self, images: Tensor) -> list[Tensor]:
        """Return the output of each of `stages`, as the network gives it."""
        options = {"indices": self.stages, "norm": self._is_spread, "stop_early": True}
        return list(self._given) or self.network.forward_intermediates(
            images, **options, intermediates_only=True
        )

    @contextmanager
    def using_maps(self, maps: Sequence[Tensor]) -> Iterator[None]:
        """Within the block, return these `maps`, if there are any, and do not run the network."""
        self._given = maps
        try:
            yield
        finally:
            self._given = ()

    def unresized(self, images: Tensor) -> list[Tensor]:
        """Return the map for each of `strides`, at the size that its stage has."""
        found = self.maps(images)
        return [found[self.stages.index(stage)] for stage in self._stages]

    def forward(self, images: Tensor) -> list[Tensor]:
        return [
            _at_size(found, [math.ceil(n / stride) for n in images.shape[2:]])
            for found, stride in zip(self.unresized(images), self.strides, strict=True)
        ]


class LightDecoder(nn.Module):
    """Gives one map of `width` channels, from three of a trunk's and a thin path from the pixels.

    The trunk's maps are joined at the stride of the middle one. That is enlarged `cells` times,
    and the pixels add the edges and the small objects.
    """

    def __init__(
        self, network: nn.Module, width: int, cells: int, dropout: float, bands: int
    ) -> None:
        super().__init__()
        self.trunk, wide = Trunk(network, (8, 16, 32), spread=True), 2 * width
        self.dropout = nn.Dropout2d(dropout)
        self.lateral = nn.ModuleList(
            Conv2dNormActivation(count, wide, 1, activation_layer=None)
            for count in self.trunk.channels
        )
        self.context = Conv2dNormActivation(wide, wide)
        self.narrow = Conv2dNormActivation(wide, width, 1, activation_layer=None)
        stride = _PIXELS_A_TOKEN // (2 * cells)
        self.pixels = nn.Sequential(
            Conv2dNormActivation(bands, 16, stride=2),
            Conv2dNormActivation(16, width, stride=stride, activation_layer=None),
        )
        self.fuse = nn.Sequential(*(Conv2dNormActivation(width, width) for _ in range(2)))

    def forward(self, images: Tensor) -> Tensor:
        maps = zip(self.lateral, self.trunk.unresized(images), strict=True)
        fine, middle, coarse = (project(self.dropout(each)) for project, each in maps)
        grid = middle.shape[2:]
        joined = (_resized(fine, grid) + middle + _resized(coarse, grid)).relu()
        pixels = self.pixels(_resized(images, [_PIXELS_A_TOKEN * length for length in grid]))
        narrow = self.narrow(joined + self.context(joined))
        return self.fuse((_resized(narrow, pixels.shape[2:]) + pixels).relu())


class DenseModel(nn.Module):
    """A detector or a segmenter, which pads its input until `multiple` divides its sides."""

    multiple = 1

    def prepared(self, inputs: Tensor) -> Tensor:
        """Return `inputs` as the trunk takes them: normalised, and padded at their ends."""
        raise NotImplementedError


def trunk_of(model: nn.Module) -> Trunk | None:
    """Return the `Trunk` of a model that is built on a timm network."""
    return next((module for module in model.modules() if isinstance(module, Trunk)), None)


def _resized(features: Tensor, size: Sequence[int]) -> Tensor:
    is_same = list(features.shape[2:]) == list(size)
    return features if is_same else functional.interpolate(features, size, mode="bilinear")


def _at_size(features: Tensor, size: list[int]) -> Tensor:
    if list(features.shape[2:]) == size:
        return features
    mode = "bilinear" if features.shape[2] < size[0] else "area"
    return functional.interpolate(features, size, mode=mode)


def as_batch(
    image: Image.Image, image_size: ImageSize, pixels: Mapping[str, Any]
) -> tuple[Tensor, tuple[int, int]]:
    """Return `image` as (1, 3, height, width) from 0 to 255, and its own upright shape.

    `pixels` is that part of `model.json`, by whose range an image of measurements is scaled.
    """
    if (bands := pixels.get("bands", 3)) != 3:
        raise ValueError(f"the model takes {bands} bands; use `predict` or the MLflow model")
    upright = ImageOps.exif_transpose(image)
    if "low" in pixels and upright.mode.startswith(("I", "F")):
        levels = np.interp(np.asarray(upright), [*pixels["low"], *pixels["high"]], [0, 255])
        upright = Image.fromarray(np.nan_to_num(levels).round().astype(np.uint8))
    height, width = scaled_shape(upright.size[::-1], image_size)
    resized = np.array(upright.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))
    return torch.from_numpy(resized)[None].movedim(-1, 1).float(), upright.size[::-1]


def padded(batch: Tensor, multiple: int) -> Tensor:
    """Add zeros at the end of each spatial axis, so that `multiple` divides its length."""
    ends = [amount for length in batch.shape[:1:-1] for amount in (0, -length % multiple)]
    return functional.pad(batch, ends) if any(ends) else batch
