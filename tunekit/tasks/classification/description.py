"""A classification data set in words."""

import logging

import numpy as np

from tunekit.data.files import some
from tunekit.data.splits import used_rows
from tunekit.tasks.base.description import by_frequency, in_pixels, split_sizes
from tunekit.tasks.classification.data import Dataset

logger = logging.getLogger(__name__)

IMBALANCED = 3
"""The ratio of the largest class to the smallest from which balanced sampling is worth a try."""


def announce(dataset: Dataset) -> None:
    """Log what the user should know before any search."""
    sizes, classes = split_sizes(dataset.splits), dataset.classes
    logger.info("%s images in %d classes: %s", sizes, len(classes), some(classes))
    dataset.warn()


def describe(dataset: Dataset) -> dict[str, str]:
    """Facts by heading."""
    counts, rows = class_counts(dataset), used_rows(dataset.splits)
    ratio = counts.max() / counts.min()
    advice = "; try space.balanced=true and search.metric=macro_f1" if ratio >= IMBALANCED else ""
    return {
        "Images": split_sizes(dataset.splits),
        "Classes": by_frequency(dataset.classes, counts),
        "Imbalance": f"the largest class is {ratio:.1f} times the smallest{advice}",
        "Sizes": f"the shorter side is {in_pixels(dataset.store.original_shapes()[rows].min(1))}",
        **dataset.flaws(dataset.store.digests()[rows]),
    }


def class_counts(dataset: Dataset) -> np.ndarray:
    return np.bincount(dataset.labels[used_rows(dataset.splits)])
