"""The size at which a model sees an image, and the tiles into which a large one is cut.

This module is copied into exported winners, and does not import torch.
"""

import math
from collections.abc import Sequence
from itertools import product

ImageSize = int | Sequence[int]
"""The length of the longer side in pixels, or a height and a width."""

Window = tuple[slice, ...]
"""The pixels of a tile, along each axis of its image."""


def scaled_shape(shape: Sequence[int], image_size: ImageSize) -> tuple[int, ...]:
    """Return the height and width at which a model sees an image of `shape`."""
    if isinstance(image_size, int):
        return tuple(max(1, round(length * image_size / max(shape))) for length in shape)
    return tuple(image_size)


def longer_side(image_size: ImageSize) -> int:
    """Return the most pixels that a model sees along any side of an image."""
    return image_size if isinstance(image_size, int) else max(image_size)


def tile_shape(shape: Sequence[int], crop_size: int | None) -> tuple[int, ...]:
    """Return the shape that all tiles of an image have."""
    return tuple(min(length, crop_size or length) for length in shape)


def tile_windows(shape: Sequence[int], crop_size: int | None, overlap: float) -> list[Window]:
    """Return tiles that cover `shape` evenly, and share at least the share `overlap` of a side."""
    sides = tile_shape(shape, crop_size)
    return list(product(*(_spans(n, side, overlap) for n, side in zip(shape, sides, strict=True))))


def _spans(length: int, side: int, overlap: float) -> list[slice]:
    spare = length - side
    steps = math.ceil(spare / (side * (1 - overlap)))
    starts = [round(spare * step / max(1, steps)) for step in range(steps + 1)]
    return [slice(start, start + side) for start in starts]
