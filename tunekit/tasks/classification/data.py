"""A classification data set, ready to train on: stored images, their labels and the splits."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunekit.data.cache import digest
from tunekit.data.files import natural_order, some, subfolders
from tunekit.data.folds import fold_count, folds_for, splits_at_fold, strata_of
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES
from tunekit.data.formats.registry import list_samples
from tunekit.data.inventory import take_inventory
from tunekit.data.splits import (
    Codes,
    Mask,
    Rows,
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
_MOST_FLAGS = 500_000_000
"""The most images times tags. Each pair takes a byte, and four while a head is fitted."""


@dataclass(frozen=True)
class Dataset(Findings):
    """Stored images, with the class or the tags of each and the rows of each split."""

    store: ImageStore
    classes: list[str]
    """The names of the classes, or of the tags."""
    labels: np.ndarray
    """The position in `classes` of each row of the store, or for tags (rows, tags) of flags."""
    splits: Splits
    folds: Codes | None = None
    """With cross-validation, the fold of each row of `train` and `val`, and -1 for the others."""
    names: pa.ChunkedArray = field(kw_only=True)

    @property
    def has_tags(self) -> bool:
        """Whether an image has any number of tags, and not one class."""
        return self.labels.ndim == 2

    @property
    def fold_count(self) -> int:
        """The number of folds, which is 0 without cross-validation."""
        return fold_count(self.folds)

    def at_fold(self, fold: int) -> "Dataset":
        """Return the data with `fold` as its validation split. `fold_count` holds nothing out."""
        return replace(self, splits=splits_at_fold(self.splits, self.folds, fold))

    def counts(self, rows: Rows) -> np.ndarray:
        """Return how many of `rows` have each class or tag."""
        labels = self.labels[rows]
        return labels.sum(0) if self.has_tags else np.bincount(labels, minlength=len(self.classes))

    def fingerprint(self) -> str:
        """Return a digest of the pixels, labels and splits, and not of names, places or times."""
        columns = self.store.digests(), self.labels, *([] if self.folds is None else [self.folds])
        arrays = (column[rows] for rows in self.splits.values() for column in columns)
        return digest([self.classes, *(array.data for array in arrays)])

    def publish(self) -> DatasetKey:
        """Write the names, the labels and the splits into the cache, for trials to reopen."""
        labels = self.labels
        if self.has_tags:  # As bytes, which trials can map.
            labels = pa.FixedSizeListArray.from_arrays(
                labels.view(np.uint8).ravel(), len(self.classes)
            )
        splits = split_codes(self.splits, len(labels))
        columns = {"name": self.names.combine_chunks(), "label": labels, "split": splits}
        if self.folds is not None:
            columns["fold"] = self.folds
        about = {"classes": json.dumps(self.classes), "columns": ",".join(columns)}
        index = pa.record_batch(columns, metadata=about)
        return publish(self.store.entry, self.fingerprint(), index)


def reopen_dataset(entry: Path, index: pa.Table, side: int) -> Dataset:
    """Return the data set that `Dataset.publish` wrote."""
    classes = json.loads(index.schema.metadata[b"classes"])
    splits = splits_from(index["split"].to_numpy())
    folds = index["fold"].to_numpy() if "fold" in index.column_names else None
    if pa.types.is_fixed_size_list(index["label"].type):
        labels = index["label"].chunk(0).values.to_numpy().view(bool).reshape(len(index), -1)
    else:
        labels = index["label"].to_numpy()
    return Dataset(ImageStore(entry, side), classes, labels, splits, folds, names=index["name"])


def data_path(data: ClassificationData, cache: Path) -> Path:
    """Return the path of the data, which is the built-in sample if the spec gives none."""
    return Path(data.path) if data.path else sample_file(cache)


def read_listing(path: Path, data: ClassificationData, unlabelled: bool = False) -> ImageListing:
    """List the images at `path`. With `unlabelled`, those without a label get an empty one."""
    return list_samples(CLASSES, path, data, unlabelled)


def lists_tags(listing: ImageListing) -> bool:
    """Whether the listed images have tags, and not one class each."""
    return pa.types.is_list(listing.table["label"].type)


def read_dataset(data: ClassificationData, side: int, cache: Path) -> Dataset:
    """Return the data with only its own splits, and the classes that have a readable image."""
    path = data_path(data, cache)
    return _stored(path, read_listing(path, data), side, cache)


def open_dataset(
    data: ClassificationData, side: int, seed: int, cache: Path, listing: ImageListing | None = None
) -> Dataset:
    """Return the data ready to train on, stored at `side` pixels and split by `seed`.

    `listing` is that of the data, if it has just been read.
    """
    path = data_path(data, cache)
    listing = listing or read_listing(path, data)
    if not lists_tags(listing):
        _require_classes(path, listing.table["label"].chunk(0).dictionary.to_pylist())
    whole = _stored(path, listing, side, cache)
    table, store = listing.table, whole.store
    classes, labels, strata = whole.classes, whole.labels, strata_of(whole.labels)
    readable = store.table["error"].is_null().to_numpy()
    if whole.has_tags:
        _require_different_tags(path, labels[readable])
    else:
        _require_classes(path, classes)

    parted = partition(table, readable, strata, store.digests(), data, seed)
    trained, scored = (whole.counts(parted.splits[name]) for name in ("train", "val"))
    notes = listing.notes + parted.notes + alike_classes(classes)
    if whole.has_tags:  # Among many tags, some are too rare to be in every split.
        _require_shared_tag(trained, scored)
        notes += absent_classes(classes, "train", trained)
    else:
        _require_trained(trained, classes)
    notes += absent_classes(classes, "val", scored)
    names, digests = table["name"].filter(readable), store.digests()[readable]
    notes += conflicting_labels(names, digests, labels[readable])
    folds = None
    if isinstance(data, SearchData):
        is_noisy = len(parted.splits["val"]) < _LEAST_VAL_WITHOUT_FOLDS and not len(
            whole.splits["val"]
        )
        folds = folds_for(data.wanted_folds(is_noisy), parted, strata, seed)
    return replace(whole, splits=parted.splits, folds=folds, notes=notes, leaks=parted.leaks)


def _stored(path: Path, listing: ImageListing, side: int, cache: Path) -> Dataset:
    table, label = listing.table, listing.table["label"].combine_chunks()
    if lists_tags(listing):
        _require_few_tags(path, label)
    store = ImageStore.of(listing, side, cache)
    readable, unreadable = usable_rows(path, table, store.table["error"].to_pylist())
    classes, labels = (_tag_flags if lists_tags(listing) else _class_codes)(label, readable)
    return Dataset(
        store,
        classes,
        labels,
        given_splits(table, readable),
        names=table["name"],
        unreadable=unreadable,
        notes=listing.notes,
        inventory=take_inventory(listing),
    )


def _class_codes(label: pa.DictionaryArray, readable: Mask) -> tuple[list[str], np.ndarray]:
    codes = label.indices.to_numpy()
    present = np.flatnonzero(np.bincount(codes[readable]))
    classes = label.dictionary.take(present).to_pylist()
    return classes, np.searchsorted(present, codes).clip(max=len(classes) - 1)


def _tag_flags(label: pa.ListArray, readable: Mask) -> tuple[list[str], np.ndarray]:
    rows = pc.list_parent_indices(label).to_numpy()
    rows, names = rows[readable[rows]], label.flatten().filter(readable[rows])
    tags = sorted(names.unique().to_pylist(), key=natural_order)
    flags = np.zeros((len(label), len(tags)), bool)
    flags[rows, pc.index_in(names, pa.array(tags, pa.string())).to_numpy()] = True
    return tags, flags


def _require_few_tags(path: Path, label: pa.ListArray) -> None:
    if len(label) * (count := len(label.flatten().unique())) > _MOST_FLAGS:
        raise UserError(
            f"{path} has {count:,} tags on {len(label):,} images, and their product is past the "
            f"limit of {_MOST_FLAGS:,}; leave out the rarest tags"
        )


def _require_different_tags(path: Path, flags: np.ndarray) -> None:
    if (flags == flags[0]).all():
        raise UserError(f"all images in {path} have the same tags, so there is nothing to learn")


def _require_shared_tag(trained: np.ndarray, scored: np.ndarray) -> None:
    if not np.logical_and(trained, scored).any():
        raise UserError(
            "no tag is in both the train and the val split, so no score could tell models apart; "
            "are the tags spelled alike in every split?"
        )


def _require_classes(path: Path, classes: list[str]) -> None:
    if len(classes) > 1:
        return
    message = f"{path} has only one class, '{classes[0]}', and a classifier needs at least two"
    inner = path / classes[0]
    if path.is_dir() and inner in subfolders(path) and subfolders(inner):
        message += f". If the class folders are inside it, give {inner} as the data"
    raise UserError(message)


def _require_trained(counts: np.ndarray, classes: list[str]) -> None:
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


def conflicting_labels(names: pa.ChunkedArray, digests: Codes, labels: np.ndarray) -> list[str]:
    """Return a note on equal images that have different labels, if there are any."""
    if labels.ndim == 2:  # Each set of tags gets a number.
        labels = np.unique(np.packbits(labels, axis=1), axis=0, return_inverse=True)[1]
    order = np.lexsort([labels, digests])
    clashes = (np.diff(digests[order]) == 0) & (np.diff(labels[order]) != 0)
    pairs = zip(names.take(order[:-1][clashes]), names.take(order[1:][clashes]), strict=True)
    listed = some([f"{one} and {other}" for one, other in pairs], shown=3)
    return [f"Equal images have different labels: {listed}"] if listed else []
