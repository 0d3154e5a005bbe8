"""Place an image on a batch's canvas, in a way that its boxes or its mask can follow.

It works for any number of axes. Randomness comes from torch's own generator.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tunekit.data.batches import staging

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Span:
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

    def moved(self, fractions: NDArray[np.floating]) -> NDArray[np.floating]:
        """Convert fractions of the image's length to the canvas's pixels."""
        within = (fractions * self.length - self.source.start) / len(self.source)
        return self.target.start + (1 - within if self.flipped else within) * len(self.target)

    def nearest(self, length: int) -> NDArray[np.int64]:
        """Return for each pixel of `target` the one under its middle in a mask of `length`."""
        middles = (np.arange(len(self.target)) + 0.5) * len(self.source) / len(self.target)
        found = ((self.source.start + middles) * length / self.length).astype(np.int64)
        return found[::-1] if self.flipped else found


View = Sequence[Span]
"""An image's place on the canvas, as a span for each axis."""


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
    allowed = {"none": (), "horizontal": (axes - 1,), "all": range(axes)}[flip]
    return [axis for axis in allowed if coins[axis] < 0.5]


def random_view(stored: Shape, scaled: Shape, canvas: Shape, zoom: float, flip: str) -> View:
    """Return a view that is randomly zoomed, shifted and flipped."""
    axes = len(stored)
    factor = zoom ** (2 * float(torch.rand(())) - 1)
    shifts, flips = torch.rand(axes).tolist(), random_flips(axes, flip)
    return [
        Span.of(
            stored[axis],
            max(1, round(scaled[axis] * factor)),
            canvas[axis],
            shifts[axis],
            axis in flips,
        )
        for axis in range(axes)
    ]


def paint(
    images: Sequence[np.ndarray], views: Sequence[View], canvas: Shape, blank: Tensor
) -> Tensor:
    """Return a float batch, (images, channels, *canvas), from images whose channels come last.

    `blank` has the value of each channel where there is no image, and is on the batch's device.
    Only the part that shows is copied there, as it is stored, and it is resized there.
    """
    batch = blank.expand(len(images), *canvas, -1).clone().movedim(-1, 1)
    for place, image, view in zip(batch, images, views, strict=True):
        window = image[tuple(_slice(span.source) for span in view)]
        is_photo = window.dtype == np.uint8 and len(view) == 2
        staged = staging(window.shape, torch.uint8 if is_photo else torch.float32, blank.device)
        staged.numpy()[:] = window
        shown = staged.to(blank.device, non_blocking=True)[None].movedim(-1, 1)
        shown = _resized(shown, tuple(len(span.target) for span in view))[0]
        shown = shown.flip([axis for axis, span in enumerate(view, 1) if span.flipped])
        place[:, *(_slice(span.target) for span in view)] = shown
    return batch


def paint_mask(mask: np.ndarray, codes: np.ndarray, view: View, place: np.ndarray) -> None:
    """Write `codes[mask]` into `place`. Each pixel is the nearest one, and never a blend."""
    chosen = [span.nearest(length) for span, length in zip(view, mask.shape, strict=True)]
    mask = mask[tuple(slice(pixels.min(), pixels.max() + 1) for pixels in chosen)]
    for axis, pixels in enumerate(chosen):
        mask = mask.take(pixels - pixels.min(), axis)
    place[tuple(_slice(span.target) for span in view)] = codes.take(mask)


def _resized(images: Tensor, size: Shape) -> Tensor:
    if images.shape[2:] == size:
        return images
    if len(size) == 3:
        return functional.interpolate(images, size, mode="trilinear")
    images = images.float() if images.is_cuda else images  # Only the CPU resizes bytes.
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


def _slice(pixels: range) -> slice:
    return slice(pixels.start, pixels.stop)
