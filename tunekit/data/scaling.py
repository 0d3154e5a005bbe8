"""Find the range of a data set's measurements, and scale them to bytes by it.

An image's values are (height, width, bands), with NaN where it has a gap. Exported winners copy
this module.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Range = tuple[tuple[float, ...], tuple[float, ...]]
"""The lowest values and the highest values. Each has one for all bands, or one for each band."""

LEAST_LEVELS = 8
"""An image that spans fewer of the 256 levels counts as nearly blank."""

_MEASURED_SIDE = 256
_ODD_PIXELS, _ODD_IMAGES = 0.002, 0.01
_USUAL_TOPS = (1.0, 255.0, 65535.0)


def extremes(values: np.ndarray) -> Range:
    """Return an image's range: one for grey or colour, and otherwise one for each band.

    A sensor's dead pixels do not widen it, but a small object does. A band of gaps has NaN.
    """
    ends = np.array([_extremes_of(band) for band in np.moveaxis(values, 2, 0)])
    if len(ends) == 3:
        ends = np.array([[np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])]])
    low, high = ends.T.tolist()
    return tuple(low), tuple(high)


def common_range(ranges: Sequence[Range]) -> Range:
    """Return the range that holds the `extremes` of all images but a few odd ones.

    Values that fill over half of a usual range, such as 0 to 1, get that one.
    """
    if not ranges:
        return (), ()
    low, high = zip(*(_common_ends(*band) for band in np.transpose(ranges, (2, 1, 0))), strict=True)
    return low, high


def to_bytes(band: np.ndarray, low: float, high: float) -> NDArray[np.uint8]:
    """Return the values from `low` to `high` as 0 to 255. Others are clipped, and a gap is 0."""
    scaled = band.astype(np.result_type(band, np.float32)).clip(low, high)
    scaled -= low
    scaled *= 255 / (high - low or 1)
    return np.nan_to_num(scaled, copy=False).round().astype(np.uint8)


def thinned(band: np.ndarray) -> np.ndarray:
    """Return enough of an image's pixels for its statistics."""
    step = math.ceil(max(band.shape[:2]) / _MEASURED_SIDE)
    return band[::step, ::step]


def _extremes_of(band: np.ndarray) -> tuple[float, float]:
    if not (sample := _finite(thinned(band))).size:
        return math.nan, math.nan
    low, high = np.quantile(sample.astype(float), [_ODD_PIXELS, 1 - _ODD_PIXELS], method="nearest")
    # What fills a square of four pixels is part of the scene, however small it is.
    square = band[:-1, :-1], band[:-1, 1:], band[1:, :-1], band[1:, 1:]
    low = min(low, _finite(reduce(np.maximum, square)).min(initial=sample.max()))
    high = max(high, _finite(reduce(np.minimum, square)).max(initial=sample.min()))
    if low == high:  # Single pixels are all that it shows.
        low, high = _finite(band).min(), _finite(band).max()
    return float(low), float(high)


def _common_ends(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    if not _finite(lows).size:
        return 0.0, 1.0
    low = float(np.quantile(_finite(lows), _ODD_IMAGES, method="lower"))
    high = float(np.quantile(_finite(highs), 1 - _ODD_IMAGES, method="higher"))
    usual = (top for top in _USUAL_TOPS if low >= 0 and high <= top < 2 * (high - low))
    return next(((0.0, top) for top in usual), (low, high))


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)] if values.dtype.kind == "f" else values
