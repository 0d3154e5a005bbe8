"""Heuristics that cover feature space. Each yields its next item, with that item's score."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

_LABELLED_AT_ONCE = 2048


def coreset(features: Tensor, labelled: Tensor) -> Iterator[tuple[int, float]]:
    """The item that is farthest from all that are labelled or picked."""
    features, nearest = _on_a_sphere(features, labelled)
    for _ in features:
        distance, best = nearest.max(0)
        yield int(best), float(distance)
        nearest = nearest.minimum((features - features[best]).norm(dim=1))
        nearest[best] = -1


def typicality(
    features: Tensor, labelled: Tensor, doubts: Tensor, count: int
) -> Iterator[tuple[int, float]]:
    """The item that brings a label closest to the most items, each weighted by its `doubts`.

    Closeness falls off over the distance within which a label would have its share of the items,
    once `count` more are picked. So few labels go to the middles of clusters, and many go between.
    """
    features, nearest = _on_a_sphere(features, labelled)
    distances = torch.cdist(features, features)
    share = min(len(features), 1 + max(1, len(features) // (len(labelled) + count)))
    reach = distances.kthvalue(share).values.median().clamp(min=1e-6)
    closeness, covered = (torch.exp(-((each / reach) ** 2)) for each in (distances, nearest))
    barred = torch.zeros_like(covered)
    for _ in features:
        gain, best = ((closeness - covered).relu_() @ doubts / len(features) - barred).max(0)
        yield int(best), float(gain)
        covered, barred[best] = covered.maximum(closeness[best]), torch.inf


def _on_a_sphere(features: Tensor, labelled: Tensor) -> tuple[Tensor, Tensor]:
    """The features around their mean at length 1, and how far each is from the nearest label."""
    middle = features.mean(0)
    features, labelled = (functional.normalize(each - middle) for each in (features, labelled))
    nearest = features.new_full([len(features)], 2)
    for part in filter(len, labelled.split(_LABELLED_AT_ONCE)):
        nearest = nearest.minimum(torch.cdist(features, part).amin(1))
    return features, nearest
