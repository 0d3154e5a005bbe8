"""Place an image on a batch's canvas, in a way that its boxes or its mask can follow.

It works for any number of axes. Randomness comes from torch's own generator.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tunekit.data.feeding import Feeder, staging, to_device
from tunekit.data.splits import Rows
from tunekit.data.store import Pixels

Shape = tuple[int, ...]

_LONGEST_IN_ONE_GO = 384
"""A device resizes images of up to this side together, which saves launching kernels for each.

That work grows with the cube of the side, so larger ones go one by one.
"""


class Span(NamedTuple):
    """Along one axis, the pixels `source` of an image's `length` fill the canvas's `target`."""

    length: int
    source: range
    target: range
    flipped: bool = False

    @classmethod
    def of(cls, length: int, scaled: int, canvas: int, shift: float, flipped: bool) -> "Span":
        """Place an image that is resized from `length` to `scaled` on `canvas` pixels.

        `shift`, from 0 to 1, moves the shorter of the image and the canvas along the other.
        """
        count = min(scaled, canvas)
        kept = max(1, round(length * count / scaled))
        start, first = round((length - kept) * shift), round((canvas - count) * shift)
        return cls(length, range(start, start + kept), range(first, first + count), flipped)

    @classmethod
    def of_part(cls, length: int, scaled: int, part: slice) -> "Span":
        """Start the canvas with a `part` of an image that is resized from `length` to `scaled`."""
        start = min(length - 1, round(part.start * length / scaled))
        source = range(start, max(start + 1, round(part.stop * length / scaled)))
        return cls(length, source, range(part.stop - part.start))

    def mirrored(self, canvas: int) -> "Span":
        """Return the span after a flip of the first `canvas` pixels."""
        target = range(canvas - self.target.stop, canvas - self.target.start)
        return Span(self.length, self.source, target, not self.flipped)


View = Sequence[Span]
"""An image's place on the canvas, as a span for each axis."""


class Layout(NamedTuple):
    """The views of a batch, as arrays of (images, axes) that all its images go through at once."""

    lengths: NDArray[np.int64]
    origins: NDArray[np.int64]
    sizes: NDArray[np.int64]
    """So many pixels of an image, from its origin on, fill the canvas from `starts` to `stops`."""
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    flips: NDArray[np.int64]

    @classmethod
    def of(cls, views: Sequence[View]) -> "Layout":
        """Return the layout of at least one view."""
        spans = [
            (s.length, s.source.start, len(s.source), s.target.start, s.target.stop, s.flipped)
            for view in views
            for s in view
        ]
        return cls(*np.array(spans).T.reshape(6, len(views), -1))

    def take(self, images: NDArray[np.int64]) -> "Layout":
        """Return the layout of these images, by their places in the batch."""
        return Layout(*(values[images] for values in self))

    def moved(self, fractions: NDArray[np.floating]) -> NDArray[np.floating]:
        """Convert points of (..., images, axes) from fractions of an image to canvas pixels."""
        within = (fractions * self.lengths - self.origins) / self.sizes
        return self.starts + np.where(self.flips, 1 - within, within) * (self.stops - self.starts)

    def nearest(self, axis: int, canvas: int, mask_lengths: np.ndarray) -> NDArray[np.int64]:
        """Return the pixel of each image's mask under the middle of each of the canvas's.

        The result is (images, canvas), and repeats its edges where no image is.
        """
        length, origin, size, start, stop, flip = (values[:, axis, None] for values in self)
        places = np.arange(canvas).clip(start, stop - 1)
        steps = np.where(flip, stop - 1 - places, places - start)
        middles = origin + (steps + 0.5) * size / (stop - start)
        return (middles * mask_lengths[:, None] / length).astype(np.int64)


@dataclass(frozen=True)
class Jitter:
    """The strength of augmentation for images with boxes or masks."""

    zoom: float = 1
    """The most that an image is enlarged or shrunk by, as a factor."""
    colour: float = 0
    """The most that brightness, contrast and saturation change, as a fraction."""


JITTERS = {
    "none": Jitter(),
    "light": Jitter(zoom=1.15),
    "medium": Jitter(zoom=1.35, colour=0.2),
    "strong": Jitter(zoom=1.8, colour=0.4),
}


def plain_view(stored: Shape, scaled: Shape, canvas: Shape, shift: float = 0) -> View:
    """Return the view of a `stored` image that is resized to `scaled`, without augmentation."""
    return [Span.of(*axis, shift, False) for axis in zip(stored, scaled, canvas, strict=True)]


def random_flips(axes: int, flip: str) -> list[int]:
    """Draw the axes to flip. `flip` is `none`, `horizontal`, which is the last axis, or `all`."""
    coins = torch.rand(axes).tolist()
    return [axis for axis in _flippable(axes, flip) if coins[axis] < 0.5]


def random_views(
    stored: Sequence[Shape], scaled: Sequence[Shape], canvas: Shape, zoom: float, flip: str
) -> list[View]:
    """Return a view of each image that is randomly zoomed, shifted and flipped."""
    axes, views = len(canvas), list[View]()
    flippable = _flippable(axes, flip)
    drawn = torch.rand(len(stored), 1 + 2 * axes).tolist()
    for own, seen, (growth, *rest) in zip(stored, scaled, drawn, strict=True):
        factor, shifts, coins = zoom ** (2 * growth - 1), rest[:axes], rest[axes:]
        views.append(
            [
                Span.of(
                    own[axis],
                    max(1, round(seen[axis] * factor)),
                    canvas[axis],
                    shifts[axis],
                    axis in flippable and coins[axis] < 0.5,
                )
                for axis in range(axes)
            ]
        )
    return views


def paint(
    images: Sequence[np.ndarray], views: Sequence[View], canvas: Shape, blank: Tensor
) -> Tensor:
    """Return a float batch, (images, channels, *canvas), from images whose channels come last.

    `blank` has the value of each channel where there is no image, and is on the batch's device.
    Only the part that shows is copied there, as it is stored, and it is resized there.
    """
    pairs = zip(images, views, strict=True)
    return _painted((_window(*pair, blank.device) for pair in pairs), views, canvas, blank)


def paint_on_device(
    feeder: Feeder,
    rows: Rows,
    images: Sequence[Pixels],
    views: Sequence[View],
    canvas: Shape,
    blank: Tensor,
) -> Tensor:
    """Return what `paint` does, to within rounding, for the stored `images` of `rows`."""
    _, origins, sizes, starts, stops, flips = Layout.of(views)
    windows = feeder.windows(rows, images, origins, sizes)
    if max(*canvas, sizes.max()) > _LONGEST_IN_ONE_GO:
        return _painted(windows, views, canvas, blank)
    batch = windows.resized(canvas, *np.where(flips, [stops, starts], [starts, stops]))
    places = torch.arange(max(canvas), device=blank.device)
    first, end = to_device(np.stack([starts, stops]), blank.device)[..., None]
    down, across = ((first <= places) & (places < end)).unbind(1)
    is_covered = down[:, : canvas[0], None, None] & across[:, None, : canvas[1], None]
    return batch.where(is_covered, blank).movedim(-1, 1)


def paint_masks(
    masks: Iterable[np.ndarray],
    shapes: np.ndarray,
    codes: np.ndarray,
    layout: Layout,
    batch: np.ndarray,
) -> None:
    """Write each image's `codes[mask]` into `batch`, by the nearest pixel and never by a blend.

    `shapes` are those of the masks, which are read one at a time since they may be large.
    """
    axes = range(batch.ndim - 1)
    nearest = [layout.nearest(axis, batch.shape[axis + 1], shapes[:, axis]) for axis in axes]
    firsts = np.stack([pixels.min(axis=1) for pixels in nearest], axis=1)
    ends = np.stack([pixels.max(axis=1) + 1 for pixels in nearest], axis=1)
    nearest = [nearest[axis] - firsts[:, axis, None] for axis in axes]
    bounds = np.stack([firsts, ends, layout.starts, layout.stops], axis=1).tolist()
    for image, (mask, (first, end, start, stop)) in enumerate(zip(masks, bounds, strict=True)):
        shown, target = mask[tuple(map(slice, first, end))], tuple(map(slice, start, stop))
        for axis in axes:
            shown = shown.take(nearest[axis][image, target[axis]], axis)
        batch[image][target] = codes[image].take(shown)


def _flippable(axes: int, flip: str) -> Sequence[int]:
    return {"none": (), "horizontal": (axes - 1,), "all": range(axes)}[flip]


def _window(image: np.ndarray, view: View, device: torch.device) -> Tensor:
    window = image[tuple(_slice(span.source) for span in view)]
    is_photo = window.dtype == np.uint8 and len(view) == 2
    staged = staging(window.shape, torch.uint8 if is_photo else torch.float32, device)
    staged.numpy()[:] = window
    return staged.to(device, non_blocking=device.type == "cuda")


def _painted(
    windows: Iterable[Tensor], views: Sequence[View], canvas: Shape, blank: Tensor
) -> Tensor:
    batch = blank.expand(len(views), *canvas, -1).clone().movedim(-1, 1)
    for place, window, view in zip(batch, windows, views, strict=True):
        shown = _resized(window[None].movedim(-1, 1), tuple(len(span.target) for span in view))[0]
        shown = shown.flip([axis for axis, span in enumerate(view, 1) if span.flipped])
        place[:, *(_slice(span.target) for span in view)] = shown
    return batch


def _resized(images: Tensor, size: Shape) -> Tensor:
    if images.shape[2:] == size:
        return images
    if len(size) == 3:
        return functional.interpolate(images, size, mode="trilinear")
    images = images if images.is_cpu else images.float()  # Only the CPU resizes bytes.
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


def _slice(pixels: range) -> slice:
    return slice(pixels.start, pixels.stop)
