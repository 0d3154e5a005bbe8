"""Bring stored bytes to a device without waiting for it, and crop and resize them there."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tunekit.data.gpu_gate import GpuGate
from tunekit.data.splits import Rows
from tunekit.data.store import ImageStore, Pixels

Pairs = NDArray[np.int64]
"""Two numbers of pixels for each image, as (images, 2): one down, and one across."""

_SHARE_OF_GPU = 1 / 40
"""A larger store is not kept on a GPU, where it would take the room of packed trials."""
_SHARE_OF_SPARE_MEMORY = 1 / 4
_PASSES_UNTIL_KEPT = 1.25
"""A store is kept once it has been read so often.

That spares a single pass the copy, and by then training has taken the memory that it needs.
"""
_ROWS_A_COPY = 64


def staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return memory to gather a batch in.

    For a GPU it is pinned, so that the copy need not be awaited.
    """
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return an array as a tensor on `device`, without waiting for the copy to a CUDA device."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@dataclass(frozen=True)
class Windows:
    """A rectangle of each image of a batch, somewhere among `pixels`, which are bytes on a device.

    The device finds each pixel by its address. So a batch takes the same few kernels however many
    images it has, and grey ones or those of another size cost the host no more than others.
    """

    pixels: Tensor
    corners: NDArray[np.int64]
    """The address of each window's first byte."""
    strides: Pairs
    """The bytes from one row to the next, and from one pixel to the next."""
    sizes: Pairs
    bands: int
    """The bands of the batch. An image with only one gives it for all of them."""

    def __iter__(self) -> Iterator[Tensor]:
        """Yield each window as (height, width, its own bands), without copying it."""
        layout = self.corners.tolist(), self.strides.tolist(), self.sizes.tolist()
        for corner, (down, across), size in zip(*layout, strict=True):
            yield self.pixels.as_strided((*size, across), (down, across, 1), corner)

    def stacked(self) -> Tensor:
        """Return bytes of (images, height, width, bands). Smaller windows repeat their edges."""
        device = self.pixels.device
        height, width = self.sizes.max(axis=0)
        layout = to_device(np.stack([self.corners, *self.strides.T, *(self.sizes.T - 1)]), device)
        corner, down, across, last_row, last_column = layout[..., None]
        rows = corner + torch.arange(height, device=device).minimum(last_row) * down
        columns = torch.arange(width, device=device).minimum(last_column) * across
        bands = torch.arange(self.bands, device=device) % across
        within_row = columns[:, :, None] + bands[:, None]
        return self.pixels[rows[:, :, None, None] + within_row[:, None]]

    def resized(self, canvas: Sequence[int], starts: Pairs, stops: Pairs) -> Tensor:
        """Return floats of (images, *canvas, bands), with each window between two of its corners.

        A window is flipped along an axis where its start is past its stop. The filter is that of
        `interpolate` when it is bilinear and antialiased. Pixels outside a window mean nothing.
        """
        images = self.stacked().float()
        layout = np.stack([self.sizes, starts, self.sizes / (stops - starts)], dtype=np.float32)
        for axis, placing in enumerate(to_device(layout, images.device).unbind(2)):
            weights = _filter(canvas[axis], images.shape[1], *placing[..., None, None])
            filtered = images.new_empty(len(images), canvas[axis], *images.shape[2:])
            # Autocast leaves a product alone if it has an `out`.
            torch.bmm(weights, images.flatten(2), out=filtered.flatten(2))
            images = filtered.transpose(1, 2).contiguous()
        return images


def _filter(new: int, old: int, length: Tensor, start: Tensor, scale: Tensor) -> Tensor:
    """Return how much of each old pixel along an axis goes into each new one: (images, new, old).

    Only `length` old pixels count. They begin at the new pixel `start`, which is `scale` of them.
    """
    olds, news = (torch.arange(0.5, count, device=scale.device) for count in (old, new))
    distances = ((news[:, None] - start) * scale - olds).abs_() / scale.abs().clamp(min=1)
    return functional.normalize((1 - distances).clamp_(min=0) * (olds < length), p=1, dim=2)


class Feeder:
    """Brings stored bytes to a device that is not the CPU, and never waits for a CUDA device.

    Each batch goes through pinned memory while the GPU still works on earlier ones, until the
    whole store is kept there, if it fits. Both ways give the same windows.
    """

    def __init__(self, store: ImageStore, device: torch.device) -> None:
        self._store, self._device = store, device
        self._gate = GpuGate()
        can_keep = device.type == "cuda" and not store.is_encoded
        self._rows_until_kept = _PASSES_UNTIL_KEPT * len(store.table) if can_keep else math.inf
        self._kept: tuple[Tensor, NDArray[np.int64]] | None = None
        """All of the store's bytes on the device, and the address of each image."""

    def keep_store(self) -> None:
        """Copy the whole store, which is not encoded, to the device."""
        counts = self._store.byte_counts()
        starts = counts.cumsum() - counts
        pixels = torch.empty(int(counts.sum()), dtype=torch.uint8, device=self._device)
        stored = np.flatnonzero(counts)
        batches = [stored[at : at + _ROWS_A_COPY] for at in range(0, len(stored), _ROWS_A_COPY)]
        for rows, images in zip(batches, self._store.read(batches), strict=True):
            joined, start = self._joined(images), int(starts[rows[0]])
            pixels[start : start + len(joined)].copy_(joined, non_blocking=True)
        self._kept, self._rows_until_kept = (pixels, starts), math.inf

    def windows(
        self, rows: Rows, images: Sequence[Pixels], origins: Pairs, sizes: Pairs
    ) -> Windows:
        """Return a window of each of the `images` of `rows`, from its origin and of its size."""
        self._gate.wait()
        self._keep_store_when_due(len(rows))
        _, widths, channels = np.array([image.shape for image in images]).T
        if self._kept is not None:
            pixels, starts = self._kept
            corners = starts[rows] + (origins[:, 0] * widths + origins[:, 1]) * channels
        else:
            boxes = zip(images, np.hstack([origins, origins + sizes]).tolist(), strict=True)
            parts = [image[top:bottom, left:right] for image, (top, left, bottom, right) in boxes]
            pixels = self._joined(parts).to(self._device, non_blocking=self._device.type == "cuda")
            widths, counts = sizes[:, 1], sizes.prod(axis=1) * channels
            corners = counts.cumsum() - counts
        strides = np.stack([widths * channels, channels], axis=1)
        return Windows(pixels, corners, strides, sizes, self._store.pixels.bands)

    def _keep_store_when_due(self, rows: int) -> None:
        self._rows_until_kept -= rows
        if self._rows_until_kept < 0:
            self._rows_until_kept = math.inf
            if self._store.byte_counts().sum() <= _room_for_a_store():
                self.keep_store()

    def _joined(self, images: Sequence[Pixels]) -> Tensor:
        joined = staging((sum(image.size for image in images),), torch.uint8, self._device)
        rest = joined.numpy()
        for image in images:
            rest[: image.size].reshape(image.shape)[:] = image
            rest = rest[image.size :]
        return joined


def _room_for_a_store() -> float:
    """Return the bytes that a store may take of the GPU, within what is left of a trial's share."""
    free, total = torch.cuda.mem_get_info()
    unused = torch.cuda.get_per_process_memory_fraction() * total - torch.cuda.memory_reserved()
    return min(_SHARE_OF_GPU * total, _SHARE_OF_SPARE_MEMORY * min(free, unused))
