"""BatchBALD: the items whose labels, taken together, tell most about the model's weights.

The joint entropy grows by H(y | the labels so far) with each item. So all that has to be kept of
those labels is, for each way that they could turn out, its chance and how it weighs the passes.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tunekit.models.mc_dropout import entropy

MAX_OUTCOMES = 512
"""Up to this many are enumerated. Beyond that, this many are sampled."""

_VALUES_AT_ONCE = 1 << 20


def batch_bald(probabilities: Tensor, rng: np.random.Generator) -> Iterator[tuple[int, float]]:
    """Each next item with what it adds, from (passes, items, classes) under the same masks."""
    passes, items, classes = probabilities.shape
    alone = entropy(probabilities, 2).mean(0)
    chances, beliefs = probabilities.new_ones(1), probabilities.new_full((1, passes), 1 / passes)
    for _ in range(items):
        parts = probabilities.split(max(1, _VALUES_AT_ONCE // (len(chances) * classes)), dim=1)
        added = torch.cat([chances @ entropy(torch.tensordot(beliefs, p, 1), 2) for p in parts])
        gain, best = (added - alone).max(0)
        yield int(best), float(gain)
        alone[best] = torch.inf
        chances, beliefs = _extended(chances, beliefs, probabilities[:, best], rng)


def _extended(
    chances: Tensor, beliefs: Tensor, item: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Every outcome so far, followed by every label of `item`, which is (passes, classes)."""
    joint = (beliefs[:, None] * item.T).flatten(0, 1)
    given = joint.sum(1)
    chances = chances.repeat_interleave(item.shape[1]) * given
    beliefs = joint / given[:, None].clamp(min=1e-30)
    if len(chances) <= MAX_OUTCOMES:
        return chances, beliefs
    shares = chances.double().cpu().numpy()
    counts = torch.from_numpy(rng.multinomial(MAX_OUTCOMES, shares / shares.sum())).to(chances)
    return counts[counts > 0] / MAX_OUTCOMES, beliefs[counts > 0]
