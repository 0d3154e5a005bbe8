"""Choose between two readings of the same labels, by which of them lies on something.

Some files do not say whether their boxes are corners or sizes, or which way up their image was.
Labels that are read rightly differ more from their surroundings than ones that lie anywhere.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageFilter

from tunekit.data.decoding import orientation_of
from tunekit.data.formats.shapes.geometry import Labels, Polygons, Rectangle, Region
from tunekit.data.pixels import read_picture
from tunekit.data.rasters import size_of_image, upright

T = TypeVar("T")

Sample = tuple[np.ndarray, Region, Region]
"""A small image, and what its labels cover in the first and in the second reading."""

SIDE = 96
"""The longer side, in pixels, at which images are compared with their labels."""

_MOST_IMAGES = 200
_MOST_OBJECTS = 8
_BY_CHANCE = 0.001
_RING = 7


def sample_of(images: Sequence[T]) -> Sequence[T]:
    """Return as many of `images`, evenly spread, as it takes to choose."""
    return images[:: math.ceil(len(images) / _MOST_IMAGES) or 1]


def contrast(pixels: np.ndarray, region: Region) -> float:
    """Return how far the colour and the texture in `region` are from those in a ring around it.

    `pixels` is (height, width, channels), and `region` may have another size.
    """
    small = _resized(region, pixels)
    inside = np.asarray(small) > 127
    ring = (np.asarray(small.filter(ImageFilter.MaxFilter(_RING))) > 127) & ~inside
    if not inside.any() or not ring.any():
        return 0
    values = pixels.astype(np.float32)
    edges = sum(abs(np.diff(values, axis=axis, prepend=values.take([0], axis))) for axis in (0, 1))
    features = np.dstack([values, edges])
    return float(np.linalg.norm(features[inside].mean(0) - features[ring].mean(0)))


def edge_strength(pixels: np.ndarray, region: Region) -> float:
    """Return how much the colour changes across the outline of `region`, on average."""
    small = _resized(region, pixels)
    inside, values = np.asarray(small) > 127, pixels.astype(np.float32)
    steps = [abs(np.diff(values, axis=axis))[np.diff(inside, axis=axis)] for axis in (0, 1)]
    return float(np.concatenate(steps).mean()) if any(map(len, steps)) else 0


def better_by(
    measure: Callable[[np.ndarray, Region], float], samples: Iterable[Sample]
) -> int | None:
    """Return 0 or 1 once that reading has won on clearly more images, or None if neither does."""
    wins = Counter[int]()
    for pixels, *regions in islice(samples, _MOST_IMAGES):
        first, second = (measure(pixels, region) for region in regions)
        if first != second:
            wins[int(second > first)] += 1
            count, rarer = wins.total(), min(wins[0], wins[1])
            if sum(math.comb(count, n) for n in range(rarer + 1)) / 2**count < _BY_CHANCE:
                return int(wins[1] > rarer)
    return None


def label_frame(
    images: Sequence[str], labels: Sequence[Labels], wanted: str
) -> tuple[str, list[str]]:
    """Return whether shapes were drawn on photos as they are `stored`, and a note on that.

    Some tools show a photo without its EXIF rotation. The answer is `wanted`, unless that is `auto`
    and the shapes fit the stored photos clearly better.
    """
    pairs = list(zip(images, labels, strict=True))
    if wanted != "auto" or not any(_turned_photos(sample_of(pairs))):
        return wanted, []
    better = better_by(contrast, _turned_photos(pairs))
    if better is None:
        return wanted, [
            "Some photos have an EXIF rotation, and their labels are taken to be for the upright "
            "picture. If the contact sheet shows them misplaced, add data.label_frame=stored"
        ]
    note = "The labels fit the photos without their EXIF rotation, and so are turned with them"
    return ("stored", [note]) if better else (wanted, [])


def _turned_photos(pairs: Iterable[tuple[str, Labels]]) -> Iterator[Sample]:
    """Yield each turned photo whose frame fits both ways, with its shapes as upright and stored."""
    for image, (objects, frame) in pairs:
        outlines = [shape for shape, *_ in objects if isinstance(shape, Rectangle | Polygons)]
        with suppress(Exception):  # The store names the images that cannot be read.
            if not outlines or (orientation := orientation_of(image)) == 1:
                continue
            step, size = -1 if orientation > 4 else 1, size_of_image(image)
            if min(frame) > 1 and size != size[::step]:
                continue
            pixels = np.asarray(read_picture(image, SIDE))
            small = pixels.shape[:2]
            own: Any = frame if min(frame) > 0 else size
            as_upright, as_stored = (
                np.any([s.region(small[::way], own[::way]) for s in outlines[:_MOST_OBJECTS]], 0)
                for way in (1, step)
            )
            yield pixels, as_upright, upright(as_stored, orientation)


def _resized(region: Region, pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(region.astype(np.uint8) * 255).resize(pixels.shape[1::-1])
