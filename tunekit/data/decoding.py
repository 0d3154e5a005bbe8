"""Decode image files and NumPy's files, within a limit on their size.

Exported winners copy this module, so it imports nothing else from tunekit.
"""

import io
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

Source = str | Path | bytes
"""An image is given as a file's path, or as the file's content."""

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
IMAGE_SUFFIXES = (*chain(*_SUFFIXES.values()), ".heic", ".heif", ".dcm", ".dicom")

_EXTRAS = {"pillow_heif": "heic", "pydicom": "dicom", "nibabel": "nifti"}
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_WIDEST_NUMBER = 8
_HEADER_BYTES = 1 << 14

for _name in ("PIL", "tifffile"):  # They would print a line for each file that they find odd.
    logging.getLogger(_name).addHandler(logging.NullHandler())


class TooManyPixels(Exception):
    """An image or an array is past `MAX_PIXELS`."""

    limit = f"{MAX_PIXELS // 10**6} million pixels"


class MissingLibrary(Exception):
    """A file is of a kind that only an optional library reads."""


def import_library(name: str) -> Any:
    """Import a library that only some files need. Raises `MissingLibrary`, with the remedy."""
    try:
        return import_module(name)
    except ImportError as error:
        # The public index has another project called tunekit, so the command names the library.
        what = f"tunekit's extra `{_EXTRAS[name]}`" if name in _EXTRAS else name
        raise MissingLibrary(f"it takes {what} to read it; run: pip install {name}") from error


def as_file(source: Source) -> IO[bytes] | str:
    """Return what a library opens: a path, or a stream."""
    return io.BytesIO(source) if isinstance(source, bytes) else str(source)


def first_bytes(source: Source, count: int = 132) -> bytes:
    """Return the start of a file, which tells its format. A `count` of -1 gives all of it."""
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream:
        return stream.read(count)


def is_heic(start: bytes) -> bool:
    """Whether a file with these `first_bytes` is a HEIC photo."""
    return start[4:8] == b"ftyp" and any(brand in start[8:48] for brand in _HEIC_BRANDS)


@contextmanager
def open_image(source: Source) -> Iterator[Image.Image]:
    """Open an image, and read only its header. Raises `TooManyPixels` and `MissingLibrary`."""
    opened: Image.Image
    try:
        opened = Image.open(as_file(source), formats=list(_SUFFIXES))
    except Image.DecompressionBombError as error:
        raise TooManyPixels from error
    except UnidentifiedImageError:
        if not is_heic(first_bytes(source)):
            raise
        opened = import_library("pillow_heif").HeifImageFile(as_file(source))
    with opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise TooManyPixels
        yield opened


def orientation_of(source: Source) -> int:
    """Return the EXIF orientation by which an image is turned when it is read. 1 is no turn."""
    try:
        with open_image(source) as opened:
            return opened.getexif().get(ExifTags.Base.Orientation, 1)
    except UnidentifiedImageError:
        return 1


def decode(
    source: Source, side: int, whole: bool = False
) -> tuple[NDArray[np.uint8], tuple[int, int]]:
    """Return an image's upright 8-bit pixels, and its height and width before shrinking.

    The pixels are (height, width, 1 or 3), and their shorter side is at most `side`. With `whole`,
    the longer side is at most `side`, and nothing is cut off.
    """
    with open_image(source) as opened:
        width, height = opened.size
        least = max(1, side * min(opened.size) // max(opened.size)) if whole else side
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, for less work.
        opened.draft(None, (least, least))
        drafted = opened.size
        ImageOps.exif_transpose(opened, in_place=True)
        original = (height, width) if opened.size == drafted else (width, height)
        return np.atleast_3d(shrunk(_eight_bit(opened), side, whole)), original


def shrunk(image: Image.Image, side: int, whole: bool) -> NDArray[np.uint8]:
    """Return the pixels of an 8-bit image, at the size that `decode` describes."""
    return np.asarray((_shrink_whole if whole else _shrink)(image, side))


def band_mixture(bands: int) -> NDArray[np.float32]:
    """Return each band's share in red, in green and in blue, as (3, bands).

    Four bands are mostly colours and infrared. Others are spread from red to blue, like a
    spectrum, so that no two look alike.
    """
    if bands == 2:
        shares = np.array([[1, 0], [1, 1], [0, 1]])
    elif bands == 4:
        shares = np.column_stack([np.eye(3), np.full(3, 1 / 3)])
    else:
        shares = (1 - abs(np.arange(3)[:, None] - np.linspace(0, 2, bands))).clip(0)
    return (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32)


def in_colour(pixels: NDArray[np.uint8]) -> Image.Image:
    """Return pixels of (height, width, bands) as an RGB image, in which every band shows."""
    if (bands := pixels.shape[2]) in (1, 3):
        return Image.fromarray(pixels.repeat(3 // bands, axis=2))
    return Image.fromarray((pixels @ band_mixture(bands).T).round().astype(np.uint8))


def square(pixels: NDArray[np.uint8], side: int, shift: float = 0.5) -> NDArray[np.uint8]:
    """Return the largest square of an image, resized to `side`.

    A `shift` of 0 takes it from the start of the longer side, and 1 from its end.
    """
    height, width, _ = pixels.shape
    own = min(height, width)
    top, left = round((height - own) * shift), round((width - own) * shift)
    kept = pixels[top : top + own, left : left + own]
    if own == side:
        return kept
    images = map(Image.fromarray, [kept] if kept.shape[2] == 3 else np.moveaxis(kept, 2, 0))
    resized = (image.resize((side, side), Image.Resampling.BILINEAR) for image in images)
    return np.dstack([np.asarray(image) for image in resized])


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


def mapped(file: str | Path) -> np.ndarray | np.lib.npyio.NpzFile:
    """Open a .npy or .npz file, without unpickling or unpacking anything."""
    with Path(file).open("rb") as stream:
        if stream.peek().startswith(npy.MAGIC_PREFIX):
            _numbers(stream)
    return np.load(file, mmap_mode="r", allow_pickle=False)


def unpack(archive: np.lib.npyio.NpzFile, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the named arrays of an archive, whose headers are checked first.

    Raises `TooManyPixels` if together they are past the limit, and `ValueError` for damage.
    """
    assert archive.zip is not None
    members = {name: f"{name}.npy" for name in names}
    if sum(_numbers_in(archive.zip, member) for member in members.values()) > MAX_PIXELS:
        raise TooManyPixels
    return {name: archive[member] for name, member in members.items()}


def _numbers_in(archive: ZipFile, member: str) -> float:
    # Python unpacks bzip2 and LZMA without a bound, however little is asked for.
    if archive.getinfo(member).compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError("it is not compressed as NumPy does it")
    with archive.open(member) as stream:
        return _numbers(stream)


def _numbers(stream: IO[bytes]) -> float:
    """Return how many numbers an array's header promises. A very wide one counts as several."""
    start = io.BytesIO(stream.read(_HEADER_BYTES))
    is_first = npy.read_magic(start) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(start)
    if min(shape, default=0) < 0:  # Mapping such a file can end the process.
        raise ValueError(f"its shape is {shape}")
    return math.prod(shape) * max(1, dtype.itemsize / _WIDEST_NUMBER)
