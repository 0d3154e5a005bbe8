"""An image file, in whatever mode it was saved, as upright 8-bit grey or RGB pixels."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Source = str | Path | bytes
"""A file, or its content."""

MAX_PIXELS = 120_000_000
MAX_ASPECT = 3
"""A longer image keeps only its middle, unless it is wanted whole."""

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


@contextmanager
def open_image(source: Source) -> Iterator[Image.Image]:
    """Only its header has been read. Raises `TooManyPixels`."""
    try:
        opened = Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=list(_SUFFIXES)
        )
    except Image.DecompressionBombError as error:
        raise TooManyPixels from error
    with opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise TooManyPixels
        yield opened


def decode(
    source: Source, side: int, whole: bool = False
) -> tuple[NDArray[np.uint8], tuple[int, int]]:
    """Pixels, (height, width, 1 or 3), and the upright image's own height and width.

    The shorter side is at most `side`; of a `whole` image, the longer is, and nothing is cut off.
    """
    with open_image(source) as opened:
        width, height = opened.size
        least = max(1, side * min(opened.size) // max(opened.size)) if whole else side
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, for less work.
        opened.draft(None, (least, least))
        drafted = opened.size
        ImageOps.exif_transpose(opened, in_place=True)
        original = (height, width) if opened.size == drafted else (width, height)
        image = (_shrink_whole if whole else _shrink)(_eight_bit(opened), side)
        return np.atleast_3d(np.asarray(image)), original


def in_colour(pixels: NDArray[np.uint8]) -> Image.Image:
    """An RGB picture of what `decode` gave."""
    return Image.fromarray(pixels.repeat(3 // pixels.shape[2], axis=2))


def square(pixels: NDArray[np.uint8], side: int, shift: float = 0.5) -> NDArray[np.uint8]:
    """The largest one, resized. A shift of 0 is the start of the longer side, and 1 its end."""
    height, width, channels = pixels.shape
    own = min(height, width)
    top, left = round((height - own) * shift), round((width - own) * shift)
    kept = pixels[top : top + own, left : left + own]
    if own == side:
        return kept
    image = Image.fromarray(kept[..., 0] if channels == 1 else kept)
    return np.atleast_3d(np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        full = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray((values * (255 / full)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _shrink_whole(image: Image.Image, side: int) -> Image.Image:
    scale = min(1, side / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)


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
