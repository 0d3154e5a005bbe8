"""The image store: every image of a data set, in one memory-mapped Arrow file."""

import hashlib
import json
import logging
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import UnidentifiedImageError
from rich import filesize

from tunekit.data.cache import (
    Blobs,
    cache_limit,
    cached_table,
    digest,
    evict_for,
    file_stamps,
    map_table,
    mark_used,
)
from tunekit.data.decoding import MAX_ASPECT, MissingLibrary, Source, TooManyPixels, decode
from tunekit.data.files import is_pipe, printable
from tunekit.data.formats.listing import ImageListing
from tunekit.data.parallel import map_ahead
from tunekit.data.pixels import PixelFormat, count_bands, image_file
from tunekit.data.rasters import libraries_for, read_values
from tunekit.data.scaling import LEAST_LEVELS, Range, common_range, extremes
from tunekit.data.splits import Rows
from tunekit.errors import UserError
from tunekit.progress import with_progress

logger = logging.getLogger(__name__)

Pixels = NDArray[np.uint8]

_VERSION = 3
_FILE = "images.arrow"
_BATCH_ROWS = 256
_SAMPLED_ROWS = 48
_ROWS_WORTH_PROCESSES = 10_000

_SCHEMA = pa.schema(
    {
        "content": pa.large_binary(),
        "height": pa.int32(),
        "width": pa.int32(),
        "original_height": pa.int32(),
        "original_width": pa.int32(),
        "digest": pa.int64(),
        "error": pa.string(),
        "extremes": pa.list_(pa.list_(pa.float64())),
    }
)
_UNREADABLE = dict.fromkeys(_SCHEMA.names, 0) | {"content": b"", "extremes": None}


def stored_side(image_size: int) -> int:
    """Return the side to store for a model's `image_size`: a quarter more, so crops stay sharp."""
    return image_size * 5 // 4


class ImageStore:
    """The decoded images of a listing. Row i holds image i, or the reason why it is unreadable."""

    def __init__(self, entry: Path, side: int, listing: ImageListing | None = None) -> None:
        """Open a store that has been built. Raises `OSError` or `ArrowInvalid` if it has not.

        Only with its `listing` can it be read again in another format.
        """
        self.entry, self._asked_side, self._listing = entry, side, listing
        self.table = table = map_table(entry / _FILE)
        mark_used(entry)
        self.is_encoded = table.schema.metadata[b"encoded"] == b"True"
        self._whole = table.schema.metadata[b"whole"] == b"True"
        self.pixels = PixelFormat.of({"pixels": json.loads(table.schema.metadata[b"pixels"])})
        """How the files became bytes."""
        self._content = Blobs(table["content"])
        self._shapes = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
        self.side = int(self._shapes.min(axis=1).max())
        """The largest shorter side. It is less than was asked if all images are small."""

    @classmethod
    def of(
        cls, listing: ImageListing, side: int, cache: Path, pixels: PixelFormat | None = None
    ) -> "ImageStore":
        """Return the store of a listing's images at `side` pixels, and build it if need be.

        Without `pixels`, a sample of all images decides the format, until it is `fitted`.
        """
        files = digest(file_stamps(listing.files))
        key = digest([_VERSION, side, listing.whole, len(listing.table), files, repr(pixels)])
        entry = cache / "images" / key
        cached_table(entry / _FILE, partial(_build, listing, side, entry, pixels))
        store = cls(entry, side, listing)
        evict_for(entry, store.table.nbytes)
        return store

    def fitted(self, training: Rows) -> "ImageStore":
        """Return the store whose range is that of the `training` rows. Photos have no range."""
        everything = np.arange(len(self.table))
        low, high = common_range([*(self.extremes(training) or self.extremes(everything)).values()])
        return self.read_as(replace(self.pixels, low=low, high=high))

    def read_as(self, pixels: PixelFormat) -> "ImageStore":
        """Return the same images in another format. Raises `UserError` if they do not fit it."""
        has_only_photos = self.pixels == PixelFormat() and not self.has_measurements
        if pixels == self.pixels or (has_only_photos and pixels.bands == 3):
            return self
        assert self._listing is not None
        store = self.of(self._listing, self._asked_side, self.entry.parents[1], pixels)
        before, after = (each.table["error"].is_null().to_numpy() for each in (self, store))
        if len(lost := np.flatnonzero(before & ~after)):
            name, reason = self._listing.table["name"][lost[0]], store.table["error"][lost[0]]
            raise UserError(f"the image {name} cannot be used: {reason}")
        return store

    @property
    def has_measurements(self) -> bool:
        """Whether any image has more than 8 bits a value."""
        return self.table["extremes"].null_count < len(self.table)

    def extremes(self, rows: Rows) -> dict[int, Range]:
        """Return the range of each of `rows` that has more than 8 bits a value, in its own unit."""
        column = self.table["extremes"]
        rows = rows[column.is_valid().to_numpy()[rows]]
        return dict(zip(rows.tolist(), column.take(rows).to_pylist(), strict=True))

    def count_flattened(self, rows: Rows) -> int:
        """Return how many of `rows` show something that the range leaves with almost no levels."""
        if not (ranges := [*self.extremes(rows).values()]) or not self.pixels.low:
            return 0
        low, high, ends = np.array(self.pixels.low), np.array(self.pixels.high), np.array(ranges)
        shown, own = np.ptp(ends.clip(low, high), axis=1), np.ptp(ends, axis=1)
        is_flat = ~(shown * 255 >= LEAST_LEVELS * (high - low)).any(axis=1)
        return int((is_flat & (own > 0).any(axis=1)).sum())

    def digests(self) -> NDArray[np.int64]:
        """Return a number for each image, which is equal for images with equal pixels."""
        return self.table["digest"].to_numpy()

    def byte_counts(self) -> NDArray[np.int64]:
        """Return the bytes that each image takes as it is stored. An unreadable one takes none."""
        return pc.binary_length(self.table["content"]).to_numpy()

    def original_shapes(self) -> NDArray[np.int64]:
        """Return each upright image's height and width before shrinking, as (images, 2)."""
        return _original_shapes(self.table)

    def read(self, batches: Iterable[Rows]) -> Iterator[list[Pixels]]:
        """Yield each batch's images as (height, width, bands). A grey one may have one band.

        Encoded ones are decoded ahead.
        """
        if self.is_encoded:
            return map_ahead(self._decoded, batches, int(os.environ.get("OMP_NUM_THREADS", 2)))
        return map(self._viewed, batches)

    def _viewed(self, rows: Rows) -> list[Pixels]:
        found = zip(self._content.take(rows), self._shapes[rows].tolist(), strict=True)
        return [pixels.reshape(height, width, -1) for pixels, (height, width) in found]

    def _decoded(self, rows: Rows) -> list[Pixels]:
        files = (file.tobytes() for file in self._content.take(rows))
        return [self.pixels.decode(file, self._asked_side, self._whole)[0] for file in files]


def _build(
    listing: ImageListing, side: int, entry: Path, pixels: PixelFormat | None
) -> Iterator[pa.RecordBatch]:
    count, sample = len(listing.table), _sample(listing)
    pixels = pixels or _usual_format(sample)
    work = partial(_ingest, side=side, pixels=pixels, whole=listing.whole)
    encoded, size = _choose_form(partial(work, sample), count, side * side * pixels.bands)
    evict_for(entry, size)
    if encoded:
        logger.info("Decoded, the images would fill over half the cache, so they stay encoded")
    named, rows = _named(listing), _BATCH_ROWS * 3 // max(3, pixels.bands)
    chunks = iter(lambda: list(islice(named, rows)), [])
    work = partial(work, encoded=encoded)
    batches = map_ahead(work, chunks, pa.cpu_count(), processes=count > _ROWS_WORTH_PROCESSES)
    return with_progress(batches, count, f"Decoding {count:,} images into the cache", len)


def _usual_format(sample: Sequence[tuple[str, Source]]) -> PixelFormat:
    """Return the format with the bands that most of the images have, and with their range."""
    warnings.filterwarnings("ignore", module="PIL|pydicom")
    ranges, libraries = defaultdict[int, list[Range | None]](list), set[str]()
    for _, source in sample:
        with suppress(Exception):  # Its row will say what is wrong with it.
            values = read_values(_require_file(source))
            ranges[count_bands(values)].append(_extremes_if_wide(values))
            libraries.update(libraries_for(source, values))
    bands = max(ranges, key=lambda count: (len(ranges[count]), count == 3), default=3)
    low, high = common_range(list(filter(None, ranges[bands])))
    return PixelFormat(bands, low, high, tuple(sorted(libraries)))


def _choose_form(
    ingest_sample: Callable[..., pa.RecordBatch], count: int, square_bytes: int
) -> tuple[bool, int]:
    """Return whether to keep `count` images encoded, and the bytes that the store will take."""
    limit = cache_limit()
    if count * square_bytes * MAX_ASPECT <= limit / 2:
        return False, 0
    for encoded in (False, True):
        sample = ingest_sample(encoded=encoded)
        size = sample.nbytes * count // len(sample)
        if size <= (limit if encoded else limit / 2):
            return encoded, size
    raise UserError(
        f"even encoded, the images need about {filesize.decimal(size)}, and the cache may take "
        f"{filesize.decimal(limit)}; raise TUNEKIT_CACHE_LIMIT, or lower image_size"
    )


def usual_side(listing: ImageListing) -> int:
    """Return the median shorter side in a sample of the images, or the longer for whole ones."""
    sample = _sample(listing)
    shapes = _original_shapes(_ingest(sample, 8, _usual_format(sample), encoded=False))
    sides = shapes.max(axis=1) if listing.whole else shapes.min(axis=1)
    return int(np.median(sides[sides > 0])) if sides.any() else 0


def usual_bands(listing: ImageListing) -> int:
    """Return the channels that a model needs for a listing's images."""
    return _usual_format(_sample(listing)).bands


def _original_shapes(rows: pa.Table | pa.RecordBatch) -> NDArray[np.int64]:
    sides = [rows[name].to_numpy() for name in ("original_height", "original_width")]
    return np.stack(sides, axis=1).astype(np.int64)


def _sample(listing: ImageListing) -> list[tuple[str, Source]]:
    return list(islice(_named(listing), 0, None, max(1, len(listing.table) // _SAMPLED_ROWS)))


def _named(listing: ImageListing) -> Iterator[tuple[str, Source]]:
    batches = listing.table.select(["name"]).to_batches(_BATCH_ROWS)
    names = (name for batch in batches for name in batch[0].to_pylist())
    return zip(names, listing.images(), strict=True)


def _ingest(
    images: Sequence[tuple[str, Source]],
    side: int,
    pixels: PixelFormat,
    encoded: bool,
    whole: bool = False,
) -> pa.RecordBatch:
    """Return a row for each named image. `content` is its pixels, or an image file if `encoded`."""
    warnings.filterwarnings("ignore", module="PIL|pydicom")
    rows = [_row(name, source, side, pixels, encoded, whole) for name, source in images]
    about = {"encoded": str(encoded), "whole": str(whole), "pixels": json.dumps(pixels.to_config())}
    return pa.RecordBatch.from_pylist(rows, _SCHEMA.with_metadata(about))


def why_unreadable(name: str, error: Exception) -> str:
    """Return the reason to skip an image that raised `error`.

    Raises `UserError` for an image that is sound, and so is never skipped, but that is too large
    or needs a library.
    """
    if isinstance(error, TooManyPixels):
        limit = f"the limit of {error.limit}"
        raise UserError(f"the image {name} is past {limit}; shrink it or remove it") from None
    if isinstance(error, MissingLibrary):
        raise UserError(f"cannot read {name}: {error}") from None
    unknown = isinstance(error, UnidentifiedImageError)
    return "not an image" if unknown else getattr(error, "strerror", None) or printable(error)


def pixel_digest(pixels: bytes, width: int) -> int:
    """Return a number that identifies an image's pixels and its width."""
    return int.from_bytes(hashlib.sha256(pixels).digest()[:7]) ^ width


def _row(
    name: str, source: Source, side: int, pixels: PixelFormat, encoded: bool, whole: bool
) -> dict[str, Any]:
    try:
        if (values := pixels.values(_require_file(source))) is None:
            image, original = decode(source, side, whole)
        else:
            image, original = pixels.scaled(values, side, whole), values.shape[:2]
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        return _UNREADABLE | {"error": why_unreadable(name, error)}
    height, width, bands = image.shape
    content = (_as_grey_if_colourless(image) if bands == 3 else image).tobytes()
    return {
        "content": _smallest_file(source, image) if encoded else content,
        "height": height,
        "width": width,
        "original_height": original[0],
        "original_width": original[1],
        "digest": pixel_digest(content, width),
        "extremes": _extremes_if_wide(values),
    }


def _require_file(source: Source) -> Source:
    if not isinstance(source, bytes) and is_pipe(source):
        raise ValueError("not a file")
    return source


def _extremes_if_wide(values: np.ndarray | None) -> Range | None:
    return None if values is None or values.dtype == np.uint8 else extremes(values)


def _as_grey_if_colourless(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Keep one of three equal channels, which is smaller, and equals a grey file of the picture."""
    middle = image[len(image) // 2, image.shape[1] // 2].tolist()
    return image[..., :1] if len(set(middle)) == 1 and (image == image[..., :1]).all() else image


def _smallest_file(source: Source, image: NDArray[np.uint8]) -> bytes:
    """Return the file itself or the shrunk image as a file. Both decode to the same pixels."""
    original = source if isinstance(source, bytes) else Path(source).read_bytes()
    if len(original) < image.nbytes / 2:
        return original
    return min(original, image_file(image), key=len)
