"""Turn images that hold measurements into the bytes that a model takes.

Such images have more than 8 bits a value, or other bands than RGB, and one range scales the whole
data set. Exported winners copy this module, so it imports only what is copied too.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunekit.data.decoding import Source, decode, import_library, in_colour, shrunk
from tunekit.data.rasters import read_values
from tunekit.data.scaling import common_range, extremes, to_bytes

Decoded = tuple[NDArray[np.uint8], tuple[int, int]]
"""An image's pixels as (height, width, bands), and its height and width before shrinking."""


@dataclass(frozen=True)
class PixelFormat:
    """How the files of a data set become bytes. A winner keeps it as `pixels` in `model.json`."""

    bands: int = 3
    """The channels that the model takes. With 3, a grey image is repeated."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """The values that become 0 and 255, for all bands or for each.

    8-bit files are never scaled. Without a range, any other is scaled by its own.
    """
    libraries: tuple[str, ...] = ()
    """The optional modules that it takes to read the data set's files."""
    as_photos: bool = False
    """Whether every file is read as a photo, as it is for a winner that has no `pixels`."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "PixelFormat":
        """Return the format in a `model.json`."""
        written = config.get("pixels", {"as_photos": True}).items()
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in written}
        return cls(**fields)

    def to_config(self) -> dict[str, Any]:
        """Return the format as `model.json` has it, without the fields that say nothing."""
        fields = vars(self).items()
        return {k: list(v) if isinstance(v, tuple) else v for k, v in fields if v}

    def describe(self) -> str:
        """Return the bands and the range in words, or nothing for photos."""
        words = [] if self.bands == 3 else [f"{self.bands} bands"]
        if self.low:
            each = ", each band by its own range" if len(self.low) > 1 else ""
            words.append(
                f"values from {min(self.low):g} to {max(self.high):g} become 0 to 255{each}"
            )
        return "; ".join(words)

    def decode(self, source: Source, side: int, whole: bool = False) -> Decoded:
        """Return what `decoding.decode` does, but with this format's bands and range.

        Raises `ValueError` for an image with other bands.
        """
        if (values := self.values(source)) is None:
            return decode(source, side, whole)
        return self.scaled(values, side, whole), values.shape[:2]

    def values(self, source: Source) -> np.ndarray | None:
        """Return what `read_values` does. Raises `ValueError` for an image with other bands."""
        values = None if self.as_photos else read_values(source, self.bands)
        self.require_bands(values)
        return values

    def require_bands(self, values: np.ndarray | None) -> None:
        """Raise `ValueError` unless an image for which `read_values` gave `values` fits."""
        if (found := count_bands(values)) != self.bands:
            found_text, wanted = (
                "grey or RGB" if count == 3 else f"of {count} bands"
                for count in (found, self.bands)
            )
            raise ValueError(f"it is {found_text}, and the model's images are {wanted}")

    def scaled(self, values: np.ndarray, side: int, whole: bool) -> NDArray[np.uint8]:
        """Return an image's own values as bytes, at the size that `decoding.decode` describes."""
        bands: Any = np.moveaxis(values, 2, 0)
        if values.dtype != np.uint8:
            low, high = (self.low, self.high) if self.low else common_range([extremes(values)])
            if len(bands) == 3 and values.dtype == np.uint16 and (*low, *high) == (0, 65535):
                bands = (bands >> 8).astype(np.uint8)  # As Pillow shows a 16-bit photo.
            else:
                ends = (np.broadcast_to(each, len(bands)).tolist() for each in (low, high))
                bands = map(to_bytes, bands, *ends)
        return np.dstack([shrunk(Image.fromarray(band), side, whole) for band in bands])


def read_picture(source: Source, side: int) -> Image.Image:
    """Return any image as an RGB picture to look at. Measurements are scaled by their own range."""
    if (values := read_values(source)) is None:
        return in_colour(decode(source, side, whole=True)[0])
    return in_colour(PixelFormat().scaled(values, side, whole=True))


def count_bands(values: np.ndarray | None) -> int:
    """Return the channels that a model needs for what `read_values` gave: 3 for a grey image."""
    return 3 if values is None or values.shape[2] == 1 else values.shape[2]


def image_file(pixels: NDArray[np.uint8]) -> bytes:
    """Return a file that holds exactly these pixels: a PNG, or a TIFF for other bands than RGB."""
    file = io.BytesIO()
    if pixels.shape[2] in (1, 3):
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG")
    else:
        layout = {"photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}
        import_library("tifffile").imwrite(file, pixels, **layout)
    return file.getvalue()
