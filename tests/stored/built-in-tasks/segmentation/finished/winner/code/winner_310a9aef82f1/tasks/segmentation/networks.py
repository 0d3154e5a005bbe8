"""The networks of segmentation. It travels with the weights."""

from collections import OrderedDict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from segmentation_models_pytorch.decoders.deeplabv3.decoder import DeepLabV3PlusDecoder
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork

from winner_310a9aef82f1.tasks.dense.trunk import Trunk

_PIXELS_PER_DILATION = 85
"""DeepLab's rates of 6, 12 and 18 are for 513 pixels."""


class Fpn(nn.Module):
    """The pyramid's levels are added up, and classified at a quarter of the image's size."""

    def __init__(self, encoder: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.trunk = Trunk(encoder, (4, 8, 16, 32))
        self.pyramid = FeaturePyramidNetwork(self.trunk.channels, width)
        self.head = nn.Sequential(Conv2dNormActivation(width, width), nn.Conv2d(width, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        finest, *others = self.pyramid(OrderedDict(enumerate(self.trunk(images)))).values()
        enlarged = (functional.interpolate(o, finest.shape[2:], mode="bilinear") for o in others)
        return self.head(sum(enlarged, finest))


class Unet(nn.Module):
    def __init__(self, encoder: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.trunk = Trunk(encoder, (2, 4, 8, 16, 32))
        widths = [2 * width, width, width, width // 2, width // 4]
        self.decoder = UnetDecoder([3, *self.trunk.channels], widths)
        self.head = nn.Conv2d(widths[-1], classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.decoder([images, *self.trunk(images)]))


class DeepLabV3Plus(nn.Module):
    def __init__(self, encoder: nn.Module, width: int, classes: int, side: int) -> None:
        super().__init__()
        self.trunk, rate = Trunk(encoder, (4, 16)), max(1, round(side / _PIXELS_PER_DILATION))
        channels, rates = [0, 0, *self.trunk.channels], (rate, 2 * rate, 3 * rate)
        self.decoder = DeepLabV3PlusDecoder(channels, 5, width, rates, 16, True, 0.1)
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        # The decoder looks for the stride of 4 in the third place.
        return self.head(self.decoder([None, None, *self.trunk(images)]))


class Unet3d(nn.Module):
    """Four levels. Group norm suits the small batches that volumes allow."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(4)]
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise([channels, *widths]))
        self.up = nn.ModuleList(_block(deep + wide, wide) for deep, wide in pairwise(widths[::-1]))
        self.head = nn.Conv3d(width, classes, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        # On a CPU, training this in bfloat16 lets uninitialised memory into the weights.
        with torch.autocast("cpu", enabled=False):
            return self._logits(volumes.float())

    def _logits(self, volumes: Tensor) -> Tensor:
        skipped = [self.down[0](volumes)]
        for block in self.down[1:]:
            skipped.append(block(functional.max_pool3d(skipped[-1], 2)))
        features = skipped.pop()
        for block in self.up:
            enlarged = functional.interpolate(features, scale_factor=2)
            features = block(torch.cat([enlarged, skipped.pop()], dim=1))
        return self.head(features)


def _block(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (before, after):
        layers += [nn.Conv3d(channels, after, 3, padding=1, bias=False), nn.GroupNorm(4, after)]
        layers += [nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def build_network(config: Mapping[str, Any], encoder: nn.Module | None) -> nn.Module:
    name, width, classes = config["model"]["name"], config["width"], len(config["classes"])
    if encoder is None:
        return Unet3d(len(config["mean"]), width, classes)
    if name == "deeplabv3plus":
        size = config["image_size"]
        side = min(config["crop_size"], size if isinstance(size, int) else max(size))
        return DeepLabV3Plus(encoder, width, classes, side)
    return {"fpn": Fpn, "unet": Unet}[name](encoder, width, classes)
