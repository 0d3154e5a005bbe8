"""A classification data set, ready to train on: stored images, their classes and the splits."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.cache import digest
from tunekit.data.files import some, subfolders
from tunekit.data.folds import fold_count, folds_for, splits_at_fold
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES
from tunekit.data.formats.registry import list_samples
from tunekit.data.splits import (
    Codes,
    Splits,
    given_splits,
    partition,
    split_codes,
    splits_from,
)
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.tasks.base.description import Findings, absent_classes, usable_rows
from tunekit.tasks.base.settings import DatasetKey
from tunekit.tasks.classification.sample import sample_file
from tunekit.tasks.classification.settings import ClassificationData, SearchData
from tunekit.tasks.sharing import publish

_LEAST_VAL_WITHOUT_FOLDS = 150


@dataclass(frozen=True)
class Dataset(Findings):
    """Stored images, with the class of each and the rows of each split."""

    store: ImageStore
    classes: list[str]
    labels: Codes
    """The position in `classes` of each row of the store."""
    splits: Splits
    folds: Codes | None = None
    """With cross-validation, the fold of each row of `train` and `val`, and -1 for the others."""

    @property
    def fold_count(self) -> int:
        """The number of folds, which is 0 without cross-validation."""
        return fold_count(self.folds)

    def at_fold(self, fold: int) -> "Dataset":
        """Return the data with `fold` as its validation split. `fold_count` holds nothing out."""
        return replace(self, splits=splits_at_fold(self.splits, self.folds, fold))

    def fingerprint(self) -> str:
        """Return a digest of the pixels, labels and splits, and not of names, places or times."""
        columns = self.store.digests(), self.labels, *([] if self.folds is None else [self.folds])
        arrays = (column[rows] for rows in self.splits.values() for column in columns)
        return digest([self.classes, *(array.data for array in arrays)])

    def publish(self) -> DatasetKey:
        """Write the labels and the splits into the cache, for trials to reopen."""
        columns = {"label": self.labels, "split": split_codes(self.splits, len(self.labels))}
        if self.folds is not None:
            columns["fold"] = self.folds
        index = pa.record_batch(columns, metadata={"classes": json.dumps(self.classes)})
        return publish(self.store.entry, self.fingerprint(), index)


def reopen_dataset(entry: Path, index: pa.Table, side: int) -> Dataset:
    """Return the data set that `Dataset.publish` wrote."""
    classes = json.loads(index.schema.metadata[b"classes"])
    splits = splits_from(index["split"].to_numpy())
    folds = index["fold"].to_numpy() if "fold" in index.column_names else None
    return Dataset(ImageStore(entry, side), classes, index["label"].to_numpy(), splits, folds)


def data_path(data: ClassificationData, cache: Path) -> Path:
    """Return the path of the data, which is the built-in sample if the spec gives none."""
    return Path(data.path) if data.path else sample_file(cache)


def read_listing(path: Path, data: ClassificationData, unlabelled: bool = False) -> ImageListing:
    """List the images at `path`. With `unlabelled`, those without a label get an empty one."""
    return list_samples(CLASSES, path, data, unlabelled)


def read_dataset(data: ClassificationData, side: int, cache: Path) -> Dataset:
    """Return the data with only its own splits, and the classes that have a readable image."""
    path = data_path(data, cache)
    return _stored(path, read_listing(path, data), side, cache)


def open_dataset(data: ClassificationData, side: int, seed: int, cache: Path) -> Dataset:
    """Return the data ready to train on, stored at `side` pixels and split by `seed`."""
    path = data_path(data, cache)
    listing = read_listing(path, data)
    _require_classes(path, listing.table["label"].chunk(0).dictionary.to_pylist())
    whole = _stored(path, listing, side, cache)
    table, store = listing.table, whole.store
    classes, labels = whole.classes, whole.labels
    _require_classes(path, classes)

    readable = store.table["error"].is_null().to_numpy()
    parted = partition(table, readable, labels, store.digests(), data, seed)
    _require_trained(labels[parted.splits["train"]], classes)
    notes = listing.notes + parted.notes + alike_classes(classes)
    scored = np.bincount(labels[parted.splits["val"]], minlength=len(classes))
    notes += absent_classes(classes, "val", scored)
    names, digests = table["name"].filter(readable), store.digests()[readable]
    notes += conflicting_labels(names, digests, labels[readable])
    folds = None
    if isinstance(data, SearchData):
        is_noisy = len(parted.splits["val"]) < _LEAST_VAL_WITHOUT_FOLDS and not len(
            whole.splits["val"]
        )
        folds = folds_for(data.wanted_folds(is_noisy), parted, labels, seed)
    return replace(whole, splits=parted.splits, folds=folds, notes=notes, leaks=parted.leaks)


def _stored(path: Path, listing: ImageListing, side: int, cache: Path) -> Dataset:
    table, label = listing.table, listing.table["label"].chunk(0)
    store = ImageStore.of(listing, side, cache)
    readable, unreadable = usable_rows(path, table, store.table["error"].to_pylist())

    codes = label.indices.to_numpy()
    present = np.flatnonzero(np.bincount(codes[readable]))
    classes = label.dictionary.take(present).to_pylist()
    labels = np.searchsorted(present, codes).clip(max=len(classes) - 1)
    splits = given_splits(table, readable)
    return Dataset(store, classes, labels, splits, unreadable=unreadable, notes=listing.notes)


def _require_classes(path: Path, classes: list[str]) -> None:
    if len(classes) > 1:
        return
    message = f"{path} has only one class, '{classes[0]}', and a classifier needs at least two"
    inner = path / classes[0]
    if path.is_dir() and inner in subfolders(path) and subfolders(inner):
        message += f". If the class folders are inside it, give {inner} as the data"
    raise UserError(message)


def _require_trained(labels: Codes, classes: list[str]) -> None:
    counts = np.bincount(labels, minlength=len(classes))
    if untrained := [f"'{classes[code]}'" for code in np.flatnonzero(counts == 0)]:
        raise UserError(
            f"the train split has no image of {some(untrained)}, which val or test has; "
            "are the classes spelled alike in every split?"
        )


def alike_classes(classes: list[str]) -> list[str]:
    """Return a note on the classes that differ only in case, if any do."""
    spellings = Counter(name.casefold() for name in classes)
    alike = sorted((name for name in classes if spellings[name.casefold()] > 1), key=str.casefold)
    return (
        [f"These classes differ only in case, and are kept apart: {some(alike)}"] if alike else []
    )


def conflicting_labels(names: pa.ChunkedArray, digests: Codes, labels: Codes) -> list[str]:
    """Return a note on equal images that have different labels, if there are any."""
    order = np.lexsort([labels, digests])
    clashes = (np.diff(digests[order]) == 0) & (np.diff(labels[order]) != 0)
    pairs = zip(names.take(order[:-1][clashes]), names.take(order[1:][clashes]), strict=True)
    listed = some([f"{one} and {other}" for one, other in pairs], shown=3)
    return [f"Equal images have different labels: {listed}"] if listed else []
