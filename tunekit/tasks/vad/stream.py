"""One stream of one video's features, read from its files a piece at a time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tunekit.data.arrays import mapped
from tunekit.data.files import printable
from tunekit.errors import UserError

SECONDS = "frame times"
"""The field of an extracted file that is no stream."""


@dataclass(frozen=True)
class Stream:
    """It keeps no file open, since a data set can have more than a process may."""

    files: list[str]
    """One, or one for each crop."""
    shape: list[int]
    """Snippets, crops and channels."""
    field: str | None = None
    """Its name within an extracted file."""

    def __getitem__(self, where: tuple[slice, int]) -> np.ndarray:
        span, crop = where
        array = map_array(self.files[crop if len(self.files) > 1 else 0])
        array = array[self.field] if self.field else array
        return array[span, crop % array.shape[1]] if array.ndim == 3 else array[span]


Streams = dict[str, Stream]


def map_array(file: str | Path) -> np.ndarray:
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
