"""Any timm network as a trunk of feature maps. It travels with the weights."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional


class Trunk(nn.Module):
    """Gives a map for each of `strides`, from the network's last stage that is nearest to it.

    So a vision transformer, whose stages all have one stride, gives its last at every size.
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
