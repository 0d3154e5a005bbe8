"""A frozen trunk's feature maps for tiles of the images, computed once for all trials."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunekit.data.feeding import to_device
from tunekit.data.views import View
from tunekit.models.feature_cache import MapCache, Maps
from tunekit.tasks.dense.batches import DenseLoader, Tile
from tunekit.training.hardware import Hardware

_PIXELS_ON_A_GPU = 16 * 512**2
"""A CPU takes one tile at a time. That is as quick, and no neighbour changes a tile's rounding."""


class MapExtractor:
    """Gives the maps of tiles in half precision, from the cache where they fit into it.

    Args:
        run: Returns the trunk's maps for a batch of images.
        folder: The entry of the cache, whose name covers all that the maps depend on.
        source: The entry of the images, which the maps must not evict.
    """

    def __init__(
        self,
        run: Callable[[Tensor], list[Tensor]],
        loader: DenseLoader,
        hardware: Hardware,
        folder: Path,
        source: Path,
    ) -> None:
        self._run, self._loader, self._hardware = run, loader, hardware
        self._cache = MapCache(folder, source, self._compute)
        self._speeds: list[float] = []
        self._whole_image = lru_cache(maxsize=1)(self._load)

    def keep(self, tiles: Sequence[Tile]) -> None:
        """Put the maps of `tiles` into the cache, unless they are too large for it."""
        self._cache.fill(tiles)

    def take(self, tiles: Sequence[Tile], views: Sequence[View] = ()) -> list[Tensor]:
        """Return each map as (tiles, channels, height, width), flipped as any `views` are.

        Zeros fill out the maps of smaller tiles.
        """
        found = self._cache.take(tiles)
        for place, view in enumerate(views):
            if flips := [axis for axis, span in enumerate(view) if span.flipped]:
                found[place] = [each.flip(flips) for each in found[place]]
        device = self._hardware.device
        batches = (to_device(_stacked(maps).numpy(), device) for maps in zip(*found, strict=True))
        return [batch.permute(0, 3, 1, 2).float() for batch in batches]

    def speed(self, tile: Tile) -> float:
        """Return the tiles that the trunk runs on in a second. If none has run yet, `tile` does."""
        while len(self._speeds) < 2:
            list(self._compute([tile]))
        return statistics.median_high(self._speeds)

    def _compute(self, tiles: Sequence[Tile]) -> Iterator[Maps]:
        is_cpu = self._hardware.device.type == "cpu"
        for shape, alike in groupby(tiles, key=lambda tile: tile.shape):
            images = torch.stack([self._whole_image(tile.row)[:, *tile.window] for tile in alike])
            for batch in images.split(1 if is_cpu else -(-_PIXELS_ON_A_GPU // int(np.prod(shape)))):
                began = time.perf_counter()
                with torch.no_grad(), self._hardware.autocast():
                    maps = [_in_half(each) for each in self._run(batch)]
                self._speeds.append(len(batch) / (time.perf_counter() - began))
                yield from zip(*maps, strict=True)

    def _load(self, row: int) -> Tensor:
        return next(self._loader.whole(np.array([row]), pixels=1)).images[0]


def _in_half(maps: Tensor) -> Tensor:
    """Return a batch of maps on the CPU, with their channels last."""
    limit = torch.finfo(torch.float16).max
    return maps.permute(0, 2, 3, 1).float().clamp(-limit, limit).half().contiguous().cpu()


def _stacked(maps: Sequence[Tensor]) -> Tensor:
    height, width = (max(each.shape[axis] for each in maps) for axis in (0, 1))
    lacking = [(0, 0, 0, width - each.shape[1], 0, height - each.shape[0]) for each in maps]
    padded = [functional.pad(m, n) if any(n) else m for m, n in zip(maps, lacking, strict=True)]
    with torch.autocast("cpu", enabled=False):  # Under bfloat16, it refuses to stack float16.
        return torch.stack(padded)
