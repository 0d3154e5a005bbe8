"""A segmentation data set, ready to train on: stored images or volumes, masks and the splits."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tunekit.data.array_store import MaskStore, VolumeStore
from tunekit.data.cache import digest
from tunekit.data.files import printable, reading
from tunekit.data.formats.listing import MaskListing
from tunekit.data.formats.masks.files import MAX_VALUES
from tunekit.data.formats.masks.values import mask_values_of
from tunekit.data.formats.reader import MASKS
from tunekit.data.formats.registry import list_samples
from tunekit.data.inventory import take_inventory
from tunekit.data.splits import (
    Codes,
    Rows,
    given_splits,
    split_codes,
    splits_from,
)
from tunekit.data.store import ImageStore
from tunekit.tasks.base.description import usable_rows
from tunekit.tasks.base.settings import DatasetKey
from tunekit.tasks.dense.data import (
    DenseDataset,
    same_aspect,
    size_text,
    training_rows,
)
from tunekit.tasks.dense.sample import sample_folder
from tunekit.tasks.segmentation.class_map import VOID, ClassMap, make_class_map
from tunekit.tasks.segmentation.settings import SegmentationData
from tunekit.tasks.sharing import publish

_SURVEYED, _LEAST_AREA, _THIN_PERCENTILE = 24, 1e-4, 20


@dataclass(frozen=True, kw_only=True)
class Dataset(DenseDataset):
    """Stored images or volumes, with their masks and the rows of each split."""

    masks: MaskStore
    class_map: ClassMap
    codes: NDArray[np.uint8]
    """The class of each of a mask's own values, or `VOID`, as (masks, `MAX_VALUES`)."""
    example: str = ""
    """The names of one pair, by which a user can tell that the right files were taken as masks."""

    WITHOUT_LABELS = "has only void or empty masks"

    @property
    def classes(self) -> list[str]:
        return list(self.class_map.classes)

    def mask(self, row: int) -> NDArray[np.uint8]:
        """Return each pixel's class, at the mask's own size."""
        return self.codes[row].take(self.masks.places(row))

    def pixels(self, rows: Rows) -> tuple[Rows, NDArray[np.uint8], NDArray[np.int64]]:
        """Return three columns: a row, a class in its mask, and how many pixels that has there."""
        counts = self.masks.table["counts"].take(rows).combine_chunks()
        within = counts.value_parent_indices().to_numpy()
        classes = self.codes[
            rows[within], np.arange(len(within)) - counts.offsets.to_numpy()[within]
        ]
        kept = classes != VOID
        return rows[within][kept], classes[kept], counts.flatten().to_numpy()[kept]

    def class_counts(self, rows: Rows) -> np.ndarray:
        """Return how many pixels of each class `rows` have."""
        return np.bincount(*self.pixels(rows)[1:], minlength=len(self.classes))

    def occurrences(self, rows: Rows) -> tuple[Rows, Codes]:
        holders, classes, _ = self.pixels(rows)
        return holders, classes.astype(np.int64)

    def scored_counts(self, rows: Rows) -> dict[str, int]:
        counts, classes = self.class_counts(rows), self.classes
        return {classes[code]: int(counts[code]) for code in self.class_map.scored()}

    def publish(self) -> DatasetKey:
        """Write the classes and the splits into the cache, for trials to reopen.

        The fingerprint changes with pixels, classes and splits, and not with places or times.
        """
        split = split_codes(self.splits, len(self.names))
        arrays = self.store.digests(), self.masks.digests(), self.codes, split
        fingerprint = digest([self.class_map.to_bytes(), *(array.tobytes() for array in arrays)])
        codes = pa.FixedSizeListArray.from_arrays(self.codes.ravel(), MAX_VALUES)
        about = {"legend": json.dumps(vars(self.class_map)), "masks": self.masks.entry.name}
        about["volumes"] = str(isinstance(self.store, VolumeStore))
        columns = {"name": self.names.combine_chunks(), "split": split, "codes": codes}
        return publish(self.store.entry, fingerprint, pa.record_batch(columns, metadata=about))


def reopen_dataset(entry: Path, index: pa.Table, side: int) -> Dataset:
    """Return the data set that `Dataset.publish` wrote."""
    about = index.schema.metadata
    store = VolumeStore(entry) if about[b"volumes"] == b"True" else ImageStore(entry, side)
    masks = MaskStore(entry.with_name(about[b"masks"].decode()))
    return Dataset(
        store=store,
        masks=masks,
        class_map=ClassMap(**json.loads(about[b"legend"])),
        codes=index["codes"].combine_chunks().values.to_numpy().reshape(-1, MAX_VALUES),
        splits=splits_from(index["split"].to_numpy()),
        names=index["name"],
    )


def find_pairs(data: SegmentationData, cache: Path) -> MaskListing:
    """List the images and their masks, from the built-in sample if the spec gives no path."""
    return list_samples(MASKS, Path(data.path) if data.path else sample_folder(cache), data)


def thin_share(pairs: MaskListing, cache: Path) -> float:
    """Return how wide the thin regions of a sample of masks are, as a share of the longer side.

    A value's width in a mask is twice its area over the length of its border.
    """
    rows = training_rows(pairs)
    masks, shares = MaskStore.of(pairs, cache, rows[:: math.ceil(len(rows) / _SURVEYED)]), []
    for places in (masks.places(row) for row, shape in enumerate(masks.shapes) if len(shape) == 2):
        sides = [(places[1:], places[:-1]), (places[:, 1:], places[:, :-1])]
        edges = np.concatenate([each[a != b] for a, b in sides for each in (a, b)])
        areas, borders = (np.bincount(x.ravel(), minlength=MAX_VALUES) for x in (places, edges))
        counts = (areas > _LEAST_AREA * places.size) & (borders > 0)
        shares += list(2 * areas[counts] / borders[counts] / max(places.shape))
    return float(np.percentile(shares, _THIN_PERCENTILE)) if shares else 1


def read_with_table(data: SegmentationData, side: int, cache: Path) -> tuple[Dataset, pa.Table]:
    """Return the data with only the splits that it brings, and its listing's table."""
    pairs = find_pairs(data, cache)
    table = pairs.table
    masks = MaskStore.of(pairs, cache)
    store: ImageStore | VolumeStore
    if pairs.are_volumes:
        store = VolumeStore.of(list(map(str, pairs.files)), masks, cache)
    else:
        store = ImageStore.of(pairs, side, cache)
    usable, skipped = usable_rows(pairs.root, table, _reasons_to_skip(store, masks, pairs))
    rows = np.flatnonzero(usable)
    class_map, codes, notes = _classes_of(pairs, masks, rows, data)
    dataset = Dataset(
        store=store,
        masks=masks,
        class_map=class_map,
        codes=codes,
        splits=given_splits(table, usable),
        names=table["name"],
        example=f"{table['name'][rows[0]]} with {printable(pairs.masks[rows[0]].name)}",
        unreadable=skipped,
        notes=pairs.notes + notes,
        inventory=take_inventory(pairs),
    )
    return dataset, table


def _classes_of(
    pairs: MaskListing, masks: MaskStore, rows: Rows, data: SegmentationData
) -> tuple[ClassMap, NDArray[np.uint8], list[str]]:
    """Return the class map of the masks in `rows`, the data set's `codes`, and notes."""
    table = masks.table.drop_columns("content").take(rows)
    values = mask_values_of(table, [pairs.masks[row].name for row in rows])
    with reading(pairs.root):
        class_map, notes = make_class_map(values, data, pairs)
    codes = np.full((len(pairs.masks), MAX_VALUES), VOID, np.uint8)
    known = class_map.codes()
    for row, own in zip(rows, values.by_mask, strict=True):
        codes[row, : len(own)] = [known.get(value, VOID) for value in own]
    return class_map, codes, notes


def _reasons_to_skip(
    store: ImageStore | VolumeStore, masks: MaskStore, pairs: MaskListing
) -> list[str | None]:
    reasons, shapes = store.table["error"].to_pylist(), store.original_shapes()
    channels = Counter(s[-1] for s in store.shapes if s) if isinstance(store, VolumeStore) else {}
    usual = max(channels, key=channels.__getitem__, default=None)
    for row, error in enumerate(masks.table["error"].to_pylist()):
        own = masks.shapes[row]
        if reasons[row] and not (error and pairs.are_volumes):  # A volume is read by its mask.
            continue
        if error:
            reasons[row] = f"its mask, {pairs.masks[row].name}: {error}"
        elif isinstance(store, VolumeStore):
            found = store.shapes[row][-1]
            reasons[row] = None if found == usual else f"it has {found} channels, and most {usual}"
        elif len(own) != 2 or not same_aspect(shapes[None, row], np.array([own]))[0]:
            reasons[row] = f"it is {size_text(shapes[row])}, but its mask is {size_text(own)}"
    return reasons
