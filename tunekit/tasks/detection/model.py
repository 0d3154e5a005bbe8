"""The detector: torchvision's heads on a timm trunk, with anchors that fit the data.

This module is copied into exported winners, so it imports only what is copied too.
"""

import json
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.models import detection, get_model
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign, batched_nms

from tunekit.tasks.dense.geometry import Window, tile_windows
from tunekit.tasks.dense.model import DenseModel, Trunk, as_batch, padded
from tunekit.tasks.detection.light import LightDetector, Limits
from tunekit.tasks.detection.light import Objects as Objects
from tunekit.tasks.detection.pretrained import LIBRARY, TransformersDetector, build_untrained

LEAST_SCORE = 0.05
"""Weaker predictions are dropped, as COCO's detectors do."""

_GROUPS, _POOLED, _CANDIDATES = 32, 7, 300

_BEFORE_GEOMETRY = ("backbone", "head", "rpn.head", "roi_heads.box_predictor")

_STRIDES = (4, 8, 16, 32, 64, 128)
_REACH = 8
"""A level finds boxes of up to this many strides."""
_SMALL = 8
"""The side in pixels below which a box falls between the points of a stride of 8."""
_BORDER_SLACK = 0.3
_LEAST_SPREAD, _SIZES_PER_LEVEL = 1.3, 2


class Pyramid(nn.Module):
    """A feature pyramid with a map for each of `strides`, fed by the trunk's deeper stages too."""

    def __init__(self, network: nn.Module, strides: Sequence[int], width: int) -> None:
        super().__init__()
        deeper = [stride for stride in (8, 16, 32) if stride > strides[-1]]
        self.body = Trunk(network, [*strides, *deeper])
        self.fpn = FeaturePyramidNetwork(self.body.channels, width)
        for level in range(len(strides), len(self.body.strides)):
            self.fpn.layer_blocks[level] = nn.Identity()
        self.out_channels = width
        self.names = [str(stride) for stride in strides]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.fpn(
            OrderedDict(zip(map(str, self.body.strides), self.body(images), strict=True))
        )
        return OrderedDict((name, maps[name]) for name in self.names)


def first_label(model: str) -> int:
    """Return the label that the network called `model` uses for the first class.

    Two-stage detectors, and by convention the user's own, keep the label 0 for the background.
    """
    return (
        0 if model.startswith(("fcos", "retinanet", "light", LIBRARY)) and ":" not in model else 1
    )


def build_network(config: Mapping[str, Any], trunk: nn.Module | None) -> Any:
    """Return the detector of `config` around `trunk`, or without one, a whole untrained one.

    A model of `transformers` is all in its `trunk`.
    """
    model, nms = config["model"], config["nms_iou"]
    labels = len(config["classes"]) + first_label(model["name"])
    limits = {"score_thresh": LEAST_SCORE, "nms_thresh": nms, "detections_per_img": config["most"]}
    if first_label(model["name"]):
        limits = {f"box_{key}": value for key, value in limits.items()}
    if model["name"] == LIBRARY:
        return TransformersDetector(trunk or build_untrained(config), Limits(**limits))
    if trunk is None:
        return get_model(model["name"], weights_backbone=None, num_classes=labels, **limits)
    anchors, width = config["anchors"], config["width"]
    if model["name"] == "light":
        usual = float(np.median(anchors["sizes"]))
        bands = len(config["mean"])
        return LightDetector(trunk, width, model["dropout"], labels, usual, Limits(**limits), bands)
    pyramid = Pyramid(trunk, anchors["strides"], width)
    if model["name"] == "fcos":  # It has no anchors, but takes each level's stride from them.
        generator = AnchorGenerator([(stride,) for stride in anchors["strides"]], (1.0,))
        head = FCOSHead(width, 1, labels, model["depth"])
        options = {"anchor_generator": generator, "head": head, "topk_candidates": _CANDIDATES}
        return detection.FCOS(pyramid, labels, **options, **limits)
    generator = AnchorGenerator(anchors["sizes"], anchors["ratios"])
    count = generator.num_anchors_per_location()[0]
    if model["name"] == "retinanet":
        head = _retina_head(width, count, labels, model["depth"])
        options = {"anchor_generator": generator, "head": head, "topk_candidates": _CANDIDATES}
        return detection.RetinaNet(pyramid, labels, **options, **limits)
    return detection.FasterRCNN(
        pyramid,
        rpn_anchor_generator=generator,
        box_roi_pool=MultiScaleRoIAlign(pyramid.names, _POOLED, 1, canonical_scale=16 * _POOLED),
        box_head=TwoMLPHead(width * _POOLED**2, 4 * width),
        box_predictor=FastRCNNPredictor(4 * width, labels),
        box_batch_size_per_image=model["samples"],
        **{f"rpn_pre_nms_top_n_{mode}": 3 * model["proposals"] for mode in ("train", "test")},
        **{f"rpn_post_nms_top_n_{mode}": model["proposals"] for mode in ("train", "test")},
        **limits,
    )


def _retina_head(width: int, anchors: int, labels: int, depth: int) -> nn.Module:
    """Return torchvision's head, with its towers cut from four convolutions to `depth`."""
    head = RetinaNetHead(width, anchors, labels, partial(nn.GroupNorm, _GROUPS))
    for tower in (head.classification_head, head.regression_head):
        tower.conv = tower.conv[:depth]
    head.regression_head._loss_type = "giou"
    return head


def fit_anchors(sides: np.ndarray) -> dict[str, Any]:
    """Return the pyramid's `strides`, the anchors' `sizes` for each, and their `ratios`.

    `sides` is (boxes, 2), with each width and height in the pixels that the model sees. A ratio is
    of height to width.
    """
    sides = sides.astype(np.float64).clip(1)
    small, large = np.percentile(np.sqrt(sides.prod(axis=1)), [2, 98])
    small, large = _spread(small, large)
    finest = max([8 if small >= _SMALL else 4, *(s for s in _STRIDES[:4] if 4 * s <= small)])
    strides = [s for s in _STRIDES if s == finest or (s > finest and s * _REACH / 2 < large)]
    sizes = np.geomspace(small, large, len(strides) * _SIZES_PER_LEVEL + 1)
    middles = np.sqrt(sizes[1:] * sizes[:-1]).round(1).reshape(len(strides), -1)
    flat, tall = _spread(*np.percentile(sides[:, 1] / sides[:, 0], [10, 90]))
    ratios = np.geomspace(flat, tall, 3).round(3)
    return {"strides": strides, "sizes": middles.tolist(), "ratios": ratios.tolist()}


def _spread(low: float, high: float) -> tuple[float, float]:
    """Widen a narrow range, since alike boxes still vary once they are zoomed and cropped."""
    middle = (low * high) ** 0.5
    return min(low, middle / _LEAST_SPREAD), max(high, middle * _LEAST_SPREAD)


class Detector(DenseModel):
    """Maps images, (batch, bands, height, width) and from 0 to 255, to each one's `Objects`.

    In training mode it takes the true objects too, and returns the terms of the loss.
    """

    def __init__(self, network: Any, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.network, self.classes = network, list(config["classes"])
        self.image_size, self.crop_size = config["image_size"], config.get("crop_size")
        self._overlap, self._nms_iou = config.get("tile_overlap", 0), config["nms_iou"]
        self._most, self._pixels = config["most"], config.get("pixels", {})
        self.score_threshold = config.get("score_threshold")
        """The score above which `predict` keeps a box. The model itself returns weaker ones too."""
        self._first_label = first_label(config["model"]["name"])
        self._is_own = ":" in config["model"]["name"]
        if not self._is_own:
            multiple = max([32, *config.get("anchors", {}).get("strides", [])])
            if isinstance(network, LightDetector):
                multiple = network.decoder.trunk.multiple
            self.multiple = multiple
            network.transform = _Normalise(config["mean"], config["std"], multiple)
            if hasattr(network, "roi_heads"):
                network.roi_heads.box_roi_pool.register_forward_pre_hook(
                    partial(_as_padded, multiple)
                )
        for name in _BEFORE_GEOMETRY:
            with suppress(AttributeError):
                network.get_submodule(name).register_forward_hook(_to_float32)

    def prepared(self, inputs: Tensor) -> Tensor:
        return self.network.transform(inputs, None)[0].tensors

    def forward(self, images: Tensor, targets: list[Objects] | None = None) -> Any:
        inputs = list(images / 255) if self._is_own else images
        if self.training and targets is not None:
            shifted = [true | {"labels": true["labels"] + self._first_label} for true in targets]
            return self.network(inputs, shifted)
        found = [
            each | {"labels": each["labels"] - self._first_label} for each in self.network(inputs)
        ]
        keys = ("boxes", "labels", "scores")
        return [{key: each[key][each["labels"] >= 0] for key in keys} for each in found]

    def tiled(
        self, images: Tensor, batch_size: int = 8, run: Callable[[Tensor], Any] | None = None
    ) -> list[Objects]:
        """Return the objects in images of any size, from overlapping tiles of `crop_size`.

        `run` takes the model's place.
        """
        windows = tile_windows(images.shape[2:], self.crop_size, self._overlap)
        run = run or self
        if len(windows) == 1:
            return run(images)
        found = []
        for image in images:
            batches = (windows[n : n + batch_size] for n in range(0, len(windows), batch_size))
            by_tile = (run(torch.stack([image[:, *w] for w in batch])) for batch in batches)
            found.append(self._merged([*chain.from_iterable(by_tile)], windows))
        return found

    def _merged(self, by_tile: Sequence[Objects], windows: Sequence[Window]) -> Objects:
        """Take each object from the tile in whose middle it lies most, since others may cut it."""
        corners = [[across.start, down.start, across.stop, down.stop] for down, across in windows]
        frames = by_tile[0]["boxes"].new_tensor(corners)
        found = {key: torch.cat([each[key] for each in by_tile]) for key in by_tile[0]}
        own = torch.cat(
            [f.expand_as(each["boxes"]) for f, each in zip(frames, by_tile, strict=True)]
        )
        boxes = found["boxes"] = found["boxes"] + own[:, :2].repeat(1, 2)
        # Two tiles may place one object on either side of their border, so both keep it at first.
        slack = (boxes[:, 2:] - boxes[:, :2]).amin(dim=1) * _BORDER_SLACK
        nearest = torch.cdist(_middles(boxes), _middles(frames)).amin(dim=1)
        [places] = torch.where((_middles(boxes) - _middles(own)).norm(dim=1) <= nearest + slack)
        is_inner = own != torch.cat([frames[0, :2], frames[-1, 2:]])
        is_cut = (((boxes - own).abs() < 1) & is_inner).any(dim=1)
        merits = found["scores"] - is_cut.float()
        kept = places[
            batched_nms(boxes[places], merits[places], found["labels"][places], self._nms_iou)
        ]
        kept = kept[found["scores"][kept].argsort(descending=True)[: self._most]]
        return {key: each[kept] for key, each in found.items()}

    @torch.no_grad()
    def detect(self, image: Image.Image) -> Objects:
        """Return the objects in an image of any size, with boxes in its own pixels."""
        batch, (height, width) = as_batch(image, self.image_size, self._pixels)
        found = self.tiled(batch.to(next(self.parameters()).device))[0]
        scale = [width / batch.shape[3], height / batch.shape[2]] * 2
        return found | {"boxes": found["boxes"] * found["boxes"].new_tensor(scale)}


def _middles(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


class _Normalise(nn.Module):
    """A stand-in for torchvision's transform, which resizes and copies image by image."""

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
    """Show the RoI pooler the padded sizes of the images.

    It guesses each level's stride from the sizes of its first images, and keeps that guess.
    """
    features, boxes, shapes = inputs
    return features, boxes, [[length + -length % multiple for length in shape] for shape in shapes]


def _to_float32(module: nn.Module, inputs: Any, output: Any) -> Any:
    """Cast a module's output to float32.

    torchvision lays anchors and boxes out in its features' type, and bfloat16 has no odd number
    above 256.
    """
    return tree_map_only(Tensor, lambda t: t.float() if t.is_floating_point() else t, output)


def load_detector(folder: str | Path, network: nn.Module | None = None) -> Detector:
    """Return the model in a search's `winner` folder, in eval mode.

    If the winner is a model of your own, pass a new one with the winner's settings as `network`.
    """
    config = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))
    if ":" not in config["model"]["name"]:
        trunk = timm.create_model(**config["backbone"]) if "backbone" in config else None
        network = build_network(config, trunk)
    elif network is None:
        raise ValueError(f"the winner is one's own model; build {config['model']} as `network`")
    model = Detector(network, config)
    model.load_state_dict(load_file(Path(folder, "model.safetensors")))
    return model.eval()
