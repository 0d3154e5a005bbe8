"""A frozen trunk's output for each row, computed once for all trials."""

import json
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
import torch
from filelock import Timeout
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from tunekit.data.batches import in_batches
from tunekit.data.cache import (
    Blobs,
    cache_limit,
    cached_table,
    evict_for,
    mark_used,
    room_for_maps,
    size_of,
)
from tunekit.data.feeding import staging
from tunekit.data.splits import Rows

_BATCH_ROWS = 64
_MAX_SHARDS = 128
_MAPS_AT_ONCE = 16
_DISK_SHARE = 0.8
"""Maps may fill so much of the disk that is free, since checkpoints need room too."""

K = TypeVar("K")

Maps = Sequence[Tensor]
"""The feature maps of one image."""

Compute = Callable[[list[Rows]], Iterator[Tensor]]
"""A function that yields the features of each of the batches that it is given."""


def features_folder(cache: Path) -> Path:
    """Return the folder of the cache in which all features lie."""
    return cache / "features"


def cached_features(
    folder: Path, source: Path, rows: Rows, split_size: int, compute: Compute, device: torch.device
) -> "FeatureTable | None":
    """Return the features of `rows`, kept in `folder`, or None if they are too large to cache.

    They are too large if their whole split, of `split_size` rows, would take over a fifth of the
    cache, or would evict `source`, the entry that they are computed from.
    """
    mark_used(source)
    if not folder.exists():
        row_bytes = next(compute([rows[:1]])).nbytes
        if row_bytes * split_size > min(cache_limit() / 5, cache_limit() - size_of(source)):
            return None
        evict_for(folder, row_bytes * len(rows))
    mark_used(folder)
    return FeatureTable(folder, rows, compute, device)


class FeatureTable:
    """The features of `rows`, kept in `folder`, whose name must cover all that they depend on.

    It is built in shards. Trials that start together each take the shards that no other is
    working on, so they share the work instead of waiting for the first of them.
    """

    def __init__(self, folder: Path, rows: Rows, compute: Compute, device: torch.device) -> None:
        shard_rows = _BATCH_ROWS * math.ceil(len(rows) / (_BATCH_ROWS * _MAX_SHARDS))
        shards = {
            folder / f"{number:03}.arrow": partial(_build, shard, compute)
            for number, shard in enumerate(in_batches(rows, shard_rows))
        }
        tables: dict[Path, pa.Table] = {}
        for wait in (False, True):
            for file in sorted(shards.keys() - tables.keys()):
                with suppress(Timeout):
                    tables[file] = cached_table(file, shards[file], wait)
        table = pa.concat_tables(tables[file] for file in shards)
        dtype, self._shape = json.loads(table.schema.metadata[b"tensor"])
        self._dtype: torch.dtype = getattr(torch, dtype)
        self._values = Blobs(table["values"])
        self._rows, self._device = rows, device

    def take(self, rows: Rows) -> Tensor:
        """Return the features of `rows` on the device. The table's own rows have to be sorted."""
        batch = staging((len(rows), *self._shape), self._dtype, self._device)
        places = np.searchsorted(self._rows, rows)
        np.concatenate(list(self._values.take(places)), out=_bytes_of(batch))
        batch = batch.to(self._device, non_blocking=True)
        return batch.contiguous(memory_format=torch.channels_last) if batch.ndim == 4 else batch


class MapCache(Generic[K]):
    """Feature maps of any shapes, in `folder`, with a file for each key that is named as it prints.

    Files are read and not mapped, so a trial's memory does not grow with its data. Whatever is
    missing comes from `compute`, and so another process may evict the folder at any time.
    """

    def __init__(
        self, folder: Path, source: Path, compute: Callable[[Sequence[K]], Iterator[Maps]]
    ) -> None:
        self._folder, self._source, self._compute = folder, source, compute
        self._has_room = False

    def fill(self, keys: Sequence[K]) -> None:
        """Compute the maps that are missing, unless all of `keys` would be too large to keep.

        Each process starts at a random place, so trials that start together share the work.
        """
        mark_used(self._source)
        mark_used(self._folder)
        [first] = self.take(keys[:1])
        each = sum(tensor.nbytes for tensor in first)
        room = min(room_for_maps(), cache_limit() - size_of(self._source))
        self._has_room = each * len(keys) <= room
        if self._has_room and (lacking := each * len(self._missing(keys))):
            evict_for(self._folder, size_of(self._folder) + lacking)
            self._has_room = lacking < _DISK_SHARE * shutil.disk_usage(self._folder.parents[1]).free
        if self._has_room:
            starts = range(0, len(keys), _MAPS_AT_ONCE)
            for start in np.roll(starts, uuid4().int % len(starts)):
                self._computed(self._missing(keys[start : start + _MAPS_AT_ONCE]))

    def take(self, keys: Sequence[K]) -> list[Maps]:
        """Return the maps of each of `keys`, on the CPU."""
        found = [self._read(key) for key in keys]
        lacking = [key for key, maps in zip(keys, found, strict=True) if maps is None]
        computed = iter(self._computed(lacking))
        return [maps or next(computed) for maps in found]

    def _missing(self, keys: Sequence[K]) -> list[K]:
        return [key for key in keys if not (self._folder / str(key)).exists()]

    def _read(self, key: K) -> Maps | None:
        with suppress(FileNotFoundError, SafetensorError):
            named = load((self._folder / str(key)).read_bytes())
            return [named[str(place)] for place in range(len(named))]
        return None

    def _computed(self, keys: Sequence[K]) -> list[Maps]:
        found = list(self._compute(keys))
        for key, maps in zip(keys, found, strict=True) if self._has_room else ():
            draft = self._folder / f".{uuid4().hex}"
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(save({str(place): each for place, each in enumerate(maps)}))
                draft.replace(self._folder / str(key))
            except OSError:  # The disk is full, or the folder has just been evicted.
                draft.unlink(missing_ok=True)
        return found


def _build(rows: Rows, compute: Compute) -> Iterator[pa.RecordBatch]:
    for batch in compute(in_batches(rows, _BATCH_ROWS)):
        features = batch.cpu().contiguous()
        described = json.dumps([str(features.dtype).removeprefix("torch."), features.shape[1:]])
        values = [row.tobytes() for row in _bytes_of(features).reshape(len(batch), -1)]
        column = pa.array(values, pa.large_binary())
        yield pa.record_batch({"values": column}, metadata={"tensor": described})


def _bytes_of(tensor: Tensor) -> np.ndarray:
    return tensor.view(-1).view(torch.uint8).numpy()
