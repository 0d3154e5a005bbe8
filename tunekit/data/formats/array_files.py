"""Read volumes, masks and features from files of arrays, which are never allowed to run code."""

import math
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from tunekit.data.decoding import MAX_PIXELS, TooManyPixels, mapped, unpack
from tunekit.data.files import printable, some
from tunekit.data.nifti import NIFTI_SUFFIXES, read_nifti
from tunekit.errors import UserError

VOLUME_KEYS = ("image", "img", "volume", "vol", "data", "input", "x")
MASK_KEYS = ("mask", "label", "labels", "seg", "segmentation", "semantics", "target", "gt", "y")


def holds_several(archive: str) -> bool:
    """Whether an archive holds several arrays. A damaged one counts, so that reading names it."""
    with suppress(BadZipFile, NotImplementedError, OSError, ValueError), ZipFile(archive) as opened:
        return len(opened.namelist()) > 1
    return True


def read_array(file: str, keys: tuple[str, ...]) -> np.ndarray:
    """Return a file's array. In an archive, it is the one under one of `keys`, or the only one.

    Raises `TooManyPixels` past the limit, and `ValueError` if it holds no numbers.
    """
    loaded = read_nifti(file) if file.lower().endswith(NIFTI_SUFFIXES) else mapped(file)
    if not isinstance(loaded, np.ndarray):
        with loaded as archive:
            named = [name for key in keys for name in archive.files if name.lower() == key]
            if not named and len(archive.files) != 1:
                raise ValueError(f"it has {some(archive.files)}, and none of {some(list(keys), 3)}")
            name = (named or archive.files)[0]
            loaded = unpack(archive, [name])[name]
    if math.prod(loaded.shape) > MAX_PIXELS:
        raise TooManyPixels
    if loaded.dtype.kind not in "biuf" or not loaded.size:
        raise ValueError(f"it holds no numbers, but {loaded.dtype} of the shape {loaded.shape}")
    return np.asarray(loaded)


def map_array(file: str | Path) -> np.ndarray:
    """Return the array in a .npy file, memory-mapped. Raises `UserError` if there is none."""
    try:
        if not isinstance(array := mapped(file), np.ndarray):
            array.close()
            raise ValueError("it is an archive")
        return np.asarray(array)
    except FileNotFoundError:
        raise UserError(
            f"{printable(file)} has gone; was it moved, or the cache cleared?"
        ) from None
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways.
        raise UserError(
            f"{printable(file)} is truncated, or no array of numbers: {error}"
        ) from None
