"""Load batches of whole images, with the views that their labels follow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from tunekit.data.augmentation import recolour
from tunekit.data.batches import in_batches
from tunekit.data.feeding import Feeder
from tunekit.data.splits import Rows
from tunekit.data.store import ImageStore
from tunekit.data.views import (
    JITTERS,
    Shape,
    Span,
    View,
    paint,
    paint_on_device,
    plain_view,
    random_flips,
    random_views,
)
from tunekit.tasks.dense.geometry import Window, scaled_shape, tile_windows
from tunekit.tasks.dense.settings import DenseParams


class Store(Protocol):
    """What the loader needs of a store of images or volumes."""

    def original_shapes(self) -> np.ndarray: ...

    def read(self, batches: Iterable[Rows]) -> Iterator[list[np.ndarray]]: ...


@dataclass(frozen=True)
class ImageBatch:
    """Images on one canvas, as (batch, channels, ...), with the view that put each there."""

    rows: Rows
    images: Tensor
    views: list[View]
    maps: Sequence[Tensor] = ()
    """What a frozen trunk makes of the images, if that is at hand."""


class Tile(NamedTuple):
    """A part of the image in `row`, at the size that the model sees."""

    row: int
    window: Window

    @property
    def shape(self) -> Shape:
        """The tile's length along each axis."""
        return tuple(part.stop - part.start for part in self.window)

    def __str__(self) -> str:
        return "_".join([str(self.row), *(f"{part.start}-{part.stop}" for part in self.window)])


class DenseLoader:
    """Gives batches of whole images at the size that the model sees."""

    def __init__(self, store: Store, params: DenseParams, fill: Tensor) -> None:
        """Take the `fill` for what no image covers, as a value for each channel on the device."""
        self._store, self._params, self._fill = store, params, fill
        self.originals = store.original_shapes()
        self.feeder = (
            Feeder(store, fill.device)
            if isinstance(store, ImageStore) and not fill.is_cpu
            else None
        )

    def shape(self, row: int) -> Shape:
        """Return the size at which the model sees an image. Volumes keep their own."""
        original = self.originals[row].tolist()
        is_volume = len(original) == 3
        return tuple(original) if is_volume else scaled_shape(original, self._params.image_size)

    def training(self, batches: Sequence[Rows], plain: bool = False) -> Iterator[ImageBatch]:
        """Yield training batches, which are augmented unless `plain`.

        The canvas holds the batch's largest image, but is at most `crop_size` along each axis.
        """
        jitter, flip = JITTERS[self._params.augment], self._params.flip
        for rows, images in zip(batches, self._store.read(batches), strict=True):
            shapes = list(map(self.shape, rows))
            canvas = tuple(np.max(shapes, axis=0).clip(max=self._params.crop_size).tolist())
            stored = [image.shape[:-1] for image in images]
            if plain:
                views = [plain_view(*own, canvas, 0.5) for own in zip(stored, shapes, strict=True)]
            else:
                views = random_views(stored, shapes, canvas, jitter.zoom, flip)
            batch = self._paint(rows, images, views, canvas)
            if jitter.colour and not plain and len(canvas) == 2:
                batch = recolour(batch, jitter.colour)
            yield ImageBatch(rows, batch, views)

    def tiles(self, rows: Rows) -> list[Tile]:
        """Return the tiles of each of `rows`, in the order in which they are scored."""
        crop, overlap = self._params.crop_size, self._params.tile_overlap
        return [
            Tile(row, window)
            for row in rows.tolist()
            for window in tile_windows(self.shape(row), crop, overlap)
        ]

    def fixed(
        self, batches: Sequence[Sequence[Tile]], multiple: int, plain: bool
    ) -> Iterator[ImageBatch]:
        """Yield batches of tiles, which are flipped at random unless `plain`.

        A tile is padded to a `multiple` first, as the model does it, so its maps can flip with it.
        """
        rows = [np.array([tile.row for tile in tiles]) for tiles in batches]
        for own, tiles, images in zip(rows, batches, self._store.read(rows), strict=True):
            shapes = [[n + -n % multiple for n in tile.shape] for tile in tiles]
            views: list[View] = []
            for tile, image, shape in zip(tiles, images, shapes, strict=True):
                flips = random_flips(len(shape), "none" if plain else self._params.flip)
                spans = map(Span.of_part, image.shape[:-1], self.shape(tile.row), tile.window)
                views.append(
                    [s.mirrored(shape[n]) if n in flips else s for n, s in enumerate(spans)]
                )
            canvas = tuple(np.max(shapes, axis=0).tolist())
            yield ImageBatch(own, self._paint(own, images, views, canvas), views)

    def whole(self, rows: Rows, pixels: int) -> Iterator[ImageBatch]:
        """Yield `rows` without augmentation, in batches of up to `pixels`, or of one image.

        A batch's images have one size, so that padding never makes a score depend on its
        neighbours. The order is therefore not that of `rows`.
        """
        alike = defaultdict(list)
        for row in rows.tolist():
            alike[self.shape(row)].append(row)
        batches = []
        for shape, members in alike.items():
            batches += in_batches(np.array(members), max(1, pixels // int(np.prod(shape))))
        for batch, images in zip(batches, self._store.read(batches), strict=True):
            shape = self.shape(batch[0])
            views = [plain_view(image.shape[:-1], shape, shape) for image in images]
            yield ImageBatch(batch, self._paint(batch, images, views, shape), views)

    def _paint(
        self, rows: Rows, images: list[np.ndarray], views: list[View], canvas: Shape
    ) -> Tensor:
        if self.feeder:
            return paint_on_device(self.feeder, rows, images, views, canvas, self._fill)
        return paint(images, views, canvas, self._fill)
