"""Scores of single items, and how a round is drawn from them. Higher means more worth a label."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tunekit.models.mc_dropout import entropy
from tunekit.tasks.active_learning.settings import Drawn, Reduction, Score, Top


def score(name: Score, groups: Iterable[Tensor]) -> Tensor:
    """From probabilities of (passes, items, classes, ...), a few passes at a time, to (items, ...).

    `margin` is 1 more than the second largest minus the largest, so that no score is negative.
    """
    count, total, own = 0, torch.zeros(()), torch.zeros(())
    for group in groups:
        count, total = count + len(group), total + group.sum(0)
        if name == "bald":
            own = own + entropy(group, 2).sum(0)
        elif name == "variance":
            own = own + group.square().sum(0)
    mean = total / count
    match name:
        case "bald":
            found = entropy(mean, 1) - own / count
        case "variance":
            found = (own / count - mean.square()).mean(1)
        case "entropy":
            found = entropy(mean, 1)
        case "margin":
            found = 1 + mean.topk(2, dim=1).values.diff(dim=1)[:, 0]
        case "least_confidence":
            found = 1 - mean.amax(1)
    return found.clamp(min=0)  # Rounding can leave a difference just below.


def per_item(scores: Tensor, reduction: Reduction) -> Tensor:
    reduce = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}[reduction]
    return reduce(scores.reshape(len(scores), -1), 1)  # type: ignore[operator]


def draw(
    scores: NDArray[np.floating], count: int, sampling: Top | Drawn, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Places in `scores`, in the order of drawing. Ties are broken at random.

    The largest log weights, once Gumbel noise is added, are a draw without replacement.
    """
    shuffled = rng.permutation(len(scores))
    ranked = shuffled[np.argsort(-scores[shuffled], kind="stable")]
    if isinstance(sampling, Top):
        return ranked[:count]
    logs = {
        "power": lambda: np.log(scores[ranked].clip(1e-30)),
        "softmax": lambda: scores[ranked],
        "rank": lambda: -np.log1p(np.arange(len(scores))),
    }[sampling.name]()
    keys = logs / sampling.temperature + rng.gumbel(size=len(scores))
    return ranked[np.argsort(-keys)[:count]]
