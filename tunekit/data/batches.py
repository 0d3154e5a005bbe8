"""From rows of the store to batches on a device."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from tunekit.data.augmentation import Policy, augment, resize
from tunekit.data.blobs import Rows
from tunekit.data.store import ImageStore


def staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Memory to gather a batch in. For a GPU it is pinned, so that the copy need not be awaited."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def gather(values: Tensor, rows: Rows, device: torch.device) -> Tensor:
    batch = staging((len(rows), *values.shape[1:]), values.dtype, device)
    torch.index_select(values, 0, torch.from_numpy(rows), out=batch)
    return batch.to(device, non_blocking=True)


def in_batches(rows: Rows, size: int) -> list[Rows]:
    return np.split(rows, range(size, len(rows), size))


@dataclass(frozen=True)
class ImageFeed:
    """Batches of (rows, 3, size, size), from 0 to 255. Bytes travel; the device does the rest."""

    store: ImageStore
    size: int
    device: torch.device

    def plain(self, rows: Rows) -> Tensor:
        """The middle square of each image."""
        return resize(self._squares(rows, repeat(0.5)), self.size)

    def augmented(self, rows: Rows, policy: Policy) -> Tensor:
        return augment(self._squares(rows, torch.rand(len(rows)).tolist()), self.size, policy)

    def _squares(self, rows: Rows, shifts: Iterable[float]) -> Tensor:
        batch = staging((len(rows), self.store.side, self.store.side, 3), torch.uint8, self.device)
        self.store.squares(rows, shifts, batch.numpy())
        return batch.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
