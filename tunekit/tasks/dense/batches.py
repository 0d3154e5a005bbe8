"""Load batches of whole images, with the views that their labels follow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from tunekit.data.augmentation import recolour
from tunekit.data.batches import in_batches
from tunekit.data.splits import Rows
from tunekit.data.views import JITTERS, Shape, View, paint, plain_view, random_view
from tunekit.tasks.dense.model import scaled_shape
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


class DenseLoader:
    """Gives batches of whole images at the size that the model sees."""

    def __init__(self, store: Store, params: DenseParams, fill: Tensor) -> None:
        """Take the `fill` for what no image covers, as a value for each channel on the device."""
        self._store, self._params, self._fill = store, params, fill
        self.originals = store.original_shapes()

    def shape(self, row: int) -> Shape:
        """Return the size at which the model sees an image. Volumes keep their own."""
        original = self.originals[row].tolist()
        is_volume = len(original) == 3
        return tuple(original) if is_volume else scaled_shape(original, self._params.image_size)

    def training(
        self, batches: Sequence[Rows], plain: bool = False, crop: int | None = None
    ) -> Iterator[ImageBatch]:
        """Yield training batches, which are augmented unless `plain`.

        The canvas holds the batch's largest image, but is at most `crop` along each axis.
        """
        jitter, flip = JITTERS[self._params.augment], self._params.flip
        for rows, images in zip(batches, self._store.read(batches), strict=True):
            shapes = list(map(self.shape, rows))
            canvas = tuple(np.max(shapes, axis=0).clip(max=crop).tolist())
            views = [
                plain_view(image.shape[:-1], shape, canvas, shift=0.5)
                if plain
                else random_view(image.shape[:-1], shape, canvas, jitter.zoom, flip)
                for image, shape in zip(images, shapes, strict=True)
            ]
            batch = paint(images, views, canvas, self._fill)
            if jitter.colour and not plain and len(canvas) == 2:
                batch = recolour(batch, jitter.colour)
            yield ImageBatch(rows, batch, views)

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
            yield ImageBatch(batch, paint(images, views, shape, self._fill), views)
