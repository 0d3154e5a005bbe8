"""The classifier, and how to load an exported one.

This module imports nothing from tunekit, since it is copied into exported winners.
"""

import json
import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_model
from timm.models import ConvNeXt, EfficientNet, MobileNetV3, ResNet, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

_CNN_GRID = 4
_WITH_INTERMEDIATES = (ConvNeXt, EfficientNet, MobileNetV3, ResNet, VisionTransformer)
_INTERMEDIATE_DEPTH = 2 / 3


class Classifier(nn.Module):
    """Maps images, (batch, bands, size, size) and from 0 to 255, to logits, (batch, classes).

    Without `mean` and `std`, inputs reach the backbone as they are.
    """

    mean: Tensor | None
    std: Tensor | None
    mirrors = False
    """Whether the logits are the mean of those for an image and for its mirror image."""
    intermediate: int | None = None
    """The stage or block of a timm backbone whose pooled output the head sees beside the last."""
    thresholds: list[float] | None = None
    """For tags, the sigmoid of its logit from which each is given."""

    def __init__(
        self,
        backbone: nn.Module,
        head: nn.Module,
        classes: Sequence[str],
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.classes = backbone, head, list(classes)
        for name, values in {"mean": mean, "std": std}.items():
            scaled = torch.tensor(values).view(-1, 1, 1) * 255 if values else None
            self.register_buffer(name, scaled, persistent=False)

    def features(self, inputs: Any) -> Any:
        """Normalise `inputs`, and return what the backbone makes of them."""
        if self.mean is not None:
            inputs = (inputs - self.mean).div_(self.std)
        if self.intermediate is None:
            return self.backbone(inputs)
        return _last_and_intermediate(self.backbone, inputs, self.intermediate)

    def forward(self, inputs: Any) -> Any:
        logits = self.head(self.features(inputs))
        if self.mirrors:
            return (logits + self.head(self.features(inputs.flip(-1)))) / 2
        return logits


def intermediate_layer(network: Any) -> tuple[int | None, int]:
    """Return the stage or block that ends two thirds of a timm network, and its channels.

    It still knows textures that the last one has abstracted away. An unknown kind has none.
    """
    if type(network) not in _WITH_INTERMEDIATES:
        return None, 0
    index = math.ceil(_INTERMEDIATE_DEPTH * len(network.feature_info)) - 1
    return index, network.feature_info[index]["num_chs"]


def _last_and_intermediate(network: Any, images: Tensor, index: int) -> Tensor:
    has_tokens = isinstance(network, VisionTransformer)
    layout = "NLC" if has_tokens else "NCHW"
    last, [intermediate] = network.forward_intermediates(images, [index], output_fmt=layout)
    places = intermediate if has_tokens else intermediate.flatten(2).transpose(1, 2)
    pooled = functional.layer_norm(places, [network.feature_info[index]["num_chs"]]).mean(1)
    return torch.cat([network.forward_head(last), pooled], dim=1)


def build_cnn(channels: int, image_size: int, bands: int = 3) -> tuple[nn.Module, int]:
    """Return a trunk for small images such as digits, and the number of its features."""
    layers = OrderedDict[str, nn.Module]()
    widths = [bands, channels, 2 * channels, 4 * channels]
    grid = image_size // 8
    for number, (before, after) in enumerate(pairwise(widths), 1):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers[f"layer{number}"] = nn.Sequential(
            convolution, nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU(inplace=True)
        )
    if grid > _CNN_GRID:
        grid = _CNN_GRID
        layers["pool"] = nn.AdaptiveAvgPool2d(grid)
    layers["flatten"] = nn.Flatten()
    return nn.Sequential(layers), widths[-1] * grid**2


def build_head(width: int, hidden: Sequence[int], classes: int, dropout: float = 0) -> nn.Module:
    """Return an MLP from `width` features to logits. Without `hidden` sizes it is linear."""
    layers: list[nn.Module] = []
    for size in hidden:
        layers += [nn.Linear(width, size), nn.GELU()]
        width = size
    return nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(width, classes))


def load_classifier(folder: str | Path, network: nn.Module | None = None) -> Classifier:
    """Return the model in a search's `winner` folder, in eval mode.

    If the winner is a model of your own, pass a new one with the winner's settings as `network`.
    """
    config = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))
    head: nn.Module = nn.Identity()
    if "backbone" in config:
        network = timm.create_model(**config["backbone"])
    elif "cnn" in config:
        bands = config.get("pixels", {}).get("bands", 3)
        network, _ = build_cnn(config["cnn"], config["image_size"], bands)
    elif network is None:
        raise ValueError(f"the winner is one's own model; build {config['model']} as `network`")
    if "hidden" in config:
        head = build_head(config["width"], config["hidden"], len(config["classes"]))
    model = Classifier(network, head, config["classes"], config["mean"], config["std"])
    model.mirrors, model.intermediate = config.get("mirrors", False), config.get("intermediate")
    model.thresholds = config.get("thresholds")
    load_model(model, Path(folder, "model.safetensors"))
    return model.eval()
