"""The true boxes of all images, as flat arrays."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tunekit.data.formats.shapes.box_table import CORNERS, box_lists
from tunekit.data.formats.shapes.geometry import CROWD, PLAIN
from tunekit.data.splits import Codes, Mask, Rows

if TYPE_CHECKING:  # It loads torch, for which a mistake in the data need not wait.
    from tunekit.data.views import Layout

_DECIMALS = 2
"""Corners are rounded, so that formats which give fractions agree with those that give pixels."""
_SLACK = 1
"""A box that passes its image's edge by up to this many pixels is clipped without being counted."""
_LEAST_VISIBLE = 0.3
"""A box of which a crop leaves a smaller share than it could is not trained on."""


class Truth(NamedTuple):
    """The true boxes of one image. `corners` is (boxes, 4), in the image's own pixels."""

    corners: NDArray[np.float32]
    labels: Codes
    kinds: NDArray[np.int8]


@dataclass(frozen=True)
class Boxes:
    """The boxes of many images, with one entry for each box in every array."""

    rows: Rows
    """The row of each box's image, in ascending order."""
    corners: NDArray[np.float32]
    """The left, top, right and bottom of each box, in pixels."""
    labels: Codes
    kinds: NDArray[np.int8]

    @classmethod
    def from_arrow(cls, column: pa.ChunkedArray) -> "Boxes":
        """Return the boxes in `column`, which has a list of them for each image."""
        lists = column.combine_chunks()
        flat = {
            field.name: lists.values.field(field.name).to_numpy() for field in lists.values.type
        }
        rows = np.repeat(np.arange(len(lists)), np.diff(lists.offsets.to_numpy()))
        corners = np.stack([flat[name] for name in CORNERS], axis=1)
        return cls(rows, corners, flat["label"], flat["kind"])

    def to_arrow(self, images: int) -> pa.Array:
        """Return a column with a list of boxes for each of that many `images`."""
        columns = dict(zip(CORNERS, self.corners.T.copy(), strict=True))
        offsets = np.searchsorted(self.rows, np.arange(images + 1))
        return box_lists(offsets, columns | {"label": self.labels, "kind": self.kinds})

    def of(self, row: int) -> Truth:
        """Return the boxes of the image in `row`."""
        own = slice(*np.searchsorted(self.rows, [row, row + 1]))
        return Truth(self.corners[own], self.labels[own], self.kinds[own])

    def seen_in(
        self, rows: Rows, layout: "Layout", shapes: np.ndarray
    ) -> tuple[NDArray[np.float32], Codes, list[int]]:
        """Return the corners and labels to train on in a batch, and how many each image has.

        `shapes` are the heights and widths of the images `rows` that the boxes were drawn in.
        """
        firsts, ends = np.searchsorted(self.rows, [rows, rows + 1])
        images = np.repeat(np.arange(len(rows)), ends - firsts)
        own = np.arange(len(images)) + (ends - (ends - firsts).cumsum())[images]
        layout = layout.take(images)
        points = self.corners[own].reshape(-1, 2, 2).swapaxes(0, 1)[..., ::-1]
        moved = np.sort(layout.moved(points / shapes[images]), axis=0)  # A flip swaps the corners.
        clipped = moved.clip(layout.starts, layout.stops).astype(np.float32)
        whole, visible = ((last - first).prod(axis=1) for first, last in (moved, clipped))
        most = np.minimum(whole, (layout.stops - layout.starts).prod(axis=1))
        kept = (visible > _LEAST_VISIBLE * most) & (self.kinds[own] != CROWD)
        corners = np.hstack([*clipped[:, kept, ::-1]]).copy()
        counts = np.bincount(images[kept], minlength=len(rows))
        return corners, self.labels[own[kept]], counts.tolist()

    def where(self, kept: Mask) -> "Boxes":
        """Return the boxes for which `kept` is true."""
        return Boxes(self.rows[kept], self.corners[kept], self.labels[kept], self.kinds[kept])

    def plain_in(self, rows: Rows) -> "Boxes":
        """Return the boxes of the images `rows` that are neither crowds nor difficult."""
        return self.where(np.isin(self.rows, rows) & (self.kinds == PLAIN))

    def sides(self) -> NDArray[np.float32]:
        """Return each box's width and height, as (boxes, 2)."""
        return self.corners[:, 2:] - self.corners[:, :2]

    def turned(self, orientations: Codes, frames: np.ndarray) -> "Boxes":
        """Return the boxes after each image's EXIF orientation, which leaves it `frames` large."""
        own = orientations[self.rows, None]
        corners = np.where(own > 4, self.corners[:, [1, 0, 3, 2]], self.corners)
        is_flipped = np.hstack([np.isin(own, (2, 3, 6, 7)), np.isin(own, (3, 4, 7, 8))] * 2)
        flipped = np.tile(frames[self.rows, ::-1], 2) - corners[:, [2, 3, 0, 1]]
        return replace(self, corners=np.where(is_flipped, flipped, corners))

    def fitted(self, frames: np.ndarray, shapes: np.ndarray) -> tuple["Boxes", Rows, Rows]:
        """Scale the boxes from the `frames` that they were drawn in to `shapes`, and clip them.

        Returns:
            The boxes, the image of each box that was dropped, and that of each that was clipped.
        """
        limits = np.tile(shapes[self.rows, ::-1], 2)
        with np.errstate(invalid="ignore"):
            corners = (self.corners * limits / np.tile(frames[self.rows, ::-1], 2)).round(_DECIMALS)
            clipped = corners.clip(0, limits)
            kept = np.isfinite(corners).all(1) & (clipped[:, 2:] > clipped[:, :2]).all(1)
            was_clipped = kept & (abs(clipped - corners) > _SLACK).any(1)
        boxes = replace(self, corners=clipped.astype(np.float32)).where(kept)
        return boxes, self.rows[~kept], self.rows[was_clipped]
