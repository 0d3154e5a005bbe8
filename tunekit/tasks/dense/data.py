"""The columns that every listing of labelled images has, and the checks on its store."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.files import some
from tunekit.data.splits import Mask, Rows, Splits
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.tasks.base.description import absent_classes

_SHAPE_TOLERANCE, _DARK = 0.02, 32


def same_aspect(shapes: np.ndarray, others: np.ndarray) -> Mask:
    """Whether each height and width is the other's, scaled, to within rounding."""
    scale = shapes.max(axis=1, keepdims=True) / others.max(axis=1, keepdims=True).clip(1)
    slack = np.maximum(shapes * _SHAPE_TOLERANCE, np.maximum(1, scale))
    return (abs(others * scale - shapes) <= slack).all(axis=1)


def usable_rows(
    path: Path, table: pa.Table, reasons: Sequence[str | None]
) -> tuple[Mask, list[str]]:
    """The rows without a reason to skip them, and the others' names with theirs."""
    names = table["name"].to_pylist()
    skipped = [f"{name} ({why})" for name, why in zip(names, reasons, strict=True) if why]
    if len(skipped) == len(names):
        raise UserError(f"no image in {path} could be used: {some(skipped)}")
    return np.array([not why for why in reasons]), skipped


def scorable(
    splits: Splits, counts: Callable[[Rows], np.ndarray], classes: Sequence[str], lack: str
) -> tuple[Splits, list[str]]:
    """Without a test split that has nothing to score, and with notes on what the others miss.

    `counts` gives a number for each of `classes`, and `lack` says that all are 0.
    """
    notes = []
    for name in ("train", "val"):
        if not (found := counts(splits[name])).any():
            raise UserError(f"the {name} split {lack}")
        notes += absent_classes(classes, name, found)
    if len(test := splits["test"]) and not counts(test).any():
        return splits | {"test": test[:0]}, [*notes, f"The test split {lack}, and is passed over"]
    return splits, notes


def darkness(store: ImageStore, rows: Rows) -> list[str]:
    """A note if a sample of the images is nearly black, as 12-bit scans in 16-bit files become."""
    brightest = max(image.max() for image in next(store.read([rows[:: 1 + len(rows) // 16]])))
    cause = "16-bit files are scaled by their full range, so stretch those that use less of it"
    return [f"The images reach only {brightest} of 255; {cause}"] if brightest < _DARK else []


def size_text(shape: Sequence[int]) -> str:
    """An image's width comes first, as people say it."""
    return "x".join(map(str, shape[::-1] if len(shape) == 2 else shape))
