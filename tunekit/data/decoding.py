"""An image file, in whatever mode it was saved, as upright 8-bit grey or RGB pixels."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Source = str | Path | bytes
"""A file, or its content."""

MAX_PIXELS = 120_000_000
MAX_ASPECT = 3
"""A longer image keeps only its middle."""

_SUFFIXES = {
    "JPEG": [".jpg", ".jpeg", ".jpe", ".jfif"],
    "PNG": [".png"],
    "WEBP": [".webp"],
    "AVIF": [".avif"],
    "BMP": [".bmp"],
    "GIF": [".gif"],
    "TIFF": [".tif", ".tiff"],
    "PPM": [".ppm", ".pgm", ".pbm"],
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)


class TooManyPixels(Exception):
    pass


def decode(source: Source, side: int) -> tuple[NDArray[np.uint8], int]:
    """Pixels, (height, width, 1 or 3), whose shorter side is at most `side`; and what it was."""
    try:
        opened = Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=list(_SUFFIXES)
        )
    except Image.DecompressionBombError as error:
        raise TooManyPixels from error
    with opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise TooManyPixels
        original_side = min(opened.size)
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, for less work.
        opened.draft(None, (side, side))
        ImageOps.exif_transpose(opened, in_place=True)
        return np.atleast_3d(np.asarray(_shrink(_eight_bit(opened), side))), original_side


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        full = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray((values * (255 / full)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _shrink(image: Image.Image, side: int) -> Image.Image:
    shorter = min(image.size)
    if shorter <= side and max(image.size) <= shorter * MAX_ASPECT:
        return image
    width, height = (min(length, shorter * MAX_ASPECT) for length in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    scale = min(1, side / shorter)
    size = round(width * scale), round(height * scale)
    box = left, top, left + width, top + height
    return image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=3)
