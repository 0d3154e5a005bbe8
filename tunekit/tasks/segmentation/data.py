"""A segmentation data set, ready to train on: stored images or volumes, masks and the splits."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tunekit.data.array_store import MaskStore, VolumeStore
from tunekit.data.cache import digest
from tunekit.data.files import printable, reading
from tunekit.data.formats.class_files import find_class_file
from tunekit.data.formats.listing import base_table
from tunekit.data.formats.mask_files import MAX_VALUES
from tunekit.data.formats.mask_pairs import listed_pairs
from tunekit.data.formats.mask_values import read_values
from tunekit.data.formats.tree import ARRAY_SUFFIXES, Tree
from tunekit.data.splits import (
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
from tunekit.tasks.dense.data import (
    darkness,
    same_aspect,
    scorable,
    size_text,
    usable_rows,
)
from tunekit.tasks.dense.sample import sample_folder
from tunekit.tasks.segmentation.class_map import VOID, ClassMap, make_class_map
from tunekit.tasks.segmentation.settings import SegmentationData
from tunekit.tasks.sharing import publish


@dataclass(frozen=True)
class Dataset(Findings):
    store: ImageStore | VolumeStore
    masks: MaskStore
    class_map: ClassMap
    codes: NDArray[np.uint8]
    """For each mask, the class of each of its own values, or `VOID`."""
    splits: Splits
    names: pa.ChunkedArray
    example: str = ""
    """One pair in words, by which a user can tell that the right files were taken as masks."""

    @property
    def classes(self) -> list[str]:
        return list(self.class_map.classes)

    def mask(self, row: int) -> NDArray[np.uint8]:
        """Each pixel's class, at the mask's own size."""
        return self.codes[row].take(self.masks.places(row))

    def pixels(self, rows: Rows) -> tuple[Rows, NDArray[np.uint8], NDArray[np.int64]]:
        """Columns of a row, a class in its mask, and how many pixels that has there."""
        counts = self.masks.table["counts"].take(rows).combine_chunks()
        within = counts.value_parent_indices().to_numpy()
        classes = self.codes[
            rows[within], np.arange(len(within)) - counts.offsets.to_numpy()[within]
        ]
        kept = classes != VOID
        return rows[within][kept], classes[kept], counts.flatten().to_numpy()[kept]

    def class_counts(self, rows: Rows) -> np.ndarray:
        return np.bincount(*self.pixels(rows)[1:], minlength=len(self.classes))

    def publish(self) -> DatasetKey:
        """The fingerprint changes with pixels, classes and splits, and not with places or times."""
        split = split_codes(self.splits, len(self.names))
        arrays = self.store.digests(), self.masks.digests(), self.codes, split
        fingerprint = digest([self.class_map.to_bytes(), *(array.tobytes() for array in arrays)])
        codes = pa.FixedSizeListArray.from_arrays(self.codes.ravel(), MAX_VALUES)
        about = {"legend": json.dumps(vars(self.class_map)), "masks": self.masks.entry.name}
        about["volumes"] = str(isinstance(self.store, VolumeStore))
        columns = {"name": self.names.combine_chunks(), "split": split, "codes": codes}
        return publish(self.store.entry, fingerprint, pa.record_batch(columns, metadata=about))


@dataclass(frozen=True)
class Pairs:
    tree: Tree
    images: Listing
    masks: list[str]
    """The file of each image's mask, by its name in `tree`."""
    are_volumes: bool


def reopen_dataset(entry: Path, index: pa.Table, side: int) -> Dataset:
    about = index.schema.metadata
    store = VolumeStore(entry) if about[b"volumes"] == b"True" else ImageStore(entry, side)
    masks = MaskStore(entry.with_name(about[b"masks"].decode()))
    codes = index["codes"].combine_chunks().values.to_numpy().reshape(-1, MAX_VALUES)
    class_map, splits = (
        ClassMap(**json.loads(about[b"legend"])),
        splits_from(index["split"].to_numpy()),
    )
    return Dataset(store, masks, class_map, codes, splits, index["name"])


def find_pairs(data: SegmentationData, cache: Path) -> Pairs:
    return read_pairs(Path(data.path) if data.path else sample_folder(cache), data)


def open_dataset(data: SegmentationData, side: int, seed: int, cache: Path) -> Dataset:
    whole, table = read_dataset(data, side, cache)
    store, usable = whole.store, split_codes(whole.splits, len(table)) >= 0
    holders, classes, _ = whole.pixels(np.flatnonzero(usable))
    strata = rarest_classes(holders, classes.astype(np.int64), len(usable))
    parted = partition(table, usable, strata, store.digests(), data, seed)
    scored = whole.class_map.scored()
    splits, lacking = scorable(
        parted.splits,
        lambda rows: whole.class_counts(rows)[scored],
        [whole.classes[code] for code in scored],
        "has only void or empty masks",
    )
    notes = whole.notes + parted.notes + lacking
    notes += darkness(store, splits["train"]) if isinstance(store, ImageStore) else []
    return replace(whole, splits=splits, notes=notes, leaks=parted.leaks)


def read_dataset(data: SegmentationData, side: int, cache: Path) -> tuple[Dataset, pa.Table]:
    """With the splits that the data brings, and its listing's table."""
    pairs = find_pairs(data, cache)
    listing, tree = pairs.images, pairs.tree
    masks = MaskStore.of(list(map(tree.path, pairs.masks)), cache)
    store: ImageStore | VolumeStore
    if pairs.are_volumes:
        store = VolumeStore.of(list(map(str, listing.files)), masks, cache)
    else:
        store = ImageStore.of(listing, side, cache)
    usable, skipped = usable_rows(tree.root, listing.table, _reasons_to_skip(store, masks, pairs))
    rows = np.flatnonzero(usable)
    class_map, codes, notes = _decoded(pairs, masks, rows, data)
    splits, names = given_splits(listing.table, usable), listing.table["name"]
    example = f"{names[rows[0]]} with {printable(pairs.masks[rows[0]])}"
    contents = store, masks, class_map, codes, splits, names, example
    return Dataset(*contents, unreadable=skipped, notes=listing.notes + notes), listing.table


def _decoded(
    pairs: Pairs, masks: MaskStore, rows: Rows, data: SegmentationData
) -> tuple[ClassMap, NDArray[np.uint8], list[str]]:
    table = masks.table.drop_columns("content").take(rows)
    values = read_values(table, [pairs.masks[row] for row in rows])
    name = find_class_file(pairs.tree)
    with reading(pairs.tree.root):
        file = pairs.tree.root / name if name else None
        class_map, notes = make_class_map(values, data, file, pairs.are_volumes)
    codes, known = np.full((len(pairs.masks), MAX_VALUES), VOID, np.uint8), class_map.codes()
    for row, own in zip(rows, values.by_mask, strict=True):
        codes[row, : len(own)] = [known.get(value, VOID) for value in own]
    return class_map, codes, notes


def _reasons_to_skip(
    store: ImageStore | VolumeStore, masks: MaskStore, pairs: Pairs
) -> list[str | None]:
    reasons, shapes = store.table["error"].to_pylist(), store.original_shapes()
    channels = Counter(s[-1] for s in store.shapes if s) if isinstance(store, VolumeStore) else {}
    usual = max(channels, key=channels.__getitem__, default=None)
    for row, error in enumerate(masks.table["error"].to_pylist()):
        own = masks.shapes[row]
        if error or reasons[row]:
            reasons[row] = f"its mask, {pairs.masks[row]}: {error}" if error else reasons[row]
        elif isinstance(store, VolumeStore):
            found = store.shapes[row][-1]
            reasons[row] = None if found == usual else f"it has {found} channels, and most {usual}"
        elif len(own) != 2 or not same_aspect(shapes[None, row], np.array([own]))[0]:
            reasons[row] = f"it is {size_text(shapes[row])}, but its mask is {size_text(own)}"
    return reasons


def read_pairs(path: Path, data: SegmentationData) -> Pairs:
    if not path.is_dir():
        raise UserError(f"{path} is a file; give the folder that holds the images and the masks")
    with reading(path):
        tree = Tree(path)
        roster, notes = listed_pairs(tree, data.masks)
    if not roster:
        raise UserError(
            f"{path} holds no image with a mask. Expected files of one name in folders such as "
            "images and masks, names such as 1.jpg and 1_mask.png, or lists of pairs. "
            "data.masks can name the text that only the masks' paths hold"
        )
    names, splits, masks = zip(*roster, strict=True)
    arrays = [name for name in names if name.lower().endswith(ARRAY_SUFFIXES)]
    if 0 < len(arrays) < len(names):
        raise UserError(f"{path} has both images and volumes, such as {arrays[0]}; give one kind")
    files, table = list(map(tree.path, names)), base_table(names, splits, data.group)
    listing = Listing(table, lambda: files, files, notes + roster.notes(), whole=True)
    return Pairs(tree, listing, list(masks), bool(arrays))
