"""Turn rows of the image store into batches on a device."""

from collections.abc import Iterable, Iterator, Sequence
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
    """Loads batches of (rows, bands, size, size), from 0 to 255.

    Only stored bytes are copied to a GPU, which does the cropping, resizing and augmentation.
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
        full, bands = self.store.side, self.store.pixels.bands
        if self.device.type == "cpu":
            batch = torch.empty(len(images), full, full, bands, dtype=torch.uint8)
            for place, image, shift in zip(batch.numpy(), images, shifts, strict=True):
                place[:] = square(image, full, shift)
        else:
            batch = gather_squares(images, full, shifts, self.device, bands)
        return batch.permute(0, 3, 1, 2)


def gather_squares(
    images: Sequence[Pixels],
    side: int,
    shifts: Sequence[float],
    device: torch.device,
    bands: int = 3,
) -> Tensor:
    """Return the `square` of each image, to within rounding, as bytes (images, side, side, bands).

    The host only joins the images' bytes, and the device picks each pixel from among them. So grey
    images, and those that have to be enlarged, cost the host no more than others.
    """
    heights, widths, channels = np.array([image.shape for image in images]).T
    sizes, own = heights * widths * channels, np.minimum(heights, widths)
    top, left = np.rint((np.stack([heights, widths]) - own) * shifts).astype(np.int64)
    corners = sizes.cumsum() - sizes + (top * widths + left) * channels
    joined = staging((sizes.sum(),), torch.uint8, device)
    np.concatenate([image.ravel() for image in images], out=joined.numpy())
    pixels = joined.to(device, non_blocking=True)

    # Each of these has an entry for each image, and is shaped to be broadcast over the batch.
    layout = to_device(np.stack([corners, widths * channels, channels, own]), device)
    corner, down, across, length = layout[..., None, None, None]
    corner = corner + torch.arange(bands, device=device) % across
    steps = torch.arange(side, device=device)[:, None, None]
    if (own == side).all():
        return pixels.take(corner + steps * down + steps.transpose(0, 1) * across)

    places = ((steps + 0.5) * (length / side) - 0.5).clamp(min=0).minimum(length - 1)
    neighbours, shares = (places.floor().long(), places.ceil().long()), places.frac()
    above, below = (corner + each * down for each in neighbours)
    before, after = ((each * across).transpose(1, 2) for each in neighbours)

    def along(row: Tensor) -> Tensor:
        start, end = pixels.take(row + before).float(), pixels.take(row + after).float()
        return start.lerp_(end, shares.transpose(1, 2))

    return along(above).lerp_(along(below), shares).round_().byte()
