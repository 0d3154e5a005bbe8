"""The image store: every image of a data set, decoded, in one memory-mapped Arrow file."""

import hashlib
import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from tunekit.data.blobs import Blobs, Rows
from tunekit.data.cache import cached_table, digest, file_stamps
from tunekit.data.decoding import MAX_PIXELS, TooManyPixels, decode
from tunekit.errors import UserError

logger = logging.getLogger(__name__)

_VERSION = 1
_BATCH_ROWS = 128
_DECODED = {
    "pixels": pa.large_binary(),
    "height": pa.int32(),
    "width": pa.int32(),
    "digest": pa.int64(),
    "error": pa.string(),
}


def stored_side(image_size: int) -> int:
    """The side to store for a model's `image_size`: a quarter more, so that crops stay sharp."""
    return image_size * 5 // 4


@dataclass(frozen=True)
class Listing:
    """What a format's reader found: a row for each image, and the images themselves."""

    table: pa.Table
    """A `name` for messages, and whatever columns the task needs."""
    images: Callable[[], Iterable[Path | bytes]]
    """In the order of the table. It is called only if the store has to be built."""
    files: Sequence[Path]
    """All that the images come from. When one changes, the store is built anew."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how the data was read."""


class ImageStore:
    """Row i holds image i of a listing, or the reason why it could not be read."""

    def __init__(self, listing: Listing, side: int, cache: Path) -> None:
        key = digest([_VERSION, side, len(listing.table), *file_stamps(listing.files)])
        table = cached_table(cache / "images" / f"{key}.arrow", lambda: _build(listing, side))
        self._pixels = Blobs(table["pixels"])
        self._shapes = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
        self.errors: pa.ChunkedArray = table["error"]
        self.digests: NDArray[np.int64] = table["digest"].to_numpy()
        """Equal for images whose pixels are equal."""
        self.side = int(self._shapes.min(axis=1).max())
        """Of what `squares` gives. It is less than was asked if all images are small."""

    def squares(self, rows: Rows, shifts: Iterable[float], out: NDArray[np.uint8]) -> None:
        """Fill `out`, of shape (rows, side, side, 3), with the largest square of each image.

        A shift of 0 takes the square from the start of the longer side, and 1 from its end.
        """
        images = zip(self._pixels.take(rows), self._shapes[rows].tolist(), shifts, strict=False)
        for place, (pixels, (height, width), shift) in enumerate(images):
            side = min(height, width)
            top, left = round((height - side) * shift), round((width - side) * shift)
            square = pixels.reshape(height, width, -1)[top : top + side, left : left + side]
            out[place] = square if side == self.side else _enlarge(square, self.side)


def _enlarge(square: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    image = Image.fromarray(square[..., 0] if square.shape[2] == 1 else square)
    return np.atleast_3d(np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)))


def _build(listing: Listing, side: int) -> Iterator[pa.RecordBatch]:
    logger.info("Decoding %s images, once for all trials", f"{len(listing.table):,}")
    named = zip(listing.table["name"].to_pylist(), listing.images(), strict=True)
    threads = pa.cpu_count()
    pending: deque[Future[pa.RecordBatch]] = deque()
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        warnings.filterwarnings("ignore", module="PIL")
        while chunk := list(islice(named, _BATCH_ROWS)):
            pending.append(pool.submit(_decode_batch, chunk, side))
            if len(pending) > threads:
                yield pending.popleft().result()
        for batch in pending:
            yield batch.result()


def _decode_batch(chunk: list[tuple[str, Path | bytes]], side: int) -> pa.RecordBatch:
    rows = [_decode_row(name, source, side) for name, source in chunk]
    return pa.RecordBatch.from_pylist(rows, pa.schema(_DECODED))


def _decode_row(name: str, source: Path | bytes, side: int) -> dict[str, Any]:
    try:
        image = decode(source, side)
    except TooManyPixels:
        limit = f"the limit of {MAX_PIXELS // 10**6} million pixels"
        raise UserError(f"the image {name} is past {limit}; shrink it or remove it") from None
    except Exception as error:  # Pillow's decoders raise many kinds of error on a damaged file.
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "not an image" if unknown else getattr(error, "strerror", None) or str(error)
        return {"pixels": b"", "height": 0, "width": 0, "digest": 0, "error": reason}
    height, width, channels = image.shape
    if channels == 3 and np.array_equal(image[..., 0], image[..., 1]):
        # Grey takes a third of the room, and then equals a grey file of the same picture.
        image = image[..., :1] if np.array_equal(image[..., 0], image[..., 2]) else image
    pixels = image.tobytes()
    identity = int.from_bytes(hashlib.sha256(pixels).digest()[:7]) ^ width
    return {"pixels": pixels, "height": height, "width": width, "digest": identity}
