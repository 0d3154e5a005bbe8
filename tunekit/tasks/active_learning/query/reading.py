"""Partly labelled images, with what earlier batches add to them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tunekit.data.cache import cache_folder
from tunekit.data.files import natural_order, noted, some
from tunekit.data.formats.listing import ImageListing
from tunekit.data.splits import Rows
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.tasks.active_learning.pools import UNKNOWN
from tunekit.tasks.active_learning.query.history import History
from tunekit.tasks.classification.data import (
    Dataset,
    alike_classes,
    conflicting_labels,
    read_listing,
)
from tunekit.tasks.classification.settings import ClassificationData


@dataclass(frozen=True)
class PartlyLabelled:
    dataset: Dataset
    """All that can be used is in its train split."""
    names: list[str]
    files: list[str]
    labelled: Rows
    candidates: Rows
    """Unlabelled, never asked for, and no duplicate of any other image."""


def read_partly_labelled(
    path: Path, data: ClassificationData, side: int, history: History
) -> PartlyLabelled:
    listing = _listing(path, data)
    store, files = ImageStore.of(listing, side, cache_folder()), list(map(str, listing.images()))
    names, labels = (listing.table[column].to_pylist() for column in ("name", "label"))
    errors, splits = store.table["error"].to_pylist(), listing.table["split"].to_pylist()
    rows = [n for n, split in enumerate(splits) if split in (None, "train") and not errors[n]]
    answers, notes = history.answers({row: (names[row], files[row]) for row in rows})
    own = sorted({labels[row] for row in rows} - {""})
    answers = {row: _as_spelled_in(own, answer) for row, answer in answers.items()}
    notes += listing.notes + _new_classes(own, answers.values())
    overruled = [
        names[n] for n, answer in answers.items() if labels[n] and answer not in ("", labels[n])
    ]
    for row, answer in answers.items():
        labels[row] = labels[row] or answer

    classes = sorted({labels[row] for row in rows} - {""}, key=natural_order)
    codes = {name: code for code, name in enumerate(classes)}
    known = np.array([codes.get(label, UNKNOWN) for label in labels])
    used, digests = np.array(rows, np.int64), store.digests()
    given = used[known[used] != UNKNOWN]
    labelled = _one_of_each(given, digests)
    taken = {
        *digests[labelled],
        *digests[[n for n, s in enumerate(splits) if s in ("val", "test")]],
    }
    waiting = [names[row] for row in answers if digests[row] not in taken]
    candidates = used[~np.isin(digests[used], [*taken, *digests[list(answers)]])]

    notes += alike_classes(classes)
    notes += noted(overruled, "The data and a batch give different labels, and the data's count")
    notes += noted(
        waiting, "Earlier batches asked for images that have no label yet, and that are left out"
    )
    notes += conflicting_labels(listing.table["name"].take(given), digests[given], known[given])
    unreadable = [f"{name} ({error})" for name, error in zip(names, errors, strict=True) if error]
    parts = {"train": used, "val": used[:0], "test": used[:0]}
    # A model needs a head to be built, even if there is nothing to train it on.
    dataset = Dataset(store, classes or [""], known, parts, unreadable=unreadable, notes=notes)
    return PartlyLabelled(dataset, names, files, labelled, _one_of_each(candidates, digests))


def _listing(path: Path, data: ClassificationData) -> ImageListing:
    listing = read_listing(path, data, unlabelled=True)
    if str(listing.files[0]).lower().endswith(".parquet"):
        raise UserError(f"{path} holds Parquet, and whoever labels needs image files")
    return listing


def _as_spelled_in(classes: Sequence[str], label: str) -> str:
    """A spreadsheet saves `01` as `1`."""
    equal = [name for name in classes if name.isdecimal() and name.lstrip("0") == label.lstrip("0")]
    return equal[0] if label and label not in classes and len(equal) == 1 else label


def _new_classes(classes: Sequence[str], labels: Iterable[str]) -> list[str]:
    """A slip of the keys looks like one."""
    counts = Counter(label for label in labels if label and label not in classes)
    new = [f"'{label}' ({count:,})" for label, count in counts.most_common()[::-1]]
    return [f"Only the batches have these classes: {some(new, 10)}"] if classes and new else []


def _one_of_each(rows: Rows, digests: np.ndarray) -> Rows:
    return np.sort(rows[np.unique(digests[rows], return_index=True)[1]])
