"""A classification data set, ready to train on: stored images, their classes and the splits."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.blobs import Rows
from tunekit.data.cache import digest
from tunekit.data.files import some, subfolders
from tunekit.data.splits import Codes, hold_out, link
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.tasks.classification.formats import read_listing
from tunekit.tasks.classification.sample import sample_file
from tunekit.tasks.classification.settings import ClassificationData


@dataclass(frozen=True)
class Dataset:
    store: ImageStore
    classes: list[str]
    labels: Codes
    """For each row of the store, a position in `classes`."""
    splits: dict[str, Rows]
    """The sorted rows of `train`, `val` and `test`. Only `test` can be empty."""
    unreadable: list[str]
    """Each image that was skipped, with the reason."""
    notes: list[str]

    def fingerprint(self) -> str:
        """Changes with the pixels, labels or splits, and not with names, places or times."""
        arrays = [
            a[rows] for rows in self.splits.values() for a in (self.store.digests, self.labels)
        ]
        return digest([self.classes, *(array.tobytes() for array in arrays)])


def open_dataset(data: ClassificationData, side: int, seed: int, cache: Path) -> Dataset:
    path = Path(data.path) if data.path else sample_file(cache)
    listing = read_listing(path, data)
    table = listing.table
    _require_classes(path, table["label"].chunk(0).dictionary.to_pylist())
    store = ImageStore(listing, side, cache)
    readable = store.errors.is_null().to_numpy()
    failed = zip(table["name"].filter(~readable), store.errors.drop_null(), strict=True)
    unreadable = [f"{name} ({reason})" for name, reason in failed]
    if not readable.any():
        raise UserError(f"no image in {path} could be read: {some(unreadable)}")

    label = table["label"].chunk(0)
    codes = label.indices.to_numpy()
    present = np.unique(codes[readable])
    classes = label.dictionary.take(present).to_pylist()
    _require_classes(path, classes)
    labels = np.searchsorted(present, codes).clip(max=len(classes) - 1)

    given = table["split"].fill_null("train").to_numpy()
    splits = {name: np.flatnonzero(readable & (given == name)) for name in ("train", "val", "test")}
    notes = listing.notes + _split_notes(splits, data) + _label_notes(classes)
    units = link(store.digests, _group_codes(table["group"]))
    splits = _fill_splits(splits, labels, units, data, np.random.default_rng(seed))
    _check_splits(splits, labels, classes)
    return Dataset(store, classes, labels, splits, unreadable, notes + _leak_notes(splits, units))


def _require_classes(path: Path, classes: list[str]) -> None:
    if len(classes) > 1:
        return
    message = f"{path} has only one class, '{classes[0]}', and a classifier needs at least two"
    inner = path / classes[0]
    if path.is_dir() and inner in subfolders(path) and subfolders(inner):
        message += f". If the class folders are inside it, give {inner} as the data"
    raise UserError(message)


def _group_codes(groups: pa.ChunkedArray) -> Codes:
    """A row without a group is a group of its own."""
    codes = groups.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _fill_splits(
    given: dict[str, Rows],
    labels: Codes,
    units: Codes,
    data: ClassificationData,
    rng: np.random.Generator,
) -> dict[str, Rows]:
    """Take what the data lacks out of `train`. Both fractions are of `train` as it was given."""
    splits = dict(given)
    for name, fraction in [("test", data.test_fraction), ("val", data.val_fraction)]:
        rows = splits["train"]
        if len(given[name]) or not fraction or not len(rows):
            continue
        share = fraction * len(given["train"]) / len(rows)
        held = hold_out(labels[rows], units[rows], share, rng)
        if not held.any():
            raise UserError(
                f"no {name} split can be made: each class needs at least two different images, "
                "in different groups"
            )
        splits[name], splits["train"] = rows[held], rows[~held]
    return splits


def _check_splits(splits: dict[str, Rows], labels: Codes, classes: list[str]) -> None:
    if not len(splits["train"]):
        raise UserError("the data has val or test images, but none to train on")
    counts = np.bincount(labels[splits["train"]], minlength=len(classes))
    if untrained := [f"'{classes[code]}'" for code in np.flatnonzero(counts == 0)]:
        raise UserError(
            f"the train split has no image of {some(untrained)}, which val or test has; "
            "are the classes spelled alike in every split?"
        )


def _split_notes(given: dict[str, Rows], data: ClassificationData) -> list[str]:
    return [
        f"The data has its own {name} split, so data.{name}_fraction is not used"
        for name in ("val", "test")
        if len(given[name]) and f"{name}_fraction" in data.model_fields_set
    ]


def _label_notes(classes: list[str]) -> list[str]:
    spellings = Counter(name.casefold() for name in classes)
    alike = sorted((name for name in classes if spellings[name.casefold()] > 1), key=str.casefold)
    return (
        [f"These classes differ only in case, and are kept apart: {some(alike)}"] if alike else []
    )


def _leak_notes(splits: dict[str, Rows], units: Codes) -> list[str]:
    leaks = {name: np.isin(units[splits[name]], units[splits["train"]]) for name in ("val", "test")}
    return [
        f"{leaked.sum():,} {name} images have a duplicate or their group in train, "
        "which flatters the scores"
        for name, leaked in leaks.items()
        if leaked.any()
    ]
