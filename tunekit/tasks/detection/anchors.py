"""The levels of the pyramid and their anchors, from the sizes of the training boxes."""

from typing import Any

import numpy as np

_STRIDES = (4, 8, 16, 32, 64, 128)
_REACH = 8
"""A level finds boxes of up to this many strides."""
_SMALL = 8
"""The side in pixels below which a box falls between the points of a stride of 8."""
_LEAST_SPREAD, _SIZES_PER_LEVEL = 1.3, 2


def fit_anchors(sides: np.ndarray) -> dict[str, Any]:
    """`strides`, the `sizes` for each, and the `ratios` of height to width.

    `sides` has each box's width and height, in the pixels that the model sees.
    """
    sides = sides.astype(np.float64).clip(1)
    small, large = np.percentile(np.sqrt(sides.prod(axis=1)), [2, 98])
    small, large = _spread(small, large)
    finest = max([8 if small >= _SMALL else 4, *(s for s in _STRIDES[:4] if 4 * s <= small)])
    strides = [s for s in _STRIDES if s == finest or (s > finest and s * _REACH / 2 < large)]
    sizes = np.geomspace(small, large, len(strides) * _SIZES_PER_LEVEL + 1)
    middles = np.sqrt(sizes[1:] * sizes[:-1]).round(1).reshape(len(strides), -1)
    flat, tall = _spread(*np.percentile(sides[:, 1] / sides[:, 0], [10, 90]))
    ratios = np.geomspace(flat, tall, 3).round(3)
    return {"strides": strides, "sizes": middles.tolist(), "ratios": ratios.tolist()}


def _spread(low: float, high: float) -> tuple[float, float]:
    """Alike boxes still vary once they are zoomed and cropped."""
    middle = (low * high) ** 0.5
    return min(low, middle / _LEAST_SPREAD), max(high, middle * _LEAST_SPREAD)
