"""A segmentation data set in words."""

import logging

from tunekit.data.array_store import VolumeStore
from tunekit.data.files import some
from tunekit.data.splits import used_rows
from tunekit.tasks.base.description import by_frequency, in_pixels, split_sizes
from tunekit.tasks.segmentation.data import Dataset

logger = logging.getLogger(__name__)

_IMBALANCED = 20


def announce(dataset: Dataset) -> None:
    """Log what the user should know before any search."""
    sizes, classes = split_sizes(dataset.splits), dataset.classes
    noun = "volumes" if isinstance(dataset.store, VolumeStore) else "images"
    logger.info("%s %s in %d classes: %s", sizes, noun, len(classes), some(classes, shown=24))
    logger.info("Paired like %s", dataset.example)
    logger.info("Taken as void: %s", dataset.class_map.void)
    if dataset.class_map.empty is not None:
        logger.info(
            "Taken as empty, and left out of the means: %s", classes[dataset.class_map.empty]
        )
    dataset.warn()


def describe(
    dataset: Dataset, remedy: str = "space.class_balance, or a loss with dice"
) -> dict[str, str]:
    """Facts by heading. `remedy` is for imbalanced classes."""
    rows = used_rows(dataset.splits)
    counts = dataset.class_counts(rows)
    ratio = counts.max() / counts[counts > 0].min()
    advice = f"; try {remedy}" if ratio >= _IMBALANCED else ""
    return {
        "Images": split_sizes(dataset.splits),
        "Classes": by_frequency(dataset.classes, counts / counts.sum(), ".1%"),
        "Void": dataset.class_map.void,
        "Imbalance": f"the largest class is {ratio:.1f} times the smallest{advice}",
        "Sizes": f"the longer side is {in_pixels(dataset.store.original_shapes()[rows].max(1))}",
        **dataset.flaws(dataset.store.digests()[rows]),
    }
