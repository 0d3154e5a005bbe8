"""The image store: every image of a data set, in one memory-mapped Arrow file."""

import hashlib
import io
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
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
from tunekit.data.decoding import MAX_PIXELS, Source, TooManyPixels, decode
from tunekit.data.files import is_pipe, printable
from tunekit.data.formats.listing import ImageListing
from tunekit.data.parallel import map_ahead
from tunekit.data.splits import Rows
from tunekit.errors import UserError
from tunekit.progress import with_progress

logger = logging.getLogger(__name__)

Pixels = NDArray[np.uint8]

_VERSION = 2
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
    }
)
_UNREADABLE = dict.fromkeys(_SCHEMA.names, 0) | {"content": b""}


def stored_side(image_size: int) -> int:
    """Return the side to store for a model's `image_size`: a quarter more, so crops stay sharp."""
    return image_size * 5 // 4


class ImageStore:
    """The decoded images of a listing. Row i holds image i, or the reason why it is unreadable."""

    def __init__(self, entry: Path, side: int) -> None:
        """Open a store that has been built. Raises `OSError` or `ArrowInvalid` if it has not."""
        self.entry, self._asked_side = entry, side
        self.table = table = map_table(entry / _FILE)
        mark_used(entry)
        self.is_encoded = table.schema.metadata[b"encoded"] == b"True"
        self._whole = table.schema.metadata[b"whole"] == b"True"
        self._content = Blobs(table["content"])
        self._shapes = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
        self.side = int(self._shapes.min(axis=1).max())
        """The largest shorter side. It is less than was asked if all images are small."""

    @classmethod
    def of(cls, listing: ImageListing, side: int, cache: Path) -> "ImageStore":
        """Return the store of a listing's images at `side` pixels, and build it if need be."""
        files = digest(file_stamps(listing.files))
        key = digest([_VERSION, side, listing.whole, len(listing.table), files])
        entry = cache / "images" / key
        cached_table(entry / _FILE, partial(_build, listing, side, entry))
        store = cls(entry, side)
        evict_for(entry, store.table.nbytes)
        return store

    def digests(self) -> NDArray[np.int64]:
        """Return a number for each image, which is equal for images with equal pixels."""
        return self.table["digest"].to_numpy()

    def original_shapes(self) -> NDArray[np.int64]:
        """Return each upright image's height and width before shrinking, as (images, 2)."""
        return _original_shapes(self.table)

    def read(self, batches: Iterable[Rows]) -> Iterator[list[Pixels]]:
        """Yield each batch's images as (height, width, 1 or 3). Encoded ones are decoded ahead."""
        if self.is_encoded:
            return map_ahead(self._decoded, batches, int(os.environ.get("OMP_NUM_THREADS", 2)))
        return map(self._viewed, batches)

    def _viewed(self, rows: Rows) -> list[Pixels]:
        found = zip(self._content.take(rows), self._shapes[rows].tolist(), strict=True)
        return [pixels.reshape(height, width, -1) for pixels, (height, width) in found]

    def _decoded(self, rows: Rows) -> list[Pixels]:
        files = self._content.take(rows)
        return [decode(file.tobytes(), self._asked_side, self._whole)[0] for file in files]


def _build(listing: ImageListing, side: int, entry: Path) -> Iterator[pa.RecordBatch]:
    count = len(listing.table)
    encoded, size = _choose_form(listing, side)
    evict_for(entry, size)
    if encoded:
        logger.info("Decoded, the images would fill over half the cache, so they stay encoded")
    named = _named(listing)
    chunks = iter(lambda: list(islice(named, _BATCH_ROWS)), [])
    work = partial(_ingest, side=side, encoded=encoded, whole=listing.whole)
    batches = map_ahead(work, chunks, pa.cpu_count(), processes=count > _ROWS_WORTH_PROCESSES)
    return with_progress(batches, count, f"Decoding {count:,} images into the cache", len)


def _choose_form(listing: ImageListing, side: int) -> tuple[bool, int]:
    """Return whether to keep the images encoded, and the bytes that the store will then take."""
    count, limit = len(listing.table), cache_limit()
    if count * side * side * 9 <= limit / 2:  # Even in colour and at their longest.
        return False, 0
    sample = _sample(listing)
    for encoded in (False, True):
        size = _ingest(sample, side, encoded, listing.whole).nbytes * count // len(sample)
        if size <= (limit if encoded else limit / 2):
            return encoded, size
    raise UserError(
        f"even encoded, the images need about {filesize.decimal(size)}, and the cache may take "
        f"{filesize.decimal(limit)}; raise TUNEKIT_CACHE_LIMIT, or lower image_size"
    )


def usual_side(listing: ImageListing) -> int:
    """Return the median shorter side in a sample of the images, or the longer for whole ones."""
    shapes = _original_shapes(_ingest(_sample(listing), side=8, encoded=False))
    sides = shapes.max(axis=1) if listing.whole else shapes.min(axis=1)
    return int(np.median(sides[sides > 0])) if sides.any() else 0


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
    images: Sequence[tuple[str, Source]], side: int, encoded: bool, whole: bool = False
) -> pa.RecordBatch:
    """Return a row for each named image. `content` is its pixels, or an image file if `encoded`."""
    warnings.filterwarnings("ignore", module="PIL")
    rows = [_row(name, source, side, encoded, whole) for name, source in images]
    about = {"encoded": str(encoded), "whole": str(whole)}
    return pa.RecordBatch.from_pylist(rows, _SCHEMA.with_metadata(about))


def why_unreadable(name: str, error: Exception) -> str:
    """Return the reason to skip an image that raised `error`.

    Raises `UserError` for an image that is sound but too large, which is never skipped.
    """
    if isinstance(error, TooManyPixels):
        limit = f"the limit of {MAX_PIXELS // 10**6} million pixels"
        raise UserError(f"the image {name} is past {limit}; shrink it or remove it") from None
    unknown = isinstance(error, UnidentifiedImageError)
    return "not an image" if unknown else getattr(error, "strerror", None) or printable(error)


def pixel_digest(pixels: bytes, width: int) -> int:
    """Return a number that identifies an image's pixels and its width."""
    return int.from_bytes(hashlib.sha256(pixels).digest()[:7]) ^ width


def _row(name: str, source: Source, side: int, encoded: bool, whole: bool) -> dict[str, Any]:
    if not isinstance(source, bytes) and is_pipe(source):
        return _UNREADABLE | {"error": "not a file"}
    try:
        image, (original_height, original_width) = decode(source, side, whole)
    except Exception as error:  # Pillow's decoders raise many kinds of error on a damaged file.
        return _UNREADABLE | {"error": why_unreadable(name, error)}
    height, width, _ = image.shape
    pixels = _as_grey_if_colourless(image).tobytes()
    return {
        "content": _smallest_file(source, image) if encoded else pixels,
        "height": height,
        "width": width,
        "original_height": original_height,
        "original_width": original_width,
        "digest": pixel_digest(pixels, width),
    }


def _as_grey_if_colourless(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Keep one of three equal channels, which is smaller, and equals a grey file of the picture."""
    middle = image[len(image) // 2, image.shape[1] // 2].tolist()
    return image[..., :1] if len(set(middle)) == 1 and (image == image[..., :1]).all() else image


def _smallest_file(source: Source, image: NDArray[np.uint8]) -> bytes:
    """Return the file itself or the shrunk image as PNG. Both decode to the same pixels."""
    original = source if isinstance(source, bytes) else Path(source).read_bytes()
    if len(original) < image.nbytes / 2:
        return original
    shrunk = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(shrunk, "PNG")
    return min(original, shrunk.getvalue(), key=len)
