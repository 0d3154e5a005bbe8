"""Read the values in TIFF, DICOM and 16-bit files, with all of their bits and bands.

Exported winners copy this module, so it imports only what is copied too.
"""

import io
import math
from itertools import islice
from typing import Any

import numpy as np
from PIL import ImageOps

from tunekit.data.decoding import (
    MAX_PIXELS,
    MissingLibrary,
    Source,
    TooManyPixels,
    as_file,
    first_bytes,
    import_library,
    is_heic,
    open_image,
    orientation_of,
)
from tunekit.data.scaling import thinned

MAX_BANDS = 256
MAX_BYTES = 10**9
"""The most that all bands of an image may unpack to."""

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_COLOURS = {0: 1, 1: 1, 3: 1, 5: 4}
"""The samples that make a colour, by photometric interpretation, where they are not three."""
_TIFF_ZERO_IS_WHITE = 0
_PNG_START, _PNG_GREY, _PNG_WITH_ALPHA = b"\x89PNG", 0, (4, 6)
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
"""The axes to flip for each EXIF orientation. From 5 on, the two axes are swapped first."""
_GAPS, _LOWEST = (-9999, -32767, -32768, -99999), np.float64(-1e30)
"""Geographic tools fill a gap with one of these, or with the lowest float."""
_SURE_ALPHA, _NEARLY_OPAQUE = 0.3, 0.98
_DEFLATED_DICOM = b"1.2.840.10008.1.2.1.99"
_RADIOGRAPHS = ("CR", "DX", "MG")


class TooManyBands(TooManyPixels):
    """An image is past `MAX_BANDS` or `MAX_BYTES`."""

    limit = f"{MAX_BANDS} bands or pages, and {MAX_BYTES // 10**9} GB for all of them unpacked"


def size_of_image(source: Source) -> tuple[int, int]:
    """Return an upright image's height and width, from its header."""
    if _is_dicom(start := first_bytes(source)):
        header = _open_dicom(source)
        return header.Rows, header.Columns
    if start.startswith(_TIFF_STARTS):
        with _open_tiff(source) as file:
            page = file.pages.first
            shape = file.series[0].shape if _has_a_page_a_row(file) else page.shaped[2:4]
            (height, width), orientation = shape[:2], page.tags.valueof("Orientation", 1)
    else:
        with open_image(source) as image:
            (width, height), orientation = image.size, orientation_of(source)
    return (width, height) if orientation in range(5, 9) else (height, width)


def read_values(source: Source, bands: int | None = None) -> np.ndarray | None:
    """Return an upright image's own values, as (height, width, bands), or None for an 8-bit photo.

    Tools tag a fourth band, such as near infrared, as alpha. It is kept if it does not look like
    alpha, or if the data set is known to have that many `bands`.
    """
    start = first_bytes(source)
    if _is_dicom(start):
        return _dicom(source)
    if start.startswith(_TIFF_STARTS):
        return _tiff(source, bands)
    if start.startswith(_PNG_START) and len(start) > 25:
        bits, colours = start[24:26]
        if bits == 16 and colours == _PNG_GREY:
            return _wide_grey(source)
        if bits == 16 or (colours in _PNG_WITH_ALPHA and bands != 3):
            return _png(source, bands)
    return _wide_grey(source) if start.startswith((b"P2", b"P5", b"Pf")) else None


def libraries_for(source: Source, values: np.ndarray | None) -> list[str]:
    """Return the optional modules that it takes to read a file, whose values are `values`."""
    if _is_dicom(start := first_bytes(source)):
        return ["pydicom"]
    if is_heic(start):
        return ["pillow_heif"]
    return [] if values is None else ["imagecodecs"]


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Return an array whose first axes are rows and columns, turned as an EXIF orientation says."""
    turned = values.swapaxes(0, 1) if orientation in range(5, 9) else values
    return np.flip(turned, _FLIPS.get(orientation, ()))


def _require_within_limits(pixels: int, bands: int, size: int) -> None:
    if pixels > MAX_PIXELS:
        raise TooManyPixels
    if bands > MAX_BANDS or size > MAX_BYTES:
        raise TooManyBands


def _without_alpha(values: np.ndarray, bands: int | None, is_png: bool) -> np.ndarray | None:
    """Drop the last band if it is alpha: even, a faint veil, or opaque in much of what shows.

    A PNG seldom holds a measurement there, so what is wholly clear counts too.
    """
    last = thinned(values[..., -1])
    opaque = np.iinfo(last.dtype).max if last.dtype.kind in "iu" else 1
    counted = last if is_png else last[last != 0]
    is_sharp = (counted == 0) | ((counted >= _NEARLY_OPAQUE * opaque) & (counted <= opaque))
    is_faint = last.min() > opaque / 2 and last.max() == opaque
    is_alpha = last.min() == last.max() or is_faint or is_sharp.mean() > _SURE_ALPHA
    if values.shape[2] == bands or not is_alpha:
        return values
    return None if values.dtype == np.uint8 else values[..., :-1]


def _wide_grey(source: Source) -> np.ndarray | None:
    with open_image(source) as image:
        if not image.mode.startswith(("I", "F")):
            return None
        return np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))


def _png(source: Source, bands: int | None) -> np.ndarray | None:
    """Read all bits of all channels. Pillow keeps only the upper 8 of a colour."""
    with open_image(source) as image:
        if first_bytes(source)[24] == 8:
            values = np.asarray(image)
        else:
            values = import_library("imagecodecs").png_decode(first_bytes(source, count=-1))
    values = upright(values, orientation_of(source))
    return values if values.shape[2] == 3 else _without_alpha(values, bands, is_png=True)


def _open_tiff(source: Source) -> Any:
    from tifffile import TiffFile  # Photos do without its import time.

    return TiffFile(as_file(source), is_ome=False)  # An OME header can name other files.


def _tiff(source: Source, bands: int | None) -> np.ndarray | None:
    with _open_tiff(source) as file:
        first, has_alpha = file.pages.first, False
        if _has_a_page_a_row(file):
            [height, width, count], size = file.series[0].shape, file.series[0].nbytes
            _require_within_limits(height * width, count, size)
            values = file.asarray(maxworkers=1)
        else:
            is_rgb = bands == first.samplesperpixel == 3  # Among photos, pages are no bands.
            pages = _full_size_pages(file)[: 1 if is_rgb else None]
            is_picture = len(pages) == 1 and first.imagedepth == 1
            extras = first.samplesperpixel - _TIFF_COLOURS.get(first.photometric, 3)
            if is_picture and extras <= 0 and first.dtype in (bool, np.uint8):
                return None
            has_alpha = is_picture and extras == 1
            values = np.concatenate([_bands_of(page) for page in pages], axis=2)
        values = upright(values, first.tags.valueof("Orientation", 1))
        gap = first.nodata if "GDAL_NODATA" in first.tags else None
    kept = _without_alpha(values, bands, is_png=False) if has_alpha else values
    return None if kept is None else _with_gaps(kept, gap)


def _has_a_page_a_row(file: Any) -> bool:
    """Whether it holds (height, width, bands) as `tifffile.imwrite` saves that by default."""
    if not file.is_shaped or file.pages.first.ndim != 2:
        return False
    shape = file.shaped_metadata[0]["shape"]
    return len(shape) == 3 and 1 < shape[2] < min(shape[:2])


def _full_size_pages(file: Any) -> list[Any]:
    """Return the pages that are bands of the image, and no thumbnails or masks."""
    found = [page.aspage() for page in islice(file.pages, MAX_BANDS + 1)]
    sides = found[0].shaped[2:4]
    pages = [page for page in found if page.shaped[2:4] == sides and not page.is_mask]
    count = sum(page.samplesperpixel * page.imagedepth for page in pages)
    size = sum(max(page.size, math.prod(page.chunks)) * page.dtype.itemsize for page in pages)
    _require_within_limits(math.prod(sides), max(count, len(found)), size)
    return pages


def _bands_of(page: Any) -> np.ndarray:
    planes = page.asarray(squeeze=False, maxworkers=1)
    values = np.moveaxis(planes, (2, 3), (0, 1)).reshape(*planes.shape[2:4], -1)
    if page.photometric == _TIFF_ZERO_IS_WHITE and values.dtype.kind == "u":
        return values.dtype.type(2**page.bitspersample - 1) - values
    return values * np.uint8(255) if values.dtype == bool else values


def _with_gaps(values: np.ndarray, gap: float | None) -> np.ndarray:
    """Return the values with NaN for the file's mark of a gap, or else for the usual marks."""
    if values.dtype.kind == "c":
        raise ValueError("its values are complex numbers; save their magnitude")
    if values.dtype == np.uint8 or (gap is None and values.dtype.kind == "u"):
        return values
    is_gap = np.isin(values, _GAPS if gap is None else gap) | (values < _LOWEST)
    return np.where(is_gap, np.float32(np.nan), values) if is_gap.any() else values


def _is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def _open_dicom(source: Source) -> Any:
    pydicom, content = import_library("pydicom"), first_bytes(source, count=-1)
    if _DEFLATED_DICOM in content:  # It would be unpacked without a bound.
        raise ValueError("it is a deflated DICOM file; save it with another transfer syntax")
    file = pydicom.dcmread(io.BytesIO(content))
    if "Rows" not in file:
        raise ValueError("it is a DICOM file without an image")
    if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it has {frames} frames; save a volume as NIfTI, and a clip as a video")
    pixels, samples = file.Rows * file.Columns, file.SamplesPerPixel
    _require_within_limits(pixels, samples, pixels * samples * file.BitsAllocated // 8)
    return file


def _dicom(source: Source) -> np.ndarray:
    """Read a single frame, in the units of its modality, and with higher values brighter."""
    file, library = _open_dicom(source), import_library("pydicom.pixels")
    if not library.get_decoder(syntax := file.file_meta.TransferSyntaxUID).is_available:
        raise MissingLibrary(f"it is compressed as {syntax.name}; run: pip install python-gdcm")
    values = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return library.apply_color_lut(values, file)
    top = 2**file.BitsStored - 1
    if file.PhotometricInterpretation == "MONOCHROME1":
        values = (top if values.dtype.kind == "u" else -1) - values
    if values.dtype != np.uint8:
        # A radiograph has no unit, and detectors differ in their bits.
        is_radiograph = file.get("Modality") in _RADIOGRAPHS
        values = values / top if is_radiograph else library.apply_modality_lut(values, file)
    return np.atleast_3d(values)
