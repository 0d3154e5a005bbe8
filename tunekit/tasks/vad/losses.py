"""Losses over paired bags. Each tensor has the anomalous videos first, and then the normal."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunekit.tasks.vad.settings import Bce, Distil, Mil, Rtfm, TopK
from tunekit.training.module import Terms

_MAGNITUDE_WEIGHT = 1e-4


def weak_terms(loss: Mil | TopK | Bce | Rtfm, logits: Tensor, features: Tensor) -> Terms:
    """Return the terms of a loss that knows only which videos are anomalous.

    `logits` are (videos, segments), and `features` are (videos, segments, width).
    """
    k = min(getattr(loss, "k", 1), logits.shape[1])
    if isinstance(loss, Bce):
        top = logits.topk(k).values.mean(dim=1)
        return {"bce": functional.binary_cross_entropy_with_logits(top, _labels(logits))}
    anomalous, normal = logits.sigmoid().chunk(2)
    smoothness = loss.smoothness * anomalous.diff().square().sum(dim=1).mean()
    if isinstance(loss, Rtfm):
        sparsity = loss.sparsity * anomalous.norm(dim=1).mean()
        terms = _by_magnitude(logits, features, k, loss.margin)
    else:
        sparsity = loss.sparsity * anomalous.sum(dim=1).mean()
        gap = anomalous.topk(k).values.mean(dim=1) - normal.topk(k).values.mean(dim=1)
        terms = {"ranking": (1 - gap).relu().mean()}
    return terms | {"smoothness": smoothness, "sparsity": sparsity}


def _by_magnitude(logits: Tensor, features: Tensor, k: int, margin: float) -> Terms:
    """Return RTFM's terms, which judge a video by its `k` segments with the largest features."""
    largest = features.norm(dim=2).topk(k).indices
    magnitudes = features.take_along_dim(largest[..., None], dim=1).mean(dim=1).norm(dim=1)
    anomalous, normal = magnitudes.chunk(2)
    # The cross-entropy of the mean score, in logarithms, which never round to 0 or 1.
    right = functional.logsigmoid(logits.gather(1, largest) * (2 * _labels(logits)[:, None] - 1))
    bce = math.log(k) - right.logsumexp(dim=1).mean()
    magnitude = _MAGNITUDE_WEIGHT * ((margin - anomalous).abs() + normal).square().mean()
    return {"bce": bce, "magnitude": magnitude}


def _labels(logits: Tensor) -> Tensor:
    return (torch.arange(len(logits), device=logits.device) < len(logits) // 2).to(logits.dtype)


class Distillation(nn.Module):
    """The loss with which a student learns a teacher's scores and features."""

    def __init__(self, loss: Distil, student_width: int, teacher_width: int) -> None:
        super().__init__()
        self._loss, width = loss, teacher_width
        self.fit = nn.Identity() if student_width == width else nn.Linear(student_width, width)
        self.shared = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(
        self, logits: Tensor, features: Tensor, targets: Tensor, teacher_features: Tensor
    ) -> Terms:
        """Return the terms, for the pseudo-labels `targets` and the teacher's features."""
        student, teacher = (
            self.shared(f).flatten(0, 1) for f in (self.fit(features), teacher_features)
        )
        loss = self._loss
        is_high = targets.flatten() >= loss.threshold
        nce = contrast(student, teacher, is_high, loss.tau) - _least_contrast(is_high, loss.tau)
        bce = functional.binary_cross_entropy_with_logits(logits, targets)
        return {"bce": bce, "contrast": loss.alpha * loss.tau**2 * nce}


def contrast(student: Tensor, teacher: Tensor, is_high: Tensor, tau: float) -> Tensor:
    """Return InfoNCE between the student's and the teacher's (segments, width).

    Each segment is drawn to the teacher's view of it, and away from those of the other class.
    """
    student, teacher = functional.normalize(student), functional.normalize(teacher)
    own = (student * teacher).sum(dim=1, keepdim=True)
    total = student.new_zeros(())
    for members in (is_high, ~is_high):
        if members.any():
            logits = torch.cat([own[members], student[members] @ teacher[~members].T], dim=1) / tau
            total = total - logits.log_softmax(dim=1)[:, 0].mean()
    return total


def _least_contrast(is_high: Tensor, tau: float) -> Tensor:
    """Return the value of `contrast` when the two classes point opposite ways.

    It depends on no weight, and at a high `tau` it is most of the term. If it were left in, the
    loss would hardly seem to fall.
    """
    counts = torch.stack([is_high.sum(), (~is_high).sum()])
    return (counts * math.exp(-2 / tau)).log1p().sum() * counts.all()
