"""A detection data set in words."""

import logging

import numpy as np

from tunekit.data.files import some
from tunekit.data.formats.box_table import CROWD, DIFFICULT
from tunekit.data.splits import used_rows
from tunekit.tasks.base.description import by_frequency, in_pixels, split_sizes
from tunekit.tasks.detection.data import Dataset

logger = logging.getLogger(__name__)


def announce(dataset: Dataset) -> None:
    """Log what the user should know before any search."""
    classes, boxes = dataset.classes, len(dataset.boxes.rows)
    told = f"{split_sizes(dataset.splits)} images, with {boxes:,} boxes"
    logger.info(
        "%s in %d class%s: %s", told, len(classes), "es" * (len(classes) > 1), some(classes)
    )
    dataset.warn()


def describe(dataset: Dataset) -> dict[str, str]:
    """Facts by heading."""
    rows, boxes = used_rows(dataset.splits), dataset.boxes
    counts, each = dataset.class_counts(rows), np.bincount(boxes.rows, minlength=len(dataset.names))
    ignored = {"difficult": DIFFICULT, "crowd": CROWD}
    kinds = [f"{n:,} {name}" for name, k in ignored.items() if (n := (boxes.kinds == k).sum())]
    background = f"{(each[rows] == 0).sum():,} images have none, and are background"
    return {
        "Images": split_sizes(dataset.splits),
        "Classes": by_frequency(dataset.classes, counts),
        "Imbalance": f"the largest class is {counts.max() / counts[counts > 0].min():.1f} times "
        "the smallest",
        "Boxes": "; ".join([f"up to {each.max()} in an image", background, *kinds]),
        "Sizes": f"the longer side is {in_pixels(dataset.store.original_shapes()[rows].max(1))}; "
        f"a box's is {in_pixels(boxes.sides().max(axis=1))}",
        **dataset.flaws(dataset.store.digests()[rows]),
    }
