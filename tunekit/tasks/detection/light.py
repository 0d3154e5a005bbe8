"""The `light` detector, which predicts a box at each point of one feature map.

Its targets follow its own best guesses, as in TOOD (Feng et al. 2021), and a score is trained
towards its box's IoU, as in Generalized Focal Loss (Li et al. 2020).

This module is copied into exported winners, so it imports only what is copied too.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import batched_nms, box_iou, clip_boxes_to_image

from tunekit.tasks.dense.model import LightDecoder

Objects = dict[str, Tensor]
"""One image's `boxes` as left, top, right and bottom, its `labels`, and any `scores`."""

_CELLS, _PRIOR, _LARGEST_LOG = 2, 0.01, 9
_VOTING_IOU = 0.6
_POINTS_A_BOX, _SCORE_POWER, _SPREAD = 20, 0.5, 0.4
_BOX_WEIGHT = 3


class Limits(NamedTuple):
    """Which of an image's predictions are kept, under torchvision's names."""

    score_thresh: float
    nms_thresh: float
    detections_per_img: int


class LightDetector(nn.Module):
    """A detector that is called as torchvision's are. Its boxes start `usual_side` pixels wide."""

    transform: nn.Module

    def __init__(
        self,
        trunk: nn.Module,
        width: int,
        dropout: float,
        classes: int,
        usual_side: float,
        limits: Limits,
        bands: int = 3,
    ) -> None:
        super().__init__()
        self.decoder = LightDecoder(trunk, width, _CELLS, dropout, bands)
        self.head = nn.Conv2d(width, classes + 4, 1)
        self._limits = limits
        biases = [math.log(_PRIOR)] * classes + [math.log(usual_side / 2)] * 4
        self.head.bias = nn.Parameter(torch.tensor(biases))
        nn.init.normal_(self.head.weight, std=0.01)

    def forward(self, images: Tensor, targets: list[Objects] | None = None) -> Any:
        batch = self.transform(images, None)[0].tensors
        features = self.decoder(batch)
        with torch.autocast(images.device.type, enabled=False):  # Boxes need all their digits.
            outputs = self.head(features.float())
            points = _middles(outputs.shape[2:], batch.shape[2:], images.device)
            outputs = outputs.flatten(2).transpose(1, 2)
            logits, reach = outputs[..., :-4], outputs[..., -4:].clamp(max=_LARGEST_LOG).exp()
            boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], dim=-1)
            if self.training and targets is not None:
                return _loss_terms(logits, boxes, points, targets)
            return [self._objects(*each, images) for each in zip(logits, boxes, strict=True)]

    def _objects(self, logits: Tensor, boxes: Tensor, images: Tensor) -> Objects:
        """Suppress duplicates, and move each box to the mean of those that agree with it."""
        limits, classes = self._limits, logits.shape[1]
        count = min(_POINTS_A_BOX * limits.detections_per_img, int(logits.numel()))
        scores, places = logits.sigmoid().flatten().topk(count)
        is_strong = scores > limits.score_thresh
        scores, places = scores[is_strong], places[is_strong]
        boxes, labels = boxes[places // classes], places % classes
        kept = batched_nms(boxes, scores, labels, limits.nms_thresh)[: limits.detections_per_img]
        agree = (box_iou(boxes[kept], boxes) > _VOTING_IOU) & (labels[kept][:, None] == labels)
        votes = agree * scores
        voted = votes @ boxes / votes.sum(dim=1, keepdim=True).clamp(min=1e-9)
        voted = clip_boxes_to_image(voted, images.shape[2:])
        return {"boxes": voted, "labels": labels[kept], "scores": scores[kept]}


def _middles(grid: torch.Size, shape: torch.Size, device: torch.device) -> Tensor:
    """Return x and y, as (cells, 2), of the middle of each cell of a `grid` that covers `shape`."""
    down, across = (
        (torch.arange(count, device=device) + 0.5) * length / count
        for count, length in zip(grid, shape, strict=True)
    )
    return torch.stack(torch.meshgrid(down, across, indexing="ij")[::-1], dim=-1).reshape(-1, 2)


def _loss_terms(
    logits: Tensor, boxes: Tensor, points: Tensor, targets: list[Objects]
) -> dict[str, Tensor]:
    """Return the loss for `logits`, (batch, points, classes), and `boxes`, (batch, points, 4)."""
    # Each image gets at least one box of the class -1, which no point is assigned to.
    true = pad_sequence([each["boxes"] for each in targets], batch_first=True)
    labels = pad_sequence([each["labels"] for each in targets], batch_first=True, padding_value=-1)
    true, labels = functional.pad(true, (0, 0, 0, 1)), functional.pad(labels, (0, 1), value=-1)
    owners, quality = assign(logits.detach().sigmoid(), boxes.detach(), points, true, labels)

    classes = labels.gather(1, owners).clamp(min=0)
    wanted = torch.zeros_like(logits).scatter_(2, classes[..., None], quality[..., None])
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    _, generalised = _overlaps(boxes, true.take_along_dim(owners[..., None], dim=1))
    total = quality.sum().clamp(min=1)
    return {
        "classification": (entropy * (wanted - logits.sigmoid()).square()).sum() / total,
        "bbox_regression": _BOX_WEIGHT * ((1 - generalised) * quality).sum() / total,
    }


def assign(
    scores: Tensor, boxes: Tensor, points: Tensor, true: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the true box of each point, and the score that it should give, as (batch, points).

    A true box takes the few points within it that are central and already predict it best. One that
    is too small to hold a point takes the nearest. All other points get a score of 0.
    """
    true = true[:, :, None]
    middles, halves = (true[..., :2] + true[..., 2:]) / 2, (true[..., 2:] - true[..., :2]) / 2
    offsets = (points - middles) / halves.clamp(min=1e-3)
    distances = offsets.square().sum(dim=-1)
    is_inside = (offsets.abs().amax(dim=-1) < 1) | (distances == distances.amin(-1, keepdim=True))
    centrality = (-distances / (2 * _SPREAD**2)).exp()
    ious, _ = _overlaps(true, boxes[:, None])
    own_scores = scores.mT.take_along_dim(labels.clamp(min=0)[..., None], dim=1)
    merits = own_scores**_SCORE_POWER * ious * centrality + 1e-20
    merits = merits * (is_inside & (labels >= 0)[..., None])
    merits = merits * (merits >= merits.topk(min(_POINTS_A_BOX, len(points))).values[..., -1:])

    is_taken = merits > 0
    best_ious = (ious * is_taken).amax(dim=-1, keepdim=True)
    quality = merits / merits.amax(dim=-1, keepdim=True).clamp(min=1e-30) * best_ious
    owners = (is_taken * (ious + centrality)).max(dim=1, keepdim=True).indices
    return owners[:, 0], quality.gather(1, owners)[:, 0]


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalised IoU of boxes, (..., 4), whose other axes broadcast."""
    least, most = first.minimum(second), first.maximum(second)
    shared = _area(most[..., :2], least[..., 2:])
    union = _area(*first.split(2, dim=-1)) + _area(*second.split(2, dim=-1)) - shared + 1e-6
    hull = _area(least[..., :2], most[..., 2:]) + 1e-6
    return shared / union, shared / union - (hull - union) / hull


def _area(start: Tensor, end: Tensor) -> Tensor:
    width, height = (end - start).clamp(min=0).unbind(dim=-1)
    return width * height
