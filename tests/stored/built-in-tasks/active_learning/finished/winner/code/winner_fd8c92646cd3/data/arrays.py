"""Arrays in NumPy's files. What a header promises is checked before anything is unpacked."""

import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy

from winner_fd8c92646cd3.data.decoding import MAX_PIXELS, TooManyPixels

_WIDEST_NUMBER, _HEADER_BYTES = 8, 1 << 14


def mapped(file: str | Path) -> np.ndarray | np.lib.npyio.NpzFile:
    """Without unpickling or unpacking anything."""
    with Path(file).open("rb") as stream:
        if stream.peek().startswith(npy.MAGIC_PREFIX):
            _numbers(stream)
    return np.load(file, mmap_mode="r", allow_pickle=False)


def unpack(archive: np.lib.npyio.NpzFile, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Raises `TooManyPixels` if together they are past the limit, and `ValueError` for damage."""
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
    start = io.BytesIO(stream.read(_HEADER_BYTES))
    is_first = npy.read_magic(start) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(start)
    if min(shape, default=0) < 0:  # Mapping such a file can end the process.
        raise ValueError(f"its shape is {shape}")
    return math.prod(shape) * max(1, dtype.itemsize / _WIDEST_NUMBER)
