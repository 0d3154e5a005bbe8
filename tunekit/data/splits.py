"""Divide a data set into train, val and test.

The splits that the data brings are kept. Those that it lacks are drawn from a seed, stratified, and
with duplicates, groups and Roboflow's augmented copies kept on one side.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tunekit.data.files import split_within
from tunekit.errors import UserError
from tunekit.spec.sections import SplitSettings

Rows = NDArray[np.int64]
"""The numbers of some rows of a data set's table."""
Codes = NDArray[np.int64]
"""A number for each row, such as that of its class."""
Mask = NDArray[np.bool_]

_SWEEPS = 3

SPLITS = ("train", "val", "test")

Splits = dict[str, Rows]
"""The sorted rows of each split. Only `test` can be empty."""

_SMALLEST_STRATUM = 5

_COPY = r"^(?P<folder>.*/|)(?P<stem>[^/]+?)\.rf\.[0-9A-Za-z]+[^/]*$"
"""Roboflow calls each version of `a.jpg` `a_jpg.rf.HASH.jpg`, and adds to that at each upload."""
_MOST_COPIES = 50
"""Roboflow makes no more of one photo, so a stem that more files share is a generic name."""

_GROUP_FORMS = r"Without a table it is 'folder', or a regular expression such as 'patient(\d+)'"


def link(*keys: NDArray[np.int64]) -> Codes:
    """Return a unit for each row. Rows share one if any key connects them, even through others."""
    units = np.arange(len(keys[0]))
    codes = [np.unique(key, return_inverse=True)[1] for key in keys]
    while True:
        before = units
        for code in codes:
            lowest = np.full(len(units), len(units))
            np.minimum.at(lowest, code, units)
            units = lowest[code]
        units = units[units]
        if np.array_equal(units, before):
            return units


def hold_out(labels: Codes, units: Codes, fraction: float, rng: np.random.Generator) -> Mask:
    """Choose about `fraction` of each class, in whole units. No class is taken entirely."""
    totals = np.bincount(labels)
    alone = np.bincount(units)[units] == 1
    held = np.zeros(len(labels), bool)
    held[~alone] = _hold_out_units(labels[~alone], units[~alone], totals, fraction, rng)

    # Rows that stand alone bring each class to its share.
    shares = np.minimum(np.maximum(np.round(totals * fraction), 1), totals - 1)
    missing = shares - np.bincount(labels[held], minlength=len(totals))
    rows = rng.permutation(np.flatnonzero(alone))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    place_in_class = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    held[rows[place_in_class < missing[labels[rows]]]] = True
    return held


def _hold_out_units(
    labels: Codes, units: Codes, totals: Codes, fraction: float, rng: np.random.Generator
) -> Mask:
    """Take or return each unit, in random order, where that brings classes nearer their shares."""
    held = np.zeros(len(labels), bool)
    present = np.bincount(labels, minlength=len(totals))
    wanted, taken = present * fraction, np.zeros_like(totals)
    order = np.argsort(units, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
    shuffled = [members[index] for index in rng.permutation(len(members))]

    def offer(rows: Codes, needed: bool) -> None:
        classes, counts = np.unique(labels[rows], return_counts=True)
        counts *= -1 if held[rows].any() else 1
        gap = wanted[classes] - taken[classes]
        nearer = ((gap**2 - (gap - counts) ** 2) / totals[classes]).sum() > 0
        if (nearer or needed) and (taken[classes] + counts < totals[classes]).all():
            held[rows] = ~held[rows]
            taken[classes] += counts

    for rows in shuffled * _SWEEPS:
        offer(rows, needed=False)
    # A class whose units are all much larger than its share still has to be represented.
    for rows in sorted(shuffled, key=len):
        if ((taken == 0) & (present == totals))[labels[rows]].any():
            offer(rows, needed=True)
    return held


@dataclass(frozen=True)
class Partition:
    """The splits of a data set, with what the user should know about them."""

    splits: Splits
    notes: list[str]
    leaks: dict[str, int]
    """How many samples of `val` and of `test` have a duplicate or their group in `train`."""
    units: Codes
    """A number for each row, which duplicates, copies and the rows of one group share."""


def partition(
    table: pa.Table,
    usable: Mask,
    strata: Codes,
    digests: Codes,
    data: SplitSettings,
    seed: int,
    things: str = "images",
) -> Partition:
    """Return the splits of the `usable` rows, drawing those that the data lacks from `train`.

    `table` has the columns `name`, `split` and `group`, and a row without a split is in `train`.
    Rows with equal `digests` are duplicates. `things` is what messages call the samples.
    """
    given = given_splits(table, usable)
    if not len(given["train"]):
        raise UserError(f"the data has val or test {things}, but none to train on")
    if data.max_val_size and not len(given["val"]):
        share = min(data.val_fraction, data.max_val_size / len(given["train"]))
        data = data.model_copy(update={"val_fraction": share})
    photos = _photo_codes(table["name"])
    units = link(digests, _group_codes(table["group"]), photos)
    splits = _filled(given, strata, units, data, np.random.default_rng(seed), things)
    notes = [
        f"The data has its own {name} split, so data.{name}_fraction is not used"
        for name in SPLITS[1:]
        if len(given[name]) and f"{name}_fraction" in data.model_fields_set
    ]
    if len(splits["train"]) < len(given["train"]):
        notes += _note_on_copies(photos[given["train"]], things)
    trained = units[splits["train"]]
    leaks = {name: int(np.isin(units[splits[name]], trained).sum()) for name in SPLITS[1:]}
    return Partition(splits, notes, leaks, units)


def given_splits(table: pa.Table, usable: Mask) -> Splits:
    """Return the splits that the data brings, of which any can be empty."""
    named = pc.index_in(table["split"], pa.array(SPLITS)).fill_null(0).to_numpy()
    return splits_from(np.where(usable, named, -1))


def rarest_classes(rows: Rows, classes: Codes, count: int) -> Codes:
    """Return strata for `count` images that each hold several classes.

    Image `rows[i]` holds `classes[i]`, and belongs to the stratum of its rarest class. Strata that
    are too small to divide are pooled.
    """
    rows, classes = np.unique(np.stack([rows, classes]), axis=1)
    rarity = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
    strata = np.zeros(count, np.int64)
    np.maximum.at(strata, rows, rarity[classes] + 1)
    return np.where(np.bincount(strata)[strata] < _SMALLEST_STRATUM, 0, strata)


def split_codes(splits: Mapping[str, Rows], count: int) -> NDArray[np.int8]:
    """Return for each of `count` rows its split's position in `SPLITS`, or -1 for none."""
    codes = np.full(count, -1, np.int8)
    for code, name in enumerate(SPLITS):
        codes[splits[name]] = code
    return codes


def splits_from(codes: NDArray[np.integer]) -> Splits:
    """Return the splits that `split_codes` turned into `codes`."""
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(SPLITS)}


def used_rows(splits: Mapping[str, Rows]) -> Rows:
    """Return the rows of all splits, one split after another."""
    return np.concatenate(list(splits.values()))


def _group_codes(groups: pa.ChunkedArray) -> Codes:
    """Return a number for each row's group. A row without a group is a group of its own."""
    codes = groups.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _photo_codes(names: pa.ChunkedArray) -> Codes:
    """Return a number for each row, which Roboflow's copies of one photo share."""
    codes = -1 - np.arange(len(names))
    rows = np.flatnonzero(pc.match_substring(names, ".rf.").to_numpy())
    parts = pc.extract_regex(names.take(rows), _COPY).to_pylist()
    places, photos = cache(_without_splits), dict[tuple[str, str], int]()
    for row, part in zip(rows, parts, strict=True):
        if part:
            codes[row] = photos.setdefault((places(part["folder"]), part["stem"]), len(photos))
    _, photo, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return np.where(counts[photo] > _MOST_COPIES, -1 - np.arange(len(names)), codes)


def _without_splits(folder: str) -> str:
    """Return what `train/cats` and `valid/cats` share, and `train/dogs` does not."""
    return "/".join(part for part in folder.split("/") if not split_within(part))


def _note_on_copies(photos: Codes, things: str) -> list[str]:
    counts = np.unique(photos, return_counts=True)[1]
    if not len(counts := counts[counts > 1]):
        return []
    return [
        f"{counts.sum():,} {things} are Roboflow's copies of {len(counts):,}, "
        "and the copies of each stay on one side of a split"
    ]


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


def group_finder(group: str) -> Callable[[str], str]:
    """Return a function that finds the group, such as a patient, in a sample's path.

    `group` is the setting `data.group`, as a regular expression.
    """
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise UserError(f"data.group: '{group}' is not a regular expression: {error}") from None
    if group == re.escape(group):
        raise UserError(f"data.group: '{group}' would put every image in one group. {_GROUP_FORMS}")

    def find(name: str) -> str:
        if match := pattern.search(name):
            return match[1 if pattern.groups else 0]
        raise UserError(
            f"data.group: '{group}' does not match {name}. "
            f"{_GROUP_FORMS} that finds the group in each path"
        )

    return find
