"""The table that every format of boxes becomes."""

import json
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import pyarrow as pa

from tunekit.data.decoding import TooManyPixels
from tunekit.data.files import natural_order
from tunekit.data.formats.listing import ImageListing, base_table
from tunekit.data.formats.reader import ReadRequest
from tunekit.data.formats.shapes.alignment import label_frame
from tunekit.data.formats.shapes.geometry import CROWD, Corners, Labels, TurnedBox
from tunekit.data.formats.split_lists import ImagesBySplit
from tunekit.data.store import why_unreadable
from tunekit.errors import UserError

CORNERS = ("left", "top", "right", "bottom")

_USUAL_CROWDS = 0.05


def box_listing(
    request: ReadRequest,
    images: ImagesBySplit[Labels],
    files: list[str],
    notes: list[str],
    ids: Mapping[str, int],
) -> ImageListing:
    """Return the listing of `images`, whose shapes came from `files` and become boxes.

    The table's metadata has `classes`, which are those with a box, ordered by name, and their
    `ids`.
    """
    tree, options = request.tree, request.options
    names, splits, labels = zip(*images, strict=True)
    if not (objects := [each for image in labels for each in image.objects]):
        raise UserError(f"the labels in {tree.root} hold no box")
    shapes, found, kinds = zip(*objects, strict=True)
    classes = sorted(set(found), key=natural_order)
    codes = {name: code for code, name in enumerate(classes)}
    corners = np.array([box for pair in zip(names, labels, strict=True) for box in _boxes(*pair)])
    columns = dict(zip(CORNERS, corners.astype(np.float64).T.copy(), strict=True))
    columns["label"] = np.array([codes[name] for name in found], np.int64)
    columns["kind"] = np.array(kinds, np.int8)
    offsets = [0, *accumulate(len(image.objects) for image in labels)]

    table = base_table(names, splits, options.group)
    for axis, name in enumerate(["height", "width"]):
        table = table.append_column(name, pa.array([i.frame[axis] for i in labels], pa.int64()))
    table = table.append_column("boxes", box_lists(np.array(offsets), columns))
    about = {"classes": json.dumps(classes), "ids": json.dumps(list(map(ids.get, classes)))}
    paths = list(map(tree.path, names))
    frame, frame_notes = label_frame(paths, labels, options.label_frame)
    notes = notes + frame_notes
    if turned := Counter(map(type, shapes))[TurnedBox]:
        notes.append(f"Boxes at an angle ({turned:,}) become the upright boxes around them")
    if (crowds := kinds.count(CROWD)) > _USUAL_CROWDS * len(kinds):
        notes.append(f"Boxes that have iscrowd=1 ({crowds:,}) are neither trained on nor scored")
    return ImageListing(
        table=table.replace_schema_metadata(about),
        files=paths,
        label_files=files,
        images=lambda: paths,
        notes=notes,
        whole=True,
        label_frame=frame,
    )


def _boxes(image: str, labels: Labels) -> list[Corners]:
    try:
        return [shape.bounds() for shape, *_ in labels.objects]
    except (OSError, TooManyPixels, ValueError) as error:
        cause = why_unreadable(image, error)
        raise UserError(f"an object in {image} has a mask that is not sound: {cause}") from None


def box_lists(offsets: np.ndarray, columns: dict[str, np.ndarray]) -> pa.Array:
    """Return a list of boxes for each image, from the columns of all boxes."""
    boxes = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    return pa.LargeListArray.from_arrays(offsets, boxes)
