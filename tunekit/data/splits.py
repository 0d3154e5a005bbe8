"""Stratified, seeded splits that keep related rows on one side."""

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int64]
Mask = NDArray[np.bool_]

_SWEEPS = 3


def link(*keys: NDArray[np.int64]) -> Codes:
    """A unit for each row, shared by rows that agree on any key, directly or through other rows."""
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
