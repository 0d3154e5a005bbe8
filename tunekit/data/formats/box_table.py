"""The table that every format of boxes becomes."""

import json
import unicodedata
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tunekit.data.decoding import MAX_PIXELS
from tunekit.data.files import natural_order, printable
from tunekit.data.formats.listing import ImageListing, base_table
from tunekit.data.formats.split_lists import ImagesBySplit
from tunekit.data.formats.tree import FileTree
from tunekit.errors import UserError

PLAIN, DIFFICULT, CROWD = range(3)
"""The kinds of box. A detection on either of the last two counts neither for nor against."""

CORNERS = ("left", "top", "right", "bottom")
FRACTIONS = (1, 1)
"""The frame of boxes that are given as fractions of their image."""

Box = tuple[float, float, float, float, str, int]
"""A box is its four `CORNERS`, its class and its kind."""


class Labels(NamedTuple):
    """The boxes of one image."""

    boxes: list[Box]
    frame: tuple[int, int] = (0, 0)
    """The height and width that the boxes were drawn in, or 0 where the file does not say."""


@dataclass
class Annotations:
    """What a reader of boxes gathers, for `to_listing` to turn into a table."""

    images: ImagesBySplit[Labels] = field(default_factory=ImagesBySplit)
    ids: dict[str, int] = field(default_factory=dict)
    """The number that the files have for each class, if they number them."""
    files: list[str] = field(default_factory=list)
    """The paths of the annotation files and the lists that were used."""
    notes: list[str] = field(default_factory=list)


def class_name(written: object) -> str:
    """Return a class's name as valid text, with its spaces and accents in one form."""
    return unicodedata.normalize("NFC", " ".join(printable(written).split()))


def frame_of(height: Any, width: Any) -> tuple[int, int]:
    """Return a written height and width, with 0 for a missing one. Raises `ValueError`."""
    sides = float(height or 0), float(width or 0)
    if not all(abs(side) <= MAX_PIXELS for side in sides):
        raise ValueError(f"no image has the size {sides[1]:g}x{sides[0]:g}")
    return int(sides[0]), int(sides[1])


def to_listing(tree: FileTree, found: Annotations, group: str | None) -> ImageListing:
    """Return the listing of the images that were `found`. `group` is the setting `data.group`.

    The table's metadata has `classes`, which are those with a box, ordered by name, and their
    `ids`.
    """
    if not found.images:
        raise UserError(f"the labels in {tree.root} name no image that is there")
    names, splits, labels = zip(*found.images, strict=True)
    boxes = [box for image in labels for box in image.boxes]
    if not boxes:
        raise UserError(f"the labels in {tree.root} hold no box")
    classes = sorted({box[4] for box in boxes}, key=natural_order)
    codes = {name: code for code, name in enumerate(classes)}
    columns = {c: np.array([box[n] for box in boxes], np.float64) for n, c in enumerate(CORNERS)}
    columns["label"] = np.array([codes[box[4]] for box in boxes], np.int64)
    columns["kind"] = np.array([box[5] for box in boxes], np.int8)
    offsets = [0, *accumulate(len(image.boxes) for image in labels)]

    table = base_table(names, splits, group)
    for axis, name in enumerate(["height", "width"]):
        table = table.append_column(name, pa.array([i.frame[axis] for i in labels], pa.int64()))
    table = table.append_column("boxes", box_lists(np.array(offsets), columns))
    about = {"classes": json.dumps(classes), "ids": json.dumps(list(map(found.ids.get, classes)))}
    files = list(map(tree.path, names))
    notes = found.notes + found.images.notes()
    return ImageListing(
        table=table.replace_schema_metadata(about),
        files=files,
        label_files=found.files,
        images=lambda: files,
        notes=notes,
        whole=True,
    )


def box_lists(offsets: np.ndarray, columns: dict[str, np.ndarray]) -> pa.Array:
    """Return a list of boxes for each image, from the columns of all boxes."""
    boxes = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    return pa.LargeListArray.from_arrays(offsets, boxes)
