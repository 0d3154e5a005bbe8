"""A detection data set, ready to train on: stored images, their boxes and the splits."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.cache import digest
from tunekit.data.decoding import orientation_of
from tunekit.data.files import noted, shown
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import BOXES
from tunekit.data.formats.registry import list_samples
from tunekit.data.formats.shapes.geometry import CROWD, FRACTIONS
from tunekit.data.inventory import take_inventory
from tunekit.data.splits import (
    Codes,
    Mask,
    Rows,
    given_splits,
    split_codes,
    splits_from,
)
from tunekit.data.store import ImageStore
from tunekit.errors import UserError
from tunekit.tasks.base.description import usable_rows
from tunekit.tasks.base.settings import DatasetKey
from tunekit.tasks.dense.data import (
    DenseDataset,
    same_aspect,
    size_text,
    training_rows,
)
from tunekit.tasks.dense.sample import sample_folder
from tunekit.tasks.detection.boxes import Boxes
from tunekit.tasks.detection.settings import DetectionData
from tunekit.tasks.sharing import publish

_LARGEST_FRACTION = 2


@dataclass(frozen=True, kw_only=True)
class Dataset(DenseDataset):
    """Stored images, with their boxes and the rows of each split."""

    store: ImageStore
    classes: list[str]
    ids: list[int | None]
    """The number that the files have for each class."""
    boxes: Boxes
    """The true boxes, in the pixels of the original images."""

    WITHOUT_LABELS = "has no box"

    def index(self) -> pa.RecordBatch:
        """Return the names, splits and boxes as one batch of rows."""
        count = len(self.names)
        columns = {"split": split_codes(self.splits, count), "boxes": self.boxes.to_arrow(count)}
        about = {"classes": json.dumps(self.classes), "ids": json.dumps(self.ids)}
        return pa.record_batch({"name": self.names.combine_chunks(), **columns}, metadata=about)

    def publish(self) -> DatasetKey:
        """Write the boxes and the splits into the cache, for trials to reopen.

        The fingerprint changes with pixels, boxes and splits, and not with places or times.
        """
        arrays: list[np.ndarray] = [self.store.digests(), split_codes(self.splits, len(self.names))]
        contents = (array.tobytes() for array in [*arrays, *vars(self.boxes).values()])
        return publish(self.store.entry, digest([self.classes, self.ids, *contents]), self.index())

    def class_counts(self, rows: Rows) -> np.ndarray:
        """Return how many plain boxes of each class `rows` have."""
        return np.bincount(self.boxes.plain_in(rows).labels, minlength=len(self.classes))

    def occurrences(self, rows: Rows) -> tuple[Rows, Codes]:
        boxes = self.boxes.where(np.isin(self.boxes.rows, rows))
        return boxes.rows, boxes.labels

    def scored_counts(self, rows: Rows) -> dict[str, int]:
        return dict(zip(self.classes, self.class_counts(rows).tolist(), strict=True))


def read_listing(path: Path, data: DetectionData) -> ImageListing:
    """List the images and boxes at `path`, which is a folder, or one COCO or YAML file."""
    return list_samples(BOXES, path, data)


def box_shares(listing: ImageListing, usual_side: int) -> np.ndarray:
    """Return the training boxes' widths and heights, (boxes, 2), as shares of the longer side."""
    table = listing.table.take(training_rows(listing))
    boxes = Boxes.from_arrow(table["boxes"])
    boxes = boxes.where(np.all(np.isfinite(boxes.corners), axis=1))
    frames = np.maximum(table["height"].to_numpy(), table["width"].to_numpy())
    shares = boxes.sides() / np.where(frames > 0, frames, max(1, usual_side))[boxes.rows, None]
    return shares[(shares > 0).all(axis=1) & (boxes.kinds != CROWD)]


def reopen_dataset(entry: Path, index: pa.Table, side: int) -> Dataset:
    """Return the data set that `Dataset.publish` wrote."""
    classes, ids = _classes(index)
    return Dataset(
        store=ImageStore(entry, side),
        classes=classes,
        ids=ids,
        boxes=Boxes.from_arrow(index["boxes"]),
        splits=splits_from(index["split"].to_numpy()),
        names=index["name"],
    )


def read_with_table(data: DetectionData, side: int, cache: Path) -> tuple[Dataset, pa.Table]:
    """Return the data with only the splits that it brings, and its listing's table."""
    path = Path(data.path) if data.path else sample_folder(cache)
    listing = read_listing(path, data)
    table, store = listing.table, ImageStore.of(listing, side, cache)
    shapes = store.original_shapes()
    names = np.array(table["name"].to_pylist(), object)
    frames, orientations = _upright_frames(listing, shapes)
    in_pixels = (frames != FRACTIONS).any(axis=1)
    usable, skipped = usable_rows(path, table, _reasons_to_skip(store, frames, in_pixels))
    scaled = names[usable & in_pixels & (frames != shapes).any(axis=1)].tolist()

    found = Boxes.from_arrow(table["boxes"]).turned(orientations, frames)
    turned = names[usable & (orientations > 1) & (listing.label_frame == "auto")].tolist()
    boxes, dropped, clipped = found.where(usable[found.rows]).fitted(frames, shapes)
    if len(boxes.rows) and boxes.corners.max() <= _LARGEST_FRACTION:
        raise UserError(f"the boxes in {path} look like fractions, but their format takes pixels")
    notes = [
        *listing.notes,
        *noted(
            turned, "Images that were labelled without their EXIF rotation, whose boxes turn too"
        ),
        *noted(scaled, "Images that were resized after labelling, whose boxes are scaled too"),
        *_counted(names[dropped], "no area within the image, and dropped"),
        *_counted(names[clipped], "an edge outside the image, and clipped"),
    ]
    classes, ids = _classes(table)
    dataset = Dataset(
        store=store,
        classes=classes,
        ids=ids,
        boxes=boxes,
        splits=given_splits(table, usable),
        names=table["name"],
        unreadable=skipped,
        notes=notes,
        inventory=take_inventory(listing),
    )
    return dataset, table


def _upright_frames(listing: ImageListing, shapes: np.ndarray) -> tuple[np.ndarray, Codes]:
    """Return the frame of each image's boxes, and the EXIF orientation that they have yet to get.

    A frame that has the image's sides swapped shows that the boxes are for the stored image.
    """
    frames = np.stack([listing.table[side].to_numpy() for side in ("height", "width")], axis=1)
    has_size = (frames > 1).all(axis=1)
    fits, fits_swapped = (has_size & same_aspect(shapes, f) for f in (frames, frames[:, ::-1]))
    is_swapped, orientations = fits_swapped & ~fits, np.ones(len(frames), np.int64)
    for row in np.flatnonzero(
        shapes.all(axis=1) & (is_swapped | (listing.label_frame == "stored"))
    ):
        orientations[row] = orientation_of(listing.files[int(row)])
    is_sideways = orientations > 4
    frames = np.where((is_swapped & is_sideways)[:, None], frames[:, ::-1], frames)
    is_upright = (is_sideways & fits & ~fits_swapped) | (listing.label_frame == "upright")
    frames = np.where((frames > 0).all(axis=1, keepdims=True), frames, shapes)
    return frames, np.where(is_upright, 1, orientations)


def _classes(table: pa.Table) -> tuple[list[str], list[int | None]]:
    return json.loads(table.schema.metadata[b"classes"]), json.loads(table.schema.metadata[b"ids"])


def _reasons_to_skip(store: ImageStore, frames: np.ndarray, in_pixels: Mask) -> list[str | None]:
    """Return why each image is skipped, if it is.

    Where the labels' frame has another shape than the image, no one can say where boxes lie.
    """
    reasons, shapes = store.table["error"].to_pylist(), store.original_shapes()
    for row in np.flatnonzero(in_pixels & ~same_aspect(shapes, frames)):
        sizes = f"it is {size_text(shapes[row])}, but its labels are for {size_text(frames[row])}"
        is_turned = same_aspect(shapes[None, row], frames[None, row, ::-1])[0]
        hint = "; was it turned after labelling?" if is_turned else ""
        reasons[row] = reasons[row] or sizes + hint
    return reasons


def _counted(images: np.ndarray, what: str) -> list[str]:
    names = shown(dict.fromkeys(images.tolist()), 3)
    return [f"Boxes with {what} ({len(images):,}): in {names}"] if names else []
