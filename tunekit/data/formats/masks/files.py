"""Read a mask file as it is, before anyone says what its values mean."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tunekit.data.decoding import Source, open_image
from tunekit.data.formats.array_files import MASK_KEYS, read_array
from tunekit.data.formats.tree import VOLUME_SUFFIXES

MAX_VALUES = 256
GREY_STEP = 0x010101
"""The step from one grey to the next, among packed colours."""

_JPEG_TINT = 24
_WHITE = 0xFFFFFF
_INKS = (0, _WHITE)


class MaskFile(NamedTuple):
    """The pixels of one mask, and the values that occur in it."""

    places: NDArray[np.uint8]
    """The position of each pixel's value in the lists below."""
    indexes: list[int | None]
    """The index of each value, or None for a colour that is not grey."""
    colours: list[int | None]
    """The colour of each, as 0xRRGGBB. Values too rare to be listed share a None in both lists."""
    counts: list[int]
    kind: str
    """The kind of file: `index`, `palette`, `rgb`, or `jpeg`, whose values cannot be trusted."""


class MaskSource(Protocol):
    """A mask that has not been read yet."""

    @property
    def name(self) -> str:
        """What messages call it."""

    def read(self) -> MaskFile:
        """Read or draw it. Raises `ValueError` if it cannot be a mask."""


class SavedMask(NamedTuple):
    """A mask that is a file of its own."""

    name: str
    file: str

    def read(self) -> MaskFile:
        return read_mask(self.file)


def read_painted(source: Source) -> NDArray[np.bool_]:
    """Return the pixels of the one object in a mask: those nearer its brightest value than 0."""
    mask = read_mask(source)
    values = zip(mask.indexes, mask.colours, strict=True)
    levels = np.array([max((c or 0).to_bytes(3)) if i is None else i for i, c in values])
    return (levels > levels.max() / 2)[mask.places]


def read_mask(file: Source) -> MaskFile:
    """Read an image or an array as a mask. Raises `ValueError` if it cannot be one."""
    if isinstance(file, str) and file.lower().endswith(VOLUME_SUFFIXES):
        return indexed(_without_channel(read_array(file, MASK_KEYS)), "index")
    with open_image(file) as image:
        if image.format == "TIFF" and (pages := getattr(image, "n_frames", 1)) > 1:
            raise ValueError(f"it has {pages} pages; save a volume as .npy")
        is_jpeg = image.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":
            mask = indexed(np.asarray(image), "palette")
            palette, listed = np.zeros((MAX_VALUES, 3), np.uint8), image.getpalette() or []
            palette.flat[: len(listed)] = listed
            return mask._replace(colours=_packed(palette)[np.array(mask.indexes)].tolist())
        if len(image.getbands()) == 1:
            pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
            return indexed(pixels, "jpeg" if is_jpeg else "index")
        return _coloured(image, is_jpeg)


def _coloured(image: Image.Image, is_jpeg: bool) -> MaskFile:
    """Read a mask of colours. A wholly transparent pixel is black, whatever lies under it."""
    pixels = np.asarray(image.convert("RGBA"))
    if is_jpeg and np.ptp(pixels[..., :3], axis=2).max() <= _JPEG_TINT:
        return indexed(pixels[..., 1], "jpeg")
    packed, alpha = _packed(pixels), pixels[..., 3]
    if not alpha.all() and len(paint := np.unique(packed[alpha > 0])) == 1 and paint[0] in _INKS:
        # Only the alpha channel has the mask.
        packed, alpha = np.full_like(packed, _WHITE), alpha > alpha.max() / 2
    places, colours, counts = _tabulated(packed * (alpha > 0))
    indexes = [None if c is None or c % GREY_STEP else c // GREY_STEP for c in colours]
    return MaskFile(places, indexes, colours, counts, "jpeg" if is_jpeg else "rgb")


def indexed(values: np.ndarray, kind: str = "index") -> MaskFile:
    """Return the mask of an array of whole numbers. Raises `ValueError` for other numbers."""
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise ValueError("its values are not whole numbers")
    places, indexes, counts = _tabulated(values if values.dtype == np.uint8 else values.astype(int))
    colours = [i * GREY_STEP if i is not None and 0 <= i < MAX_VALUES else None for i in indexes]
    return MaskFile(places, indexes, colours, counts, kind)


def _tabulated(values: np.ndarray) -> tuple[NDArray[np.uint8], list[int | None], list[int]]:
    if values.dtype == np.uint8:
        counts = np.bincount(values.ravel())
        places = ((counts > 0).cumsum() - 1).astype(np.uint8)[values]
        return places, [*np.flatnonzero(counts).tolist()], counts[counts > 0].tolist()
    found, counts = np.unique(values, return_counts=True)
    places = np.searchsorted(found, values)
    if len(found) <= MAX_VALUES:
        return places.astype(np.uint8), found.tolist(), counts.tolist()
    order = np.argsort(-counts, kind="stable")
    common, rare = np.split(order, [MAX_VALUES - 1])
    places = np.argsort(order).clip(max=len(common)).astype(np.uint8)[places]
    return (
        places,
        [*found[common].tolist(), None],
        [*counts[common].tolist(), int(counts[rare].sum())],
    )


def _packed(pixels: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def _without_channel(values: np.ndarray) -> np.ndarray:
    """Drop an axis of length 1 at either end, which is a channel."""
    if values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim not in (2, 3):
        raise ValueError(f"its shape is {values.shape}; a mask has one class for each pixel")
    return values
