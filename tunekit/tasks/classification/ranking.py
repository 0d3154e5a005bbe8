"""What follows from ranking the images by a tag: its average precision, and its threshold."""

import numpy as np

_LEAST_FOR_A_THRESHOLD = 10
"""A tag gets a threshold of its own if so many images have it, and so many lack it."""


def average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean of the precision at each image that has the tag. Equal scores rank alike."""
    _, given, right = _ranking(scores, truth)
    return float(np.diff(right, prepend=0) @ (right / given) / right[-1])


def choose_thresholds(probabilities: np.ndarray, truth: np.ndarray) -> list[float]:
    """Return for each tag the probability from which giving it has the best F1.

    Both arrays are (images, tags). A few images would fit a threshold to their noise, so a tag
    that few have, or few lack, gets the one that is best for all tags together.
    """
    thresholds = [_best_threshold(probabilities.ravel(), truth.ravel())] * truth.shape[1]
    for tag in np.flatnonzero(np.minimum(truth.sum(0), (~truth).sum(0)) >= _LEAST_FOR_A_THRESHOLD):
        thresholds[tag] = _best_threshold(probabilities[:, tag], truth[:, tag])
    return thresholds


def _best_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Return the threshold with the best F1, halfway between the probabilities on its two sides."""
    if not truth.any():
        return 0.5
    levels, given, right = _ranking(probabilities, truth)
    best = np.argmax(right / (given + right[-1]))
    return float(np.append(levels, 0)[best : best + 2].mean())


def _ranking(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each distinct score, highest first, with how many reach it and how many rightly."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    return scores[order[ends]], ends + 1, truth[order].cumsum()[ends]
