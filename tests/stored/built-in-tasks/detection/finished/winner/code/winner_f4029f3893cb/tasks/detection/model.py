"""The detector. It travels with the weights, as does all that it imports from tunekit."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import load_model
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.models.detection.image_list import ImageList

from winner_f4029f3893cb.tasks.dense.sizing import as_batch, padded
from winner_f4029f3893cb.tasks.detection.networks import build_network, first_label

Objects = dict[str, Tensor]
"""Of one image: `boxes` as left, top, right and bottom, `labels`, and if predicted `scores`."""

_BEFORE_GEOMETRY = ("backbone", "head", "rpn.head", "roi_heads.box_predictor")


class Detector(nn.Module):
    """From RGB images, (batch, 3, height, width) and from 0 to 255, to each one's `Objects`.

    In training mode it takes the true objects too, and gives the terms of the loss.
    """

    def __init__(self, network: Any, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.network, self.classes = network, list(config["classes"])
        self.image_size, self._first = config["image_size"], first_label(config["model"]["name"])
        self._is_own = ":" in config["model"]["name"]
        if not self._is_own:
            multiple = max([32, *config.get("anchors", {}).get("strides", [])])
            network.transform = _Normalise(config["mean"], config["std"], multiple)
            if hasattr(network, "roi_heads"):
                network.roi_heads.box_roi_pool.register_forward_pre_hook(
                    partial(_as_padded, multiple)
                )
        for name in _BEFORE_GEOMETRY:
            with suppress(AttributeError):
                network.get_submodule(name).register_forward_hook(_to_float32)

    def forward(self, images: Tensor, targets: list[Objects] | None = None) -> Any:
        inputs = list(images / 255) if self._is_own else images
        if self.training and targets is not None:
            shifted = [true | {"labels": true["labels"] + self._first} for true in targets]
            return self.network(inputs, shifted)
        found = [each | {"labels": each["labels"] - self._first} for each in self.network(inputs)]
        keys = ("boxes", "labels", "scores")
        return [{key: each[key][each["labels"] >= 0] for key in keys} for each in found]

    @torch.no_grad()
    def detect(self, image: Image.Image) -> Objects:
        """For an image of any size, with boxes in its own pixels."""
        batch, (height, width) = as_batch(image, self.image_size)
        found = self(batch.to(next(self.parameters()).device))[0]
        scale = [width / batch.shape[3], height / batch.shape[2]] * 2
        return found | {"boxes": found["boxes"] * found["boxes"].new_tensor(scale)}


class _Normalise(nn.Module):
    """It takes the place of torchvision's transform, which resizes and copies image by image."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float], multiple: int) -> None:
        super().__init__()
        self._multiple = multiple
        for name, values in {"mean": mean, "std": std}.items():
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1) * 255, persistent=False)

    def forward(self, images: Tensor, targets: Any) -> tuple[ImageList, Any]:
        batch = padded((images - self.mean).div_(self.std), self._multiple)
        return ImageList(batch, [tuple(images.shape[2:])] * len(images)), targets

    def postprocess(self, found: Any, *_: Any) -> Any:
        return found


def _as_padded(multiple: int, pool: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The pooler guesses each level's stride from the sizes of its first images, and keeps it."""
    features, boxes, shapes = inputs
    return features, boxes, [[length + -length % multiple for length in shape] for shape in shapes]


def _to_float32(module: nn.Module, inputs: Any, output: Any) -> Any:
    """torchvision lays anchors and boxes out in its features' type, and bfloat16 has no odd
    number above 256."""
    return tree_map_only(Tensor, lambda t: t.float() if t.is_floating_point() else t, output)


def load_detector(folder: str | Path, network: nn.Module | None = None) -> Detector:
    """The model in a search's `winner` folder, in eval mode.

    If the winner is a model of one's own, `network` is a new one with the winner's settings.
    """
    config = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))
    if ":" not in config["model"]["name"]:
        trunk = timm.create_model(**config["backbone"]) if "backbone" in config else None
        network = build_network(config, trunk)
    elif network is None:
        raise ValueError(f"the winner is one's own model; build {config['model']} as `network`")
    model = Detector(network, config)
    load_model(model, Path(folder, "model.safetensors"))
    return model.eval()
