"""A detection data set, ready to train on: stored images, their boxes and the splits."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.cache import digest
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, reading, shown, walk
from tunekit.data.formats import coco, voc, yolo
from tunekit.data.formats.box_table import FRACTIONS, to_listing
from tunekit.data.formats.tree import Tree
from tunekit.data.splits import (
    Mask,
    Rows,
    Splits,
    given_splits,
    partition,
    rarest_classes,
    split_codes,
    splits_from,
)
from tunekit.data.store import ImageStore, Listing
from tunekit.errors import UserError
from tunekit.tasks.base.description import Findings
from tunekit.tasks.base.settings import DatasetKey
from tunekit.tasks.dense.data import darkness, same_aspect, scorable, size_text, usable_rows
from tunekit.tasks.dense.sample import sample_folder
from tunekit.tasks.detection.boxes import Boxes
from tunekit.tasks.detection.settings import DetectionData
from tunekit.tasks.sharing import publish

_LARGEST_FRACTION = 2


@dataclass(frozen=True)
class Dataset(Findings):
    store: ImageStore
    classes: list[str]
    ids: list[int | None]
    """The number that the files have for each class."""
    boxes: Boxes
    """In the pixels of the original images."""
    splits: Splits
    names: pa.ChunkedArray

    def index(self) -> pa.RecordBatch:
        count = len(self.names)
        columns = {"split": split_codes(self.splits, count), "boxes": self.boxes.to_arrow(count)}
        about = {"classes": json.dumps(self.classes), "ids": json.dumps(self.ids)}
        return pa.record_batch({"name": self.names.combine_chunks(), **columns}, metadata=about)

    def publish(self) -> DatasetKey:
        """The fingerprint changes with pixels, boxes and splits, and not with places or times."""
        arrays: list[np.ndarray] = [self.store.digests(), split_codes(self.splits, len(self.names))]
        contents = (array.tobytes() for array in [*arrays, *vars(self.boxes).values()])
        return publish(self.store.entry, digest([self.classes, self.ids, *contents]), self.index())

    def class_counts(self, rows: Rows) -> np.ndarray:
        return np.bincount(self.boxes.plain_in(rows).labels, minlength=len(self.classes))


def reopen_dataset(entry: Path, index: pa.Table, side: int) -> Dataset:
    boxes, splits = Boxes.from_arrow(index["boxes"]), splits_from(index["split"].to_numpy())
    return Dataset(ImageStore(entry, side), *_classes(index), boxes, splits, index["name"])


def open_dataset(data: DetectionData, side: int, seed: int, cache: Path) -> Dataset:
    whole, table = read_dataset(data, side, cache)
    store, usable = whole.store, split_codes(whole.splits, len(table)) >= 0
    strata = rarest_classes(whole.boxes.rows, whole.boxes.labels, len(table))
    parted = partition(table, usable, strata, store.digests(), data, seed)
    splits, lacking = scorable(parted.splits, whole.class_counts, whole.classes, "has no box")
    notes = [*whole.notes, *parted.notes, *lacking, *darkness(store, splits["train"])]
    return replace(whole, splits=splits, notes=notes, leaks=parted.leaks)


def read_dataset(data: DetectionData, side: int, cache: Path) -> tuple[Dataset, pa.Table]:
    """With the splits that the data brings, and its listing's table."""
    path = Path(data.path) if data.path else sample_folder(cache)
    listing = read_listing(path, data)
    table, store = listing.table, ImageStore.of(listing, side, cache)
    shapes, names = store.original_shapes(), np.array(table["name"].to_pylist(), object)
    frames = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
    frames = np.where((frames > 0).all(axis=1, keepdims=True), frames, shapes)
    in_pixels = (frames != FRACTIONS).any(axis=1)
    usable, skipped = usable_rows(path, table, _reasons_to_skip(store, frames, in_pixels))
    scaled = names[usable & in_pixels & (frames != shapes).any(axis=1)].tolist()

    found = Boxes.from_arrow(table["boxes"])
    boxes, dropped, clipped = found.where(usable[found.rows]).fitted(frames, shapes)
    if len(boxes.rows) and boxes.corners.max() <= _LARGEST_FRACTION:
        raise UserError(f"the boxes in {path} look like fractions, but their format takes pixels")
    notes = [
        *listing.notes,
        *noted(scaled, "Images that were resized after labelling, whose boxes are scaled too"),
        *_counted(names[dropped], "no area within the image, and dropped"),
        *_counted(names[clipped], "an edge outside the image, and clipped"),
    ]
    contents = store, *_classes(table), boxes, given_splits(table, usable), table["name"]
    return Dataset(*contents, unreadable=skipped, notes=notes), table


def _classes(table: pa.Table) -> tuple[list[str], list[int | None]]:
    return json.loads(table.schema.metadata[b"classes"]), json.loads(table.schema.metadata[b"ids"])


def _reasons_to_skip(store: ImageStore, frames: np.ndarray, in_pixels: Mask) -> list[str | None]:
    """Where the labels' frame has another shape than the image, no one can say where boxes lie."""
    reasons, shapes = store.table["error"].to_pylist(), store.original_shapes()
    for row in np.flatnonzero(in_pixels & ~same_aspect(shapes, frames)):
        sizes = f"it is {size_text(shapes[row])}, but its labels are for {size_text(frames[row])}"
        is_turned = same_aspect(shapes[None, row], frames[None, row, ::-1])[0]
        hint = "; did the labelling tool ignore its EXIF rotation?" if is_turned else ""
        reasons[row] = reasons[row] or sizes + hint
    return reasons


def _counted(images: np.ndarray, what: str) -> list[str]:
    names = shown(dict.fromkeys(images.tolist()), 3)
    return [f"Boxes with {what} ({len(images):,}): in {names}"] if names else []


# Each has `find(tree)` for the files that mark its format, and `read(tree, those files)`.
_FORMATS = {"coco": coco, "voc": voc, "yolo": yolo}


def read_listing(path: Path, data: DetectionData) -> Listing:
    """`path` is a folder, or one COCO or YAML file."""
    with reading(path):
        tree = Tree(_root(path))
        found = {
            name: files
            for name, reader in _FORMATS.items()
            if data.format in ("auto", name)
            if (files := [f for f in reader.find(tree) if (tree.root / f).is_relative_to(path)])
        }
        if len(found) > 1:
            held = " and as ".join(f"{name} ({shown(files, 1)})" for name, files in found.items())
            raise UserError(f"{path} has boxes as {held}; say which with data.format")
        for name, files in found.items():
            return to_listing(tree, _FORMATS[name].read(tree, files), data.group)
    if data.format != "auto":
        raise UserError(f"data.format is {data.format}, but {path} holds no such data")
    raise UserError(
        f"{path} holds no boxes. Expected COCO JSON, Pascal VOC XML, "
        "or YOLO labels with a data.yaml or a classes.txt"
    )


def _root(path: Path) -> Path:
    """The images of a folder of annotations lie beside it."""
    folder = path if path.is_dir() else path.parent
    is_bare = folder.name.lower().startswith("annot") and not any(walk(folder, IMAGE_SUFFIXES))
    return folder.parent if is_bare else folder
