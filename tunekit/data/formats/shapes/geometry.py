"""The shapes that annotation tools draw. Each gives the box around it, or the pixels within it."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, AnyStr, Generic, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunekit.data.decoding import MAX_PIXELS, Source, TooManyPixels
from tunekit.data.formats.masks.files import read_painted

Corners = tuple[float, float, float, float]
"""A box's left, top, right and bottom."""
Size = tuple[int, int]
"""A height and a width."""
Region = NDArray[np.bool_]
"""Whether each pixel of an image belongs to a shape."""

FRACTIONS = (1, 1)
"""The frame of shapes that are given as fractions of their image."""

PLAIN, DIFFICULT, CROWD = range(3)
"""The kinds of object. A detection on either of the last two counts neither for nor against."""

_ELLIPSE = np.exp(2j * np.pi * np.arange(64) / 64)


class Shape(Protocol):
    """A part of an image. Its methods raise `ValueError` for what no tool could have drawn."""

    def bounds(self) -> Corners:
        """Return the box around it."""

    def region(self, size: Size, frame: Size) -> Region:
        """Return its pixels in an image of `size`. Only an outline may have another `frame`."""


Object = tuple[Shape, str, int]
"""An object is its shape, its class and its kind."""


class Labels(NamedTuple):
    """The objects of one image."""

    objects: list[Object]
    frame: Size = (0, 0)
    """The height and width that they were drawn in, or 0 where the file does not say."""


class Rectangle(NamedTuple):
    """An upright box."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def of_size(cls, left: float, top: float, width: float, height: float) -> "Rectangle":
        """Return the box with this upper left corner."""
        return cls(left, top, left + width, top + height)

    @classmethod
    def around(cls, x: float, y: float, width: float, height: float) -> "Rectangle":
        """Return the box with this centre."""
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    def bounds(self) -> Corners:
        return self

    def region(self, size: Size, frame: Size) -> Region:
        return Polygons.of(self.points()).region(size, frame)

    def points(self) -> list[tuple[float, float]]:
        """Return the four corners, clockwise from the upper left one."""
        left, top, right, bottom = self
        return [(left, top), (right, top), (right, bottom), (left, bottom)]

    def turned(self, degrees: float, pivot: tuple[float, float] | None = None) -> Shape:
        """Return the box after a clockwise turn about `pivot`, or else about its centre."""
        if not degrees % 360:
            return self
        points = np.array([complex(*point) for point in self.points()])
        return TurnedBox([_turned(points, degrees, complex(*pivot) if pivot else points.mean())])

    def ellipse(self, degrees: float = 0) -> Shape:
        """Return the ellipse within the box, turned clockwise about its centre."""
        left, top, right, bottom = self
        centre = complex(left + right, top + bottom) / 2
        points = (_ELLIPSE.real * (right - left) + 1j * _ELLIPSE.imag * (bottom - top)) / 2
        return Polygons([_turned(centre + points, degrees, centre)])


class Polygons:
    """The parts of one object, each an array of (points, 2) with x before y."""

    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[np.ndarray]) -> None:
        self.parts = parts

    @classmethod
    def of(cls, *parts: ArrayLike) -> "Polygons":
        """Return the polygons of lists of points, or of flat lists of their coordinates."""
        arrays = [np.asarray(part, float) for part in parts]
        if not arrays or any(array.size % 2 or not array.size for array in arrays):
            raise ValueError("a polygon should have pairs of x and y")
        return cls([array.reshape(-1, 2) for array in arrays])

    def bounds(self) -> Corners:
        across, down = (self.parts[0] if len(self.parts) == 1 else np.vstack(self.parts)).T.tolist()
        return min(across), min(down), max(across), max(down)

    def region(self, size: Size, frame: Size) -> Region:
        from faster_coco_eval import mask  # Only masks need it.

        if not all(np.isfinite(part).all() for part in self.parts):
            raise ValueError("a polygon has a point that is not a number")
        extent = np.array(size[::-1])
        # The library walks along each edge, however far outside the image that leads.
        scaled = ((part * extent / frame[::-1]).clip(-extent, 2 * extent) for part in self.parts)
        if not (outlines := [part.ravel().tolist() for part in scaled if len(part) > 2]):
            return np.zeros(size, bool)
        return mask.decode(mask.merge(mask.frPyObjects(outlines, *size))).astype(bool)


class TurnedBox(Polygons):
    """A box at an angle, as the polygon of its corners."""

    __slots__ = ()


class Runs(NamedTuple):
    """A run-length encoding: lengths of pixels that are outside and inside by turns."""

    lengths: NDArray[np.int64]
    by_columns: bool
    window: Rectangle | None = None
    """The part of the image that the runs cover, if that is not all of it."""

    @classmethod
    def of_starts(cls, text: str, by_columns: bool, is_relative: bool = False) -> "Runs":
        """Read pairs of a first pixel and a length.

        The pixel is counted from 1, or if it `is_relative`, from the end of the run before.
        """
        pairs = np.array(text.split(), np.int64)
        if len(pairs) % 2 or pairs.min() < 0:
            raise ValueError("its runs should be pairs of a start and a length")
        if is_relative:
            return cls(pairs, by_columns)
        starts, lengths = pairs.reshape(-1, 2)[pairs[::2].argsort()].T
        edges = np.column_stack([starts, starts + lengths]).ravel() - min(1, starts[0])
        return cls(np.diff(np.maximum.accumulate(edges), prepend=0), by_columns)

    def bounds(self) -> Corners:
        assert self.window is not None
        return _bounds(self._inside(_size_of(self.window)), self.window)

    def region(self, size: Size, frame: Size) -> Region:
        if self.window is None:
            return self._inside(size)
        return _placed(self._inside(_size_of(self.window)), self.window, size)

    def _inside(self, size: Size) -> Region:
        pixels = math.prod(size)
        if (
            not ((self.lengths >= 0) & (self.lengths <= pixels)).all()
            or self.lengths.sum() > pixels
        ):
            raise ValueError(f"its runs do not fit into {size[1]}x{size[0]} pixels")
        flat = np.zeros(pixels, bool)
        inside = np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths)
        flat[: len(inside)] = inside
        return flat.reshape(size, order="F" if self.by_columns else "C")


@dataclass(frozen=True, slots=True)
class _Packed(ABC, Generic[AnyStr]):
    """A mask of the part `window` of an image, which is unpacked only when it is needed."""

    packed: AnyStr
    window: Rectangle

    def bounds(self) -> Corners:
        return _bounds(self._inside(), self.window)

    def region(self, size: Size, frame: Size) -> Region:
        return _placed(self._inside(), self.window, size)

    @abstractmethod
    def _inside(self) -> Region: ...


class PackedRuns(_Packed[str]):
    """COCO's run-length encoding as text."""

    def _inside(self) -> Region:
        from faster_coco_eval import mask

        encoded: Any = {"size": list(_size_of(self.window)), "counts": self.packed.encode("ascii")}
        try:
            return mask.decode(encoded).astype(bool)
        except (IndexError, RuntimeError) as error:
            raise ValueError(f"its runs cannot be decoded: {error}") from None


class BrushStrokes(_Packed[bytes]):
    """Label Studio's run-length encoding of an RGBA picture, whose alpha shows the object."""

    def _inside(self) -> Region:
        bits = io.StringIO("".join(f"{byte:08b}" for byte in self.packed))

        def take(count: int) -> int:
            if len(digits := bits.read(count)) < count:
                raise ValueError("its brush strokes are cut off")
            return int(digits, 2)

        size = _size_of(self.window)
        left, value_bits, *length_bits = take(32), take(5) + 1, *(take(4) + 1 for _ in range(4))
        if left != 4 * math.prod(size):
            raise ValueError(f"its brush strokes are not for {size[1]}x{size[0]} pixels")
        are_painted, lengths = [], []
        while left:
            repeats, length = take(1), min(left, 1 + take(length_bits[take(2)]))
            for each in [length] if repeats else [1] * length:
                are_painted.append(take(value_bits) > 127)
                lengths.append(each)
            left -= length
        return np.repeat(are_painted, lengths)[3::4].reshape(size)


class Painted(NamedTuple):
    """A picture of one object, in which all that is not black belongs to it."""

    source: Source
    window: Rectangle | None = None

    def bounds(self) -> Corners:
        return _bounds(read_painted(self.source), self.window)

    def region(self, size: Size, frame: Size) -> Region:
        inside = read_painted(self.source)
        if self.window is None and inside.shape != size:
            raise ValueError(f"a mask is {inside.shape[1]}x{inside.shape[0]}, unlike its image")
        return _placed(inside, self.window, size) if self.window else inside


def _turned(points: np.ndarray, degrees: float, pivot: complex) -> np.ndarray:
    moved = pivot + (points - pivot) * np.exp(1j * math.radians(degrees))
    return np.column_stack([moved.real, moved.imag])


def _size_of(window: Rectangle) -> Size:
    height, width = int(window.bottom - window.top), int(window.right - window.left)
    if min(height, width) < 1:
        raise ValueError(f"no mask has the size {width}x{height}")
    if height * width > MAX_PIXELS:
        raise TooManyPixels
    return height, width


def _bounds(inside: Region, window: Rectangle | None) -> Corners:
    left, top = window[:2] if window else (0, 0)
    columns, rows = np.flatnonzero(inside.any(0)), np.flatnonzero(inside.any(1))
    if not len(rows):
        return left, top, left, top
    return left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1


def _placed(inside: Region, window: Rectangle, size: Size) -> Region:
    left, top = int(window.left), int(window.top)
    region = np.zeros(size, bool)
    place = region[max(0, top) :, max(0, left) :]
    shown = inside[max(0, -top) :, max(0, -left) :][: place.shape[0], : place.shape[1]]
    place[: shown.shape[0], : shown.shape[1]] = shown
    return region
