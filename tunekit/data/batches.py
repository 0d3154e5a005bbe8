"""Turn rows of the image store into batches on a device."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from tunekit.data.augmentation import Policy, augment, resize
from tunekit.data.decoding import square
from tunekit.data.feeding import Feeder, Windows
from tunekit.data.splits import Rows
from tunekit.data.store import ImageStore, Pixels


def in_batches(rows: Rows, size: int) -> list[Rows]:
    """Cut `rows` into batches of `size`, of which the last can be smaller."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class ImageLoader:
    """Loads batches of (rows, bands, size, size), from 0 to 255.

    Only stored bytes are copied to a GPU, which does the cropping, resizing and augmentation.
    """

    def __init__(self, store: ImageStore, size: int, device: torch.device) -> None:
        self.store, self.size, self.device = store, size, device
        self.feeder = Feeder(store, device)

    def images(self, batches: Iterable[Rows], policy: Policy | None = None) -> Iterator[Tensor]:
        """Yield each batch's images. Without a `policy`, they are the images' middle squares."""
        batches = list(batches)
        for rows, images in zip(batches, self.store.read(batches), strict=True):
            squares = self._squares(rows, images, is_random=bool(policy)).permute(0, 3, 1, 2)
            yield augment(squares, self.size, policy) if policy else resize(squares, self.size)

    def _squares(self, rows: Rows, images: list[Pixels], is_random: bool) -> Tensor:
        """Return bytes of (images, side, side, bands), where the side is the store's."""
        shifts = torch.rand(len(images)).tolist() if is_random else [0.5] * len(images)
        if self.device.type != "cpu":
            shapes = np.array([image.shape[:2] for image in images])
            sizes = shapes.min(axis=1, keepdims=True).repeat(2, axis=1)
            origins = np.rint((shapes - sizes) * np.array(shifts)[:, None]).astype(np.int64)
            return self._fitted(self.feeder.windows(rows, images, origins, sizes))
        side, bands = self.store.side, self.store.pixels.bands
        batch = torch.empty(len(images), side, side, bands, dtype=torch.uint8)
        for place, image, shift in zip(batch.numpy(), images, shifts, strict=True):
            place[:] = square(image, side, shift)
        return batch

    def _fitted(self, windows: Windows) -> Tensor:
        """Return each window as a square of the store's side."""
        side = self.store.side
        if (windows.sizes == side).all():
            return windows.stacked()
        starts = np.zeros_like(windows.sizes)
        return windows.resized((side, side), starts, starts + side).round_().byte()
