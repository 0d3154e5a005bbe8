"""What the data sets of detection and segmentation share: their splits, and checks on images."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from tunekit.data.array_store import VolumeStore
from tunekit.data.formats.listing import Listing
from tunekit.data.splits import Codes, Mask, Rows, Splits, partition, rarest_classes, split_codes
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.spec.sections import SplitSettings
from tunekit.tasks.base.description import Findings, absent_classes

_SHAPE_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class DenseDataset(Findings, ABC):
    """A data set in which one image can hold several classes."""

    store: ImageStore | VolumeStore
    splits: Splits
    names: pa.ChunkedArray

    WITHOUT_LABELS: ClassVar[str]
    """The words that complete "the val split ..." for a split that has nothing to score."""

    @abstractmethod
    def occurrences(self, rows: Rows) -> tuple[Rows, Codes]:
        """Return two columns: one of `rows`, and a class that its image holds."""

    @abstractmethod
    def scored_counts(self, rows: Rows) -> dict[str, int]:
        """Return how many boxes or pixels `rows` have of each class that counts in a score."""

    def with_all_splits(self, table: pa.Table, data: SplitSettings, seed: int) -> Self:
        """Return a copy with the splits that the data lacks. `table` is that of its listing.

        A test split that has nothing to score is dropped.
        """
        usable = split_codes(self.splits, len(table)) >= 0
        strata = rarest_classes(*self.occurrences(np.flatnonzero(usable)), len(table))
        parted = partition(table, usable, strata, self.store.digests(), data, seed)
        splits = parted.splits
        notes = self.notes + parted.notes
        for name in ("train", "val"):
            counts = self.scored_counts(splits[name])
            if not any(counts.values()):
                raise UserError(f"the {name} split {self.WITHOUT_LABELS}")
            notes += absent_classes(list(counts), name, np.array(list(counts.values())))
        if len(test := splits["test"]) and not any(self.scored_counts(test).values()):
            splits = splits | {"test": test[:0]}
            notes.append(f"The test split {self.WITHOUT_LABELS}, and is passed over")
        return replace(self, splits=splits, notes=notes, leaks=parted.leaks)


def training_rows(listing: Listing) -> list[int]:
    """Return the rows that the data itself does not hold out, or all if it has no others."""
    splits = listing.table["split"].to_pylist()
    return [n for n, split in enumerate(splits) if split in (None, "train")] or [
        *range(len(splits))
    ]


def same_aspect(shapes: np.ndarray, others: np.ndarray) -> Mask:
    """Whether each height and width, in (images, 2), is the other's scaled, to within rounding."""
    scale = shapes.max(axis=1, keepdims=True) / others.max(axis=1, keepdims=True).clip(1)
    slack = np.maximum(shapes * _SHAPE_TOLERANCE, np.maximum(1, scale))
    return (abs(others * scale - shapes) <= slack).all(axis=1)


def size_text(shape: Sequence[int]) -> str:
    """Return a shape for a message. An image's width comes first, as people say it."""
    return "x".join(map(str, shape[::-1] if len(shape) == 2 else shape))
