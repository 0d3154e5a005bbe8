"""Train, val and test: the splits that the data brings, and those that it lacks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tunekit.data.blobs import Rows
from tunekit.data.splits import Codes, Mask, hold_out, link
from tunekit.errors import UserError
from tunekit.spec.sections import SplitSettings

SPLITS = ("train", "val", "test")

Splits = dict[str, Rows]
"""The sorted rows of each split. Only `test` can be empty."""

_SMALLEST_STRATUM = 5


@dataclass(frozen=True)
class Partition:
    splits: Splits
    notes: list[str]
    leaks: dict[str, int]
    """For `val` and `test`, the images that have a duplicate or their group in `train`."""


def partition(
    table: pa.Table,
    usable: Mask,
    strata: Codes,
    digests: Codes,
    data: SplitSettings,
    seed: int,
    things: str = "images",
) -> Partition:
    """`table` has the columns `split` and `group`. A row without a split is in `train`."""
    given = given_splits(table, usable)
    if not len(given["train"]):
        raise UserError(f"the data has val or test {things}, but none to train on")
    units = link(digests, _group_codes(table["group"]))
    splits = _filled(given, strata, units, data, np.random.default_rng(seed), things)
    notes = [
        f"The data has its own {name} split, so data.{name}_fraction is not used"
        for name in SPLITS[1:]
        if len(given[name]) and f"{name}_fraction" in data.model_fields_set
    ]
    trained = units[splits["train"]]
    leaks = {name: int(np.isin(units[splits[name]], trained).sum()) for name in SPLITS[1:]}
    return Partition(splits, notes, leaks)


def given_splits(table: pa.Table, usable: Mask) -> Splits:
    """Those that the data brings, of which any can be empty."""
    named = pc.index_in(table["split"], pa.array(SPLITS)).fill_null(0).to_numpy()
    return splits_from(np.where(usable, named, -1))


def rarest_classes(rows: Rows, classes: Codes, count: int) -> Codes:
    """Strata for `count` images that each hold several classes: `rows[i]` holds `classes[i]`.

    An image belongs to its rarest class. Strata that are too small to divide are pooled.
    """
    rows, classes = np.unique(np.stack([rows, classes]), axis=1)
    rarity = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
    strata = np.zeros(count, np.int64)
    np.maximum.at(strata, rows, rarity[classes] + 1)
    return np.where(np.bincount(strata)[strata] < _SMALLEST_STRATUM, 0, strata)


def split_codes(splits: Mapping[str, Rows], count: int) -> NDArray[np.int8]:
    """For each of `count` rows, its split's place in `SPLITS`, or -1."""
    codes = np.full(count, -1, np.int8)
    for code, name in enumerate(SPLITS):
        codes[splits[name]] = code
    return codes


def splits_from(codes: NDArray[np.integer]) -> Splits:
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(SPLITS)}


def used_rows(splits: Mapping[str, Rows]) -> Rows:
    return np.concatenate(list(splits.values()))


def _group_codes(groups: pa.ChunkedArray) -> Codes:
    """A row without a group is a group of its own."""
    codes = groups.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _filled(
    given: Splits,
    strata: Codes,
    units: Codes,
    data: SplitSettings,
    rng: np.random.Generator,
    things: str,
) -> Splits:
    """Take what the data lacks out of `train`. Both fractions are of `train` as it was given."""
    splits = dict(given)
    for name, fraction in [("test", data.test_fraction), ("val", data.val_fraction)]:
        rows = splits["train"]
        if len(given[name]) or not fraction:
            continue
        share = fraction * len(given["train"]) / len(rows)
        held = hold_out(strata[rows], units[rows], share, rng)
        if not held.any():
            raise UserError(
                f"no {name} split can be made: each class needs at least two different {things}, "
                "in different groups"
            )
        splits[name], splits["train"] = rows[held], rows[~held]
    return splits
