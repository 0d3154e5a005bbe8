"""Cross-validation: which rows make each fold, and the splits that hold one out."""

import numpy as np

from tunekit.data.splits import Codes, Partition, Rows, Splits, hold_out
from tunekit.errors import UserError

USUAL_FOLDS = 5


def strata_of(labels: np.ndarray) -> Codes:
    """Return each sample's class or, if `labels` is (samples, tags), its rarest tag.

    Those without a tag make a stratum too. Tiny ones are not pooled, so that `train` gets each tag.
    """
    if labels.ndim == 1:
        return labels
    rare_first = np.argsort(labels.sum(axis=0), kind="stable")
    flags = np.column_stack([labels[:, rare_first], np.ones(len(labels), bool)])
    return flags.argmax(axis=1)


def folds_for(
    wanted: int | str | None, parted: Partition, strata: Codes, seed: int, things: str = "images"
) -> Codes | None:
    """Return the fold of each row of `train` and `val`, and -1 for the others.

    `wanted` is the value of `data.folds`. With `auto`, fewer folds than usual will do.
    """
    if wanted is None:
        return None
    count = USUAL_FOLDS if isinstance(wanted, str) else wanted
    rows = np.union1d(parted.splits["train"], parted.splits["val"])
    folds = assign_folds(rows, strata, parted.units, count, seed)
    if (made := fold_count(folds)) < (count if count == wanted else 2):
        raise UserError(
            f"data.folds is {count}, but the {things} and their groups make only {made}; lower it"
        )
    return folds


def assign_folds(rows: Rows, strata: Codes, units: Codes, count: int, seed: int) -> Codes:
    """Return each row's fold, or -1 if it is not among `rows`.

    Folds are stratified and hold whole units. There are fewer than `count` if units run short.
    """
    folds, rng, made = np.full(len(strata), -1), np.random.default_rng(seed), 0
    for left in range(count, 1, -1):
        if (held := hold_out(strata[rows], units[rows], 1 / left, rng)).any():
            folds[rows[held]], rows, made = made, rows[~held], made + 1
    folds[rows] = made
    return folds


def fold_count(folds: Codes | None) -> int:
    """Return the number of folds, which is 0 without cross-validation."""
    return 0 if folds is None else int(folds.max()) + 1


def splits_at_fold(splits: Splits, folds: Codes | None, fold: int) -> Splits:
    """Return `splits` with `fold` as `val`. The fold past the last trains on all, `val` too."""
    if folds is None:
        return splits | {"train": np.union1d(splits["train"], splits["val"])}
    train = np.flatnonzero((folds >= 0) & (folds != fold))
    return splits | {"train": train, "val": np.flatnonzero(folds == fold % fold_count(folds))}
