"""The stores of masks, at their own size, and of volumes. Each is one memory-mapped Arrow file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tunekit.data.cache import (
    Blobs,
    cached_table,
    digest,
    evict_for,
    file_stamps,
    map_table,
    mark_used,
)
from tunekit.data.formats.array_files import VOLUME_KEYS, read_array
from tunekit.data.formats.listing import MaskListing
from tunekit.data.formats.masks.files import MaskSource
from tunekit.data.parallel import map_ahead
from tunekit.data.splits import Rows
from tunekit.data.store import pixel_digest, why_unreadable
from tunekit.progress import with_progress

_VERSION = 3
_FILE = "arrays.arrow"
_CODEC = pa.Codec("zstd")
_MASKS_PER_BATCH = 16
_MOST_COLOURS = 4
_NUMBERS = pa.list_(pa.int64())
_COMMON = {
    "content": pa.large_binary(),
    "shape": _NUMBERS,
    "digest": pa.int64(),
    "error": pa.string(),
}
_MASKS = pa.schema(
    _COMMON | dict.fromkeys(["indexes", "colours", "counts"], _NUMBERS) | {"kind": pa.string()}
)
_VOLUMES = pa.schema(
    _COMMON | dict.fromkeys(["means", "squares"], pa.list_(pa.float64())) | {"type": pa.string()}
)
_UNREADABLE = {"content": b"", "shape": [], "digest": 0}


class _Arrays:
    """A store whose row i holds array i, or the reason why it could not be read."""

    def __init__(self, entry: Path) -> None:
        """Open a store that has been built. Raises `OSError` or `ArrowInvalid` if it has not."""
        self.entry, self.table = entry, map_table(entry / _FILE)
        mark_used(entry)
        self._content = Blobs(self.table["content"])
        self.shapes: list[list[int]] = self.table["shape"].to_pylist()

    def digests(self) -> NDArray[np.int64]:
        """Return a number for each array, which is equal for equal arrays."""
        return self.table["digest"].to_numpy()


class MaskStore(_Arrays):
    """Masks with their files' own values, so that a change of classes needs no new decoding."""

    @classmethod
    def of(cls, listing: MaskListing, cache: Path, rows: Sequence[int] = ()) -> "MaskStore":
        """Return the store of a listing's masks, or of those in `rows`, and build it if need be."""
        masks = [listing.masks[row] for row in rows] or listing.masks
        readers = [(mask.name, partial(_mask_row, mask)) for mask in masks]
        key = [listing.recipe, [mask.name for mask in masks]]
        files = [*listing.files, *listing.label_files]
        return cls(_built("masks", readers, [key, file_stamps(files)], _MASKS, cache))

    def places(self, row: int) -> NDArray[np.uint8]:
        """Return for each pixel a position in the row's `indexes`, `colours` and `counts`."""
        content, shape = self._content[row], self.shapes[row]
        plain = _CODEC.decompress(content, math.prod(shape)) if len(shape) == 2 else content
        return np.frombuffer(plain, np.uint8).reshape(shape)


class VolumeStore(_Arrays):
    """Volumes as (depth, height, width, channels), in the type that their files have."""

    @classmethod
    def of(cls, files: Sequence[str], masks: MaskStore, cache: Path) -> "VolumeStore":
        """Return the store of the volumes in `files`, and build it if need be.

        A mask's shape tells which axis of its volume has the channels.
        """
        shaped = zip(files, map(tuple, masks.shapes), strict=True)
        readers = [(file, partial(_volume_row, file, shape)) for file, shape in shaped]
        key = [[masks.entry.name], file_stamps(files)]
        return cls(_built("volumes", readers, key, _VOLUMES, cache))

    def original_shapes(self) -> NDArray[np.int64]:
        """Return each volume's depth, height and width, as (volumes, 3)."""
        return np.array([shape[:3] or [0, 0, 0] for shape in self.shapes])

    def read(self, batches: Iterable[Rows]) -> Iterator[list[np.ndarray]]:
        """Yield each batch's volumes, without copying them."""
        for rows in batches:
            found = zip(rows.tolist(), self._content.take(rows), strict=True)
            yield [b.view(str(self.table["type"][n])).reshape(self.shapes[n]) for n, b in found]

    def statistics(self, rows: Rows) -> tuple[list[float], list[float]]:
        """Return each channel's mean and standard deviation over `rows`."""
        mean, square = (
            np.mean(self.table[c].take(rows).to_pylist(), 0) for c in ("means", "squares")
        )
        spread = np.sqrt((square - mean**2).clip(0))
        return mean.tolist(), np.where(spread > 0, spread, 1).tolist()


_RowReader = Callable[[], dict[str, Any]]


def _built(
    noun: str,
    readers: Sequence[tuple[str, _RowReader]],
    key: Sequence[Iterable[Any]],
    schema: pa.Schema,
    cache: Path,
) -> Path:
    """Return the cache's entry that has a row from each named reader, and build it if need be."""
    entry = cache / "images" / digest([_VERSION, noun, *map(digest, key)])

    def row(named: tuple[str, _RowReader]) -> pa.RecordBatch:
        try:
            values = named[1]()
        except Exception as error:  # Decoders raise many kinds of error on a damaged file.
            values = _UNREADABLE | {"error": why_unreadable(named[0], error)}
        return pa.RecordBatch.from_pylist([values], schema)

    def build() -> Iterator[pa.RecordBatch]:
        message = f"Reading {len(readers):,} {noun} into the cache"
        rows = with_progress(map_ahead(row, readers, pa.cpu_count()), len(readers), message)
        each = _MASKS_PER_BATCH if schema is _MASKS else 1
        return map(pa.concat_batches, iter(lambda: list(islice(rows, each)), []))

    evict_for(entry, cached_table(entry / _FILE, build).nbytes)
    return entry


def _mask_row(source: MaskSource) -> dict[str, Any]:
    mask = source.read()
    places, values = mask.places.tobytes(), repr([mask.indexes, mask.colours]).encode()
    return mask._asdict() | {
        # A volume gives so many crops that each must be read without the rest.
        "content": _CODEC.compress(places, asbytes=True) if mask.places.ndim == 2 else places,
        "shape": mask.places.shape,
        "digest": pixel_digest(places + values, mask.places.shape[-1]),
    }


def _volume_row(file: str, shape: tuple[int, ...]) -> dict[str, Any]:
    volume = read_array(file, VOLUME_KEYS)
    if len(shape) != 3 or min(shape) <= _MOST_COLOURS:
        raise ValueError(f"its mask's shape, {shape}, is not a volume's; save flat images as PNG")
    if shape not in (volume.shape[1:], volume.shape[:-1], volume.shape):
        raise ValueError(f"its shape is {volume.shape}, but its mask's is {shape}")
    volume = np.moveaxis(volume, 0, -1) if volume.shape[1:] == shape else volume.reshape(*shape, -1)
    volume = volume.astype(np.float32) if volume.itemsize > 2 else volume
    if not np.isfinite(volume).all():
        raise ValueError("it holds NaN or infinity")
    content, channels = volume.tobytes(), np.moveaxis(volume, -1, 0)
    return {
        "content": content,
        "shape": volume.shape,
        "type": volume.dtype.str,
        "digest": pixel_digest(content, shape[-1]),
        "means": [channel.mean(dtype=float) for channel in channels],
        "squares": [np.square(channel, dtype=float).mean() for channel in channels],
    }
