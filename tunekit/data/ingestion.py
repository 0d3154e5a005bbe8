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
from tunekit.errors import UserError

_SCHEMA = pa.schema(
    {
        "content": pa.large_binary(),
        "height": pa.int32(),
        "width": pa.int32(),
        "original_side": pa.int32(),
        "digest": pa.int64(),
        "error": pa.string(),
    }
)
_UNREADABLE = {"content": b"", "height": 0, "width": 0, "original_side": 0, "digest": 0}


def ingest(images: Sequence[tuple[str, Source]], side: int, encoded: bool) -> pa.RecordBatch:
    """A row for each named image. `content` is its pixels, or if `encoded` an image file."""
    warnings.filterwarnings("ignore", module="PIL")
    rows = [_row(name, source, side, encoded) for name, source in images]
    return pa.RecordBatch.from_pylist(rows, _SCHEMA.with_metadata({"encoded": str(encoded)}))


def _row(name: str, source: Source, side: int, encoded: bool) -> dict[str, Any]:
    try:
        image, original_side = decode(source, side)
    except TooManyPixels:
        limit = f"the limit of {MAX_PIXELS // 10**6} million pixels"
        raise UserError(f"the image {name} is past {limit}; shrink it or remove it") from None
    except Exception as error:  # Pillow's decoders raise many kinds of error on a damaged file.
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "not an image" if unknown else getattr(error, "strerror", None) or str(error)
        return _UNREADABLE | {"error": reason}
    height, width, _ = image.shape
    pixels = _without_idle_colour(image).tobytes()
    return {
        "content": _smallest_file(source, image) if encoded else pixels,
        "height": height,
        "width": width,
        "original_side": original_side,
        "digest": int.from_bytes(hashlib.sha256(pixels).digest()[:7]) ^ width,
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
