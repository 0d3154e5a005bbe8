"""The words in which tasks describe their data."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.files import some
from tunekit.data.inventory import unused_notes
from tunekit.data.splits import Codes, Mask, Rows
from tunekit.errors import UserError
from tunekit.plurals import plural

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What came up while a data set of images was read. A task's data set extends it."""

    unreadable: list[str] = field(default_factory=list)
    """Each image that was skipped, with the reason."""
    notes: list[str] = field(default_factory=list)
    inventory: dict[str, str] = field(default_factory=dict)
    """What `take_inventory` says of the data's files."""
    leaks: dict[str, int] = field(default_factory=dict)
    """For `val` and `test`, the images that have a duplicate or their group in `train`."""

    def warn(self) -> None:
        """Log each finding as a warning."""
        if count := len(self.unreadable):
            names = some(self.unreadable, shown=20)
            logger.warning("Skipped %d unreadable %s: %s", count, plural(count, "image"), names)
        for note in [*self.notes, *unused_notes(self.inventory), *leak_notes(self.leaks)]:
            logger.warning("%s", note)

    def flaws(self, digests: Codes) -> dict[str, str]:
        """Return the inventory and the flaws by heading. `digests` are of the images in use."""
        return {
            **self.inventory,
            "Unreadable": some(self.unreadable, shown=200) or "none",
            "Duplicates": f"{len(digests) - len(np.unique(digests)):,} images repeat another",
            "Leaks": "; ".join(leak_notes(self.leaks)) or "none between the splits",
        }


def leak_notes(leaks: Mapping[str, int], things: str = "images") -> list[str]:
    """Return a note for each split that shares samples with `train`."""
    flatters = "have a duplicate or their group in train, which flatters scores"
    return [f"{count:,} {name} {things} {flatters}" for name, count in leaks.items() if count]


def split_sizes(splits: Mapping[str, Rows]) -> str:
    """Return the sizes of the splits that are not empty, such as "800 train, 200 val"."""
    return ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items() if len(rows))


def in_pixels(lengths: np.ndarray) -> str:
    """Return the range and the median of some lengths, in words."""
    least, usual, most = (f"{length:.0f}" for length in np.percentile(lengths, [0, 50, 100]))
    return f"{least} to {most} pixels, median {usual}" if least != most else f"{most} pixels"


def by_frequency(classes: Sequence[str], counts: np.ndarray, form: str = ",") -> str:
    """Return the most frequent classes, each with its count in the format `form`."""
    order = np.argsort(-counts, kind="stable")
    listed = [f"{classes[code]} ({counts[code]:{form}})" for code in order]
    return f"{len(classes)} in all: {some(listed, shown=12)}"


def imbalance(counts: np.ndarray, limit: float = math.inf, remedy: str = "") -> str:
    """Return how uneven the classes are. From a ratio of `limit` on, it advises `remedy`."""
    ratio = counts.max() / counts[counts > 0].min()
    advice = f"; try {remedy}" if ratio >= limit else ""
    return f"the largest class is {ratio:.1f} times the smallest{advice}"


def absent_classes(classes: Sequence[str], split: str, counts: np.ndarray) -> list[str]:
    """Return a note on the classes of which `split`, which is `train` or `val`, has none."""
    outcome = "it cannot be learned" if split == "train" else "scores say nothing of it"
    names = some([name for name, count in zip(classes, counts, strict=True) if not count])
    return [f"The {split} split has no image of {names}, so {outcome}"] if names else []


def examples(rows: Rows, strata: Codes, count: int) -> Rows:
    """Return up to `count` of `rows` at random, for which their `strata` take turns."""
    order = np.random.default_rng(0).permutation(len(rows))
    order = order[np.argsort(strata[order], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(strata[order], strata[order])
    return rows[order[np.argsort(turns, kind="stable")[:count]]]


def usable_rows(
    path: Path, table: pa.Table, reasons: Sequence[str | None]
) -> tuple[Mask, list[str]]:
    """Return which rows have no reason to be skipped, and the others' names with their reasons."""
    usable = np.array([not why for why in reasons], bool)
    failed = zip(table["name"].filter(~usable), filter(None, reasons), strict=True)
    skipped = [f"{name} ({why})" for name, why in failed]
    if not usable.any():
        raise UserError(f"no image in {path} could be used: {some(skipped)}")
    return usable, skipped
