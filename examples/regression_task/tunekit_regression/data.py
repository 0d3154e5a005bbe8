"""A data set of images with a number each."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.cache import digest
from tunekit.data.formats.listing import ImageListing, base_table
from tunekit.data.splits import given_splits, partition, split_codes, splits_from
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.tasks.base.description import Findings, usable_rows
from tunekit.tasks.sharing import publish

from .sample import sample_file


@dataclass(frozen=True)
class Dataset(Findings):
    store: ImageStore
    values: np.ndarray
    splits: dict

    def publish(self):
        """Put the values and splits beside the store, where `reopen_dataset` finds them."""
        columns = {"value": self.values, "split": split_codes(self.splits, len(self.values))}
        fingerprint = digest(array.tobytes() for array in [self.store.digests(), *columns.values()])
        return publish(self.store.entry, fingerprint, pa.record_batch(columns))


def reopen_dataset(entry, index, side):
    """Return the data set in a trial, from the store's folder and the columns of `publish`."""
    splits = splits_from(index["split"].to_numpy())
    return Dataset(ImageStore(entry, side), index["value"].to_numpy(), splits)


def read_dataset(data, side, cache, seed=None):
    """Read the CSV, and store its images at `side` pixels. Without a seed, all are in `train`."""
    file = Path(data.path) if data.path else sample_file(cache)
    try:
        rows = list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))
        files = [str(file.parent / row["path"]) for row in rows]
        values = np.array([float(row["value"]) for row in rows], np.float32)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{file} should be a CSV of `path` and `value`: {error}") from None
    if not rows or not np.isfinite(values).all():
        raise UserError(f"{file} needs a row for each image, whose `value` is a finite number")
    table = base_table([row["path"] for row in rows], [None] * len(rows), data.group)
    store = ImageStore.of(ImageListing(table=table, files=files, images=lambda: files), side, cache)
    usable, skipped = usable_rows(file, table, store.table["error"].to_pylist())
    splits = given_splits(table, usable)
    if seed is not None:
        strata = np.zeros(len(rows), int)
        splits = partition(table, usable, strata, store.digests(), data, seed).splits
    return Dataset(store, values, splits, unreadable=skipped)


def open_dataset(data, side, seed, cache):
    """Return the data set that a search trains on, split by `seed`."""
    return read_dataset(data, side, cache, seed)
