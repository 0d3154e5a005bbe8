"""A classification data set in words."""

import logging

import numpy as np

from tunekit.data.files import some
from tunekit.tasks.classification.dataset import Dataset

logger = logging.getLogger(__name__)

IMBALANCED = 3
"""The ratio of the largest class to the smallest from which balanced sampling is worth a try."""


def announce(dataset: Dataset) -> None:
    """Log what the user should know before any search."""
    classes = dataset.classes
    logger.info("%s images in %d classes: %s", _sizes(dataset), len(classes), some(classes))
    if count := len(dataset.unreadable):
        names = some(dataset.unreadable, shown=20)
        logger.warning("Skipped %d unreadable image%s: %s", count, "s" * (count > 1), names)
    for note in [*dataset.notes, *_leaks(dataset)]:
        logger.warning("%s", note)


def describe(dataset: Dataset) -> dict[str, str]:
    """Facts by heading."""
    counts, classes = class_counts(dataset), dataset.classes
    listed = [f"{classes[code]} ({counts[code]:,})" for code in np.argsort(-counts, kind="stable")]
    ratio = counts.max() / counts.min()
    advice = "; try space.balanced=true and search.metric=macro_f1" if ratio >= IMBALANCED else ""
    least, usual, most = np.percentile(_original_sides(dataset), [0, 50, 100])
    sides = (
        f"{least:.0f} to {most:.0f} pixels, median {usual:.0f}"
        if least < most
        else f"{most:.0f} pixels"
    )
    digests = dataset.store.digests()[_rows(dataset)]
    return {
        "Images": _sizes(dataset),
        "Classes": f"{len(classes)} in all: {some(listed, shown=12)}",
        "Imbalance": f"the largest class is {ratio:.1f} times the smallest{advice}",
        "Sizes": f"the shorter side is {sides}",
        "Unreadable": some(dataset.unreadable, shown=200) or "none",
        "Duplicates": f"{len(digests) - len(np.unique(digests)):,} images repeat another",
        "Leaks": "; ".join(_leaks(dataset)) or "none between the splits",
    }


def class_counts(dataset: Dataset) -> np.ndarray:
    return np.bincount(dataset.labels[_rows(dataset)])


def _original_sides(dataset: Dataset) -> np.ndarray:
    return dataset.store.table["original_side"].to_numpy()[_rows(dataset)]


def _rows(dataset: Dataset) -> np.ndarray:
    return np.concatenate(list(dataset.splits.values()))


def _sizes(dataset: Dataset) -> str:
    return ", ".join(f"{len(rows):,} {name}" for name, rows in dataset.splits.items() if len(rows))


def _leaks(dataset: Dataset) -> list[str]:
    return [
        f"{count:,} {name} images have a duplicate or their group in train, which flatters scores"
        for name, count in dataset.leaks.items()
        if count
    ]
