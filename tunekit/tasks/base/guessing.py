"""What a model that has learned nothing scores, by which a search tells that its own has not."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Guesses = dict[str, list[float]]
"""For some metrics that are better when higher: the score of the best constant answer, and the
score that blind guesses may reach by luck. The most telling metric comes first."""

_LEAST_LUCK = 0.005


def guess(score: float, luck: float = 0) -> list[float]:
    """Return an entry of `Guesses`. Luck never covers over half of the way to a perfect score."""
    return [float(score), float(score + min(max(luck, _LEAST_LUCK), (1 - score) / 2))]


def guessed_classes(labels: NDArray[np.integer]) -> Guesses:
    """Return the scores of always giving the commonest of `labels`."""
    counts = np.unique(labels, return_counts=True)[1]
    share, by_chance = counts.max() / len(labels), 1 / len(counts)
    f1 = 2 * share / (1 + share) / len(counts)
    return {
        "acc1": guess(share, _two_errors(share, len(labels))),
        "macro_f1": guess(f1, by_chance - f1 + _two_errors(by_chance, len(labels))),
    }


def guessed_tags(labels: NDArray[np.bool_]) -> Guesses:
    """Return the scores of giving all images the same tags. `labels` is (images, tags)."""
    shares = np.sort(labels.mean(axis=0)[labels.any(axis=0)])[::-1]
    if not len(shares):
        return {}
    of_commonest = 2 * shares.cumsum() / (np.arange(1, len(shares) + 1) + shares.sum())
    scores = {
        "map": shares.mean(),
        "macro_f1": (2 * shares / (1 + shares)).mean(),
        "micro_f1": of_commonest.max(),
    }
    return {name: guess(each, _two_errors(each, len(labels))) for name, each in scores.items()}


def guessed_pixels(counts: np.ndarray, scored: Sequence[int]) -> Guesses:
    """Return the scores of filling all masks with one class.

    `counts` has the pixels of each class, and the classes `scored` are those of the means.
    """
    shares = counts / counts.sum()
    best, classes = shares[list(scored)].max(), np.count_nonzero(shares[list(scored)])
    return {
        "miou": guess(best / classes),
        "dice": guess(2 * best / (1 + best) / classes),
        "pixel_acc": guess(shares.max()),
    }


def _two_errors(share: float, samples: int) -> float:
    return 2 * math.sqrt(share * (1 - share) / samples)
