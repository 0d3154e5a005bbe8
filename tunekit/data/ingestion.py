"""Turn image files into rows of the store."""

import hashlib
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from tunekit.data.decoding import MAX_PIXELS, Source, TooManyPixels, decode
from tunekit.data.files import is_pipe, printable
from tunekit.errors import UserError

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


def ingest(
    images: Sequence[tuple[str, Source]], side: int, encoded: bool, whole: bool = False
) -> pa.RecordBatch:
    """A row for each named image. `content` is its pixels, or if `encoded` an image file."""
    warnings.filterwarnings("ignore", module="PIL")
    rows = [_row(name, source, side, encoded, whole) for name, source in images]
    about = {"encoded": str(encoded), "whole": str(whole)}
    return pa.RecordBatch.from_pylist(rows, _SCHEMA.with_metadata(about))


def why_unreadable(name: str, error: Exception) -> str:
    """Raises `UserError` for an image that is sound but too large, which is never skipped."""
    if isinstance(error, TooManyPixels):
        limit = f"the limit of {MAX_PIXELS // 10**6} million pixels"
        raise UserError(f"the image {name} is past {limit}; shrink it or remove it") from None
    unknown = isinstance(error, UnidentifiedImageError)
    return "not an image" if unknown else getattr(error, "strerror", None) or printable(error)


def pixel_digest(pixels: bytes, width: int) -> int:
    return int.from_bytes(hashlib.sha256(pixels).digest()[:7]) ^ width


def _row(name: str, source: Source, side: int, encoded: bool, whole: bool) -> dict[str, Any]:
    if not isinstance(source, bytes) and is_pipe(source):
        return _UNREADABLE | {"error": "not a file"}
    try:
        image, (original_height, original_width) = decode(source, side, whole)
    except Exception as error:  # Pillow's decoders raise many kinds of error on a damaged file.
        return _UNREADABLE | {"error": why_unreadable(name, error)}
    height, width, _ = image.shape
    pixels = _without_idle_colour(image).tobytes()
    return {
        "content": _smallest_file(source, image) if encoded else pixels,
        "height": height,
        "width": width,
        "original_height": original_height,
        "original_width": original_width,
        "digest": pixel_digest(pixels, width),
    }


def _without_idle_colour(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Grey takes a third of the room, and then equals a grey file of the same picture."""
    middle = image[len(image) // 2, image.shape[1] // 2].tolist()
    return image[..., :1] if len(set(middle)) == 1 and (image == image[..., :1]).all() else image


def _smallest_file(source: Source, image: NDArray[np.uint8]) -> bytes:
    """The file itself, or the shrunk image as PNG. Both decode to the same pixels."""
    original = source if isinstance(source, bytes) else Path(source).read_bytes()
    if len(original) < image.nbytes / 2:
        return original
    shrunk = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(shrunk, "PNG")
    return min(original, shrunk.getvalue(), key=len)
