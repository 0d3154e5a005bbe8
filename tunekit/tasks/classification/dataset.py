"""A classification data set, ready to train on: stored images, their classes and the splits."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunekit.data.blobs import Rows
from tunekit.data.cache import cached_table, digest, map_table
from tunekit.data.files import some, subfolders
from tunekit.data.splits import Codes, hold_out, link
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.tasks.classification import doubts
from tunekit.tasks.classification.formats import read_listing
from tunekit.tasks.classification.sample import sample_file
from tunekit.tasks.classification.settings import ClassificationData, Handle

_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Dataset:
    store: ImageStore
    classes: list[str]
    labels: Codes
    """For each row of the store, a position in `classes`."""
    splits: dict[str, Rows]
    """The sorted rows of `train`, `val` and `test`. Only `test` can be empty."""
    unreadable: list[str] = field(default_factory=list)
    """Each image that was skipped, with the reason."""
    notes: list[str] = field(default_factory=list)
    leaks: dict[str, int] = field(default_factory=dict)
    """For `val` and `test`, the images that have a duplicate or their group in `train`."""

    def fingerprint(self) -> str:
        """Changes with the pixels, labels or splits, and not with names, places or times."""
        columns = self.store.digests(), self.labels
        arrays = (column[rows] for rows in self.splits.values() for column in columns)
        return digest([self.classes, *(array.data for array in arrays)])

    def publish(self) -> Handle:
        """Put the labels and splits beside the store, so that trials need not list any files."""
        handle = Handle(store=self.store.entry.name, fingerprint=self.fingerprint())
        split = np.full(len(self.labels), -1, np.int8)
        for code, name in enumerate(_SPLITS):
            split[self.splits[name]] = code
        columns = {"label": self.labels, "split": split}
        about = {"classes": json.dumps(self.classes)}
        index = self.store.entry / f"{handle.fingerprint}.arrow"
        cached_table(index, lambda: iter([pa.record_batch(columns, metadata=about)]))
        return handle


def reopen_dataset(handle: Handle, side: int, cache: Path) -> Dataset | None:
    """What `publish` left, unless the cache has lost it."""
    try:
        store = ImageStore(cache / "images" / handle.store, side)
        index = map_table(store.entry / f"{handle.fingerprint}.arrow")
    except (OSError, pa.ArrowInvalid):
        return None
    split, classes = index["split"].to_numpy(), json.loads(index.schema.metadata[b"classes"])
    splits = {name: np.flatnonzero(split == code) for code, name in enumerate(_SPLITS)}
    return Dataset(store, classes, index["label"].to_numpy(), splits)


def data_path(data: ClassificationData, cache: Path) -> Path:
    return Path(data.path) if data.path else sample_file(cache)


def open_dataset(data: ClassificationData, side: int, seed: int, cache: Path) -> Dataset:
    path = data_path(data, cache)
    listing = read_listing(path, data)
    table, label = listing.table, listing.table["label"].chunk(0)
    _require_classes(path, label.dictionary.to_pylist())
    store = ImageStore.of(listing, side, cache)
    readable = store.table["error"].is_null().to_numpy()
    failed = zip(table["name"].filter(~readable), store.table["error"].drop_null(), strict=True)
    unreadable = [f"{name} ({reason})" for name, reason in failed]
    if not readable.any():
        raise UserError(f"no image in {path} could be read: {some(unreadable)}")

    codes = label.indices.to_numpy()
    present = np.flatnonzero(np.bincount(codes[readable]))
    classes = label.dictionary.take(present).to_pylist()
    _require_classes(path, classes)
    labels = np.searchsorted(present, codes).clip(max=len(classes) - 1)

    given = pc.index_in(table["split"], pa.array(_SPLITS)).fill_null(0).to_numpy()
    splits = {name: np.flatnonzero(readable & (given == code)) for code, name in enumerate(_SPLITS)}
    notes = listing.notes + doubts.unused_fractions(splits, data) + doubts.alike_classes(classes)
    units = link(store.digests(), _group_codes(table["group"]))
    splits = _fill_splits(splits, labels, units, data, np.random.default_rng(seed))
    _check_splits(splits, labels, classes)
    notes += doubts.unscored_classes(labels[splits["val"]], classes)
    names, digests = table["name"].filter(readable), store.digests()[readable]
    notes += doubts.conflicting_labels(names, digests, labels[readable])
    trained = units[splits["train"]]
    leaks = {name: int(np.isin(units[splits[name]], trained).sum()) for name in ("val", "test")}
    return Dataset(store, classes, labels, splits, unreadable, notes, leaks)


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
