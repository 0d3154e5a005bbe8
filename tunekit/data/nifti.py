"""Read and write NIfTI volumes. Exported winners copy this module."""

import gzip
import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from tunekit.data.decoding import MAX_PIXELS, Source, TooManyPixels, first_bytes, import_library

NIFTI_SUFFIXES = (".nii", ".nii.gz")

_LONGEST_HEADER = 64 << 20
_GZIP = b"\x1f\x8b"
_CLASSES = {348: "Nifti1Image", 540: "Nifti2Image"}
"""Each version of the format starts with the size of its header."""


def is_nifti(source: Source) -> bool:
    """Whether a file starts as NIfTI does, or is compressed, as no other volume's file is."""
    start = first_bytes(source, 4)
    return start.startswith(_GZIP) or _class_for(start) is not None


def read_nifti(source: Source) -> np.ndarray:
    """Return a volume as (slices, rows, columns), with any channels first. It is not resampled.

    Raises `TooManyPixels` past the limit, and `ValueError` if the file is not NIfTI.
    """
    image = _opened(source)
    if math.prod(image.shape) > MAX_PIXELS:
        raise TooManyPixels
    return np.asarray(image.dataobj).T


def nifti_file(mask: np.ndarray, like: Source) -> bytes:
    """Return a `.nii.gz` file of `mask`, which lies in space just as the volume `like` does."""
    image = _opened(like)
    return gzip.compress(type(image)(mask.T, image.affine).to_bytes(), compresslevel=1)


def _opened(source: Source) -> Any:
    """Return nibabel's image, of which only the header has been read."""
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    plain = io.BytesIO(content)
    stream = gzip.GzipFile(fileobj=plain) if content.startswith(_GZIP) else plain
    start = stream.read(max(_CLASSES))
    if (name := _class_for(start[:4])) is None:
        raise ValueError("it is not a NIfTI file")
    kind = getattr(import_library("nibabel"), name)
    header = kind.header_class(start[: kind.header_class.sizeof_hdr])
    if not 0 < header["vox_offset"] <= _LONGEST_HEADER:  # nibabel reads all that lies before it.
        raise ValueError(f"its header is empty, or past the limit of {_LONGEST_HEADER >> 20} MiB")
    stream.seek(0)
    return kind.from_stream(stream)


def _class_for(start: bytes) -> str | None:
    sizes = int.from_bytes(start, "little"), int.from_bytes(start, "big")
    return _CLASSES.get(min(sizes))
