"""Turn rows of the image store into batches on a device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tunekit.data.augmentation import Policy, augment, resize
from tunekit.data.decoding import square
from tunekit.data.splits import Rows
from tunekit.data.store import ImageStore, Pixels


def staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return memory to gather a batch in.

    For a GPU it is pinned, so that the copy need not be awaited.
    """
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return an array as a tensor on `device`, without waiting for the copy."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def in_batches(rows: Rows, size: int) -> list[Rows]:
    """Cut `rows` into batches of `size`, of which the last can be smaller."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@dataclass(frozen=True)
class ImageLoader:
    """Loads batches of (rows, 3, size, size), from 0 to 255.

    Only bytes are copied to the device, which does the resizing and the augmentation.
    """

    store: ImageStore
    size: int
    device: torch.device

    def images(self, batches: Iterable[Rows], policy: Policy | None = None) -> Iterator[Tensor]:
        """Yield each batch's images. Without a `policy`, they are the images' middle squares."""
        for images in self.store.read(batches):
            shifts = torch.rand(len(images)).tolist() if policy else [0.5] * len(images)
            squares = self._squares(images, shifts)
            yield augment(squares, self.size, policy) if policy else resize(squares, self.size)

    def _squares(self, images: list[Pixels], shifts: list[float]) -> Tensor:
        full = self.store.side
        batch = staging((len(images), full, full, 3), torch.uint8, self.device)
        for place, image, shift in zip(batch.numpy(), images, shifts, strict=True):
            place[:] = square(image, full, shift)
        return batch.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
