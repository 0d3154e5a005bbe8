"""Losses over paired bags. Each tensor has the anomalous videos first, and then the normal."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunekit.tasks.vad.settings import Bce, Distil, Mil, Pel, Rtfm, TopK
from tunekit.training.module import Terms

_MAGNITUDE_WEIGHT = 1e-4
_SMOOTHING = 5


def weak_terms(loss: Mil | TopK | Bce | Pel | Rtfm, logits: Tensor, features: Tensor) -> Terms:
    """Return the terms of a loss that knows only which videos are anomalous.

    `logits` are (videos, segments), and `features` are (videos, segments, width).
    """
    k = min(getattr(loss, "k", 1), logits.shape[1])
    if isinstance(loss, Bce):
        return {"bce": _bce_of_top(logits, k, k)}
    if isinstance(loss, Pel):
        return {"bce": _bce_of_top(logits, _top_sixteenth(logits), 1)}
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


def _bce_of_top(logits: Tensor, of_anomalous: int, of_normal: int) -> Tensor:
    """Return the cross-entropy of the videos' labels and the means of their highest logits."""
    kinds = zip(logits.chunk(2), (of_anomalous, of_normal), strict=True)
    top = torch.cat([bags.topk(k).values.mean(dim=1) for bags, k in kinds])
    return functional.binary_cross_entropy_with_logits(top, _labels(logits))


def _top_sixteenth(logits: Tensor) -> int:
    return logits.shape[1] // 16 + 1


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
    """The loss with which a student learns the videos' labels, and when a teacher finds what.

    Of the teacher's logits it takes only how they move within each video. Their level mostly says
    what the label does, and on the teacher's own training videos it is learned by heart.
    """

    def __init__(self, loss: Distil, student_width: int, teacher_width: int) -> None:
        super().__init__()
        self._loss, width = loss, teacher_width
        self.fit = nn.Identity() if student_width == width else nn.Linear(student_width, width)
        self.shared = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(
        self, logits: Tensor, features: Tensor, taught: Tensor, teacher_features: Tensor
    ) -> Terms:
        """Return the terms, for the teacher's logits `taught` and its features."""
        student, teacher = (
            self.shared(f).flatten(0, 1) for f in (self.fit(features), teacher_features)
        )
        loss, k = self._loss, _top_sixteenth(logits)
        is_high = pseudo_labels(taught).flatten() >= loss.threshold
        nce = contrast(student, teacher, is_high, loss.tau) - _least_contrast(is_high, loss.tau)
        return {
            "bce": _bce_of_top(logits, k, k),
            "timeline": (logits - taught).var(dim=1, correction=0).mean(),
            "contrast": loss.alpha * loss.tau**2 * nce,
        }


def pseudo_labels(logits: Tensor) -> Tensor:
    """Return smoothed scores, scaled from 0 to 1 within each anomalous video. Others get 0."""
    # A confident teacher's scores would all round to 1, so those are taken as their distance to 1.
    is_high = logits.mean(dim=1, keepdim=True) > 0
    scores = torch.where(is_high, -(-logits).sigmoid(), logits.sigmoid())
    scores = scores - scores.amin(dim=1, keepdim=True)  # A flat timeline has to stay exactly flat.
    smooth = functional.avg_pool1d(scores, _SMOOTHING, 1, _SMOOTHING // 2, count_include_pad=False)
    above = smooth - smooth.amin(dim=1, keepdim=True)
    return above / above.amax(dim=1, keepdim=True).clamp(1e-12) * _labels(logits)[:, None]


def contrast(student: Tensor, teacher: Tensor, is_high: Tensor, tau: float) -> Tensor:
    """Return InfoNCE between the student's and the teacher's (segments, width).

    Each segment is drawn to the teacher's view of it, and away from those of the other class.
    """
    student, teacher = functional.normalize(student), functional.normalize(teacher)
    own = (student * teacher).sum(dim=1, keepdim=True)
    logits = (student @ teacher.T).masked_fill(is_high[:, None] == is_high, -torch.inf)
    losses = (torch.cat([own, logits], dim=1) / tau).logsumexp(dim=1) - own[:, 0] / tau
    # Masks keep every shape fixed, where indexing by class would make a GPU's host wait.
    return (losses / torch.where(is_high, is_high.sum(), (~is_high).sum())).sum()


def _least_contrast(is_high: Tensor, tau: float) -> Tensor:
    """Return the value of `contrast` when the two classes point opposite ways.

    It depends on no weight, and at a high `tau` it is most of the term. If it were left in, the
    loss would hardly seem to fall.
    """
    counts = torch.stack([is_high.sum(), (~is_high).sum()])
    return (counts * math.exp(-2 / tau)).log1p().sum() * counts.all()
