"""torchvision's detectors on a timm trunk. It travels with the weights."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn
from torchvision.models import detection, get_model
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

from winner_f4029f3893cb.tasks.dense.trunk import Trunk

LEAST_SCORE = 0.05
"""Weaker predictions are dropped, as COCO's detectors do."""

_GROUPS, _POOLED, _CANDIDATES = 32, 7, 300


class Pyramid(nn.Module):
    """A map for each of `strides`. The trunk's deeper stages feed them from above."""

    def __init__(self, network: nn.Module, strides: Sequence[int], width: int) -> None:
        super().__init__()
        deeper = [stride for stride in (8, 16, 32) if stride > strides[-1]]
        self.body = Trunk(network, [*strides, *deeper])
        self.fpn = FeaturePyramidNetwork(self.body.channels, width)
        for level in range(len(strides), len(self.body.strides)):
            self.fpn.layer_blocks[level] = nn.Identity()
        self.out_channels, self.names = width, [str(stride) for stride in strides]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.fpn(
            OrderedDict(zip(map(str, self.body.strides), self.body(images), strict=True))
        )
        return OrderedDict((name, maps[name]) for name in self.names)


def first_label(model: str) -> int:
    """Two-stage detectors, and by convention one's own, keep the label 0 for the background."""
    return 0 if model.startswith(("fcos", "retinanet")) and ":" not in model else 1


def build_network(config: Mapping[str, Any], trunk: nn.Module | None) -> Any:
    """Without a `trunk`, one of torchvision's whole detectors, untrained."""
    model, nms = config["model"], config["nms_iou"]
    labels = len(config["classes"]) + first_label(model["name"])
    limits = {"score_thresh": LEAST_SCORE, "nms_thresh": nms, "detections_per_img": config["most"]}
    if first_label(model["name"]):
        limits = {f"box_{key}": value for key, value in limits.items()}
    if trunk is None:
        return get_model(model["name"], weights_backbone=None, num_classes=labels, **limits)
    anchors, width = config["anchors"], config["width"]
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
    """torchvision's, whose towers always have four convolutions."""
    head = RetinaNetHead(width, anchors, labels, partial(nn.GroupNorm, _GROUPS))
    for tower in (head.classification_head, head.regression_head):
        tower.conv = tower.conv[:depth]
    head.regression_head._loss_type = "giou"
    return head
