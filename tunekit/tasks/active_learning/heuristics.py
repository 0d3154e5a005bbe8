"""Heuristics that say which items are most worth a label. A higher score is more wanted.

`score` judges each item alone, and `draw` makes a round of those scores. The others judge an item
by those picked before it, so each yields the index of its next item, with that item's score.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tunekit.models.mc_dropout import entropy
from tunekit.tasks.active_learning.settings import Drawn, Reduction, Score, Top

MAX_OUTCOMES = 512
"""BatchBALD enumerates up to this many combinations of labels, and beyond that samples them."""

_VALUES_AT_ONCE = 1 << 20

_LABELLED_AT_ONCE = 2048


def score(name: Score, groups: Iterable[Tensor]) -> Tensor:
    """Return scores, (items, ...), from probabilities of (passes, items, classes, ...).

    `groups` gives a few passes at a time. `margin` is 1 more than the second largest probability
    minus the largest, so that no score is negative.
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
    """Reduce scores of (items, ...), such as those of pixels, to one for each item."""
    reduce = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}[reduction]
    return reduce(scores.reshape(len(scores), -1), 1)  # type: ignore[operator]


def draw(
    scores: NDArray[np.floating], count: int, sampling: Top | Drawn, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return the indices of `count` of `scores`, in the order of drawing. Ties break at random.

    The largest log weights, once Gumbel noise is added, are a draw without replacement.
    """
    shuffled = rng.permutation(len(scores))
    ranked = shuffled[np.argsort(-scores[shuffled], kind="stable")]
    if isinstance(sampling, Top):
        return ranked[:count]
    match sampling.name:
        case "power":
            logs = np.log(scores[ranked].clip(1e-30))
        case "softmax":
            logs = scores[ranked]
        case "rank":
            logs = -np.log1p(np.arange(len(scores)))
    keys = logs / sampling.temperature + rng.gumbel(size=len(scores))
    return ranked[np.argsort(-keys)[:count]]


def batch_bald(probabilities: Tensor, rng: np.random.Generator) -> Iterator[tuple[int, float]]:
    """Yield the items whose labels, taken together, tell most about the model's weights.

    `probabilities` is (passes, items, classes), with the same masks for all items. The joint
    entropy grows by H(y | the labels so far) with each item. So all that has to be kept of those
    labels is, for each way that they could turn out, its probability and its posterior over the
    passes.
    """
    passes, items, classes = probabilities.shape
    alone = entropy(probabilities, 2).mean(0)
    outcomes = probabilities.new_ones(1)
    posteriors = probabilities.new_full((1, passes), 1 / passes)
    for _ in range(items):
        parts = probabilities.split(max(1, _VALUES_AT_ONCE // (len(outcomes) * classes)), dim=1)
        added = torch.cat([outcomes @ entropy(torch.tensordot(posteriors, p, 1), 2) for p in parts])
        gain, best = (added - alone).max(0)
        yield int(best), float(gain)
        alone[best] = torch.inf
        outcomes, posteriors = _extended(outcomes, posteriors, probabilities[:, best], rng)


def _extended(
    outcomes: Tensor, posteriors: Tensor, item: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Follow every outcome so far with every label of `item`, which is (passes, classes)."""
    joint = (posteriors[:, None] * item.T).flatten(0, 1)
    given = joint.sum(1)
    outcomes = outcomes.repeat_interleave(item.shape[1]) * given
    posteriors = joint / given[:, None].clamp(min=1e-30)
    if len(outcomes) <= MAX_OUTCOMES:
        return outcomes, posteriors
    shares = outcomes.cpu().double().numpy()
    counts = torch.from_numpy(rng.multinomial(MAX_OUTCOMES, shares / shares.sum())).to(outcomes)
    return counts[counts > 0] / MAX_OUTCOMES, posteriors[counts > 0]


def coreset(features: Tensor, labelled: Tensor) -> Iterator[tuple[int, float]]:
    """Yield the item that is farthest from all that are labelled or picked, again and again.

    `features` is (items, width), and `labelled` has the features of the labelled items.
    """
    features, nearest = _on_a_sphere(features, labelled)
    for _ in features:
        distance, best = nearest.max(0)
        yield int(best), float(distance)
        nearest = nearest.minimum((features - features[best]).norm(dim=1))
        nearest[best] = -1


def typicality(
    features: Tensor, labelled: Tensor, uncertainties: Tensor, count: int
) -> Iterator[tuple[int, float]]:
    """Yield the item that brings a label closest to the most items, weighted by uncertainty.

    Closeness falls off over the distance within which a label would have its share of the items,
    once `count` more are picked. So few labels go to the middles of clusters, and many go between.
    """
    features, nearest = _on_a_sphere(features, labelled)
    distances = torch.cdist(features, features)
    share = min(len(features), 1 + max(1, len(features) // (len(labelled) + count)))
    radius = distances.kthvalue(share).values.median().clamp(min=1e-6)
    closeness, covered = (torch.exp(-((each / radius) ** 2)) for each in (distances, nearest))
    excluded = torch.zeros_like(covered)
    for _ in features:
        gains = (closeness - covered).relu_() @ uncertainties / len(features)
        gain, best = (gains - excluded).max(0)
        yield int(best), float(gain)
        covered = covered.maximum(closeness[best])
        excluded[best] = torch.inf


def _on_a_sphere(features: Tensor, labelled: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features centred and at length 1, and their distances to the nearest label."""
    middle = features.mean(0)
    features, labelled = (functional.normalize(each - middle) for each in (features, labelled))
    nearest = features.new_full([len(features)], 2)
    for part in filter(len, labelled.split(_LABELLED_AT_ONCE)):
        nearest = nearest.minimum(torch.cdist(features, part).amin(1))
    return features, nearest
