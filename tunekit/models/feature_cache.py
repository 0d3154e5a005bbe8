"""A frozen trunk's output for each row, computed once for all trials."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from filelock import Timeout
from torch import Tensor

from tunekit.data.batches import in_batches, staging
from tunekit.data.cache import Blobs, cache_limit, cached_table, evict_for, mark_used, size_of
from tunekit.data.splits import Rows

_BATCH_ROWS = 64
_MAX_SHARDS = 128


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


def _build(rows: Rows, compute: Compute) -> Iterator[pa.RecordBatch]:
    for batch in compute(in_batches(rows, _BATCH_ROWS)):
        features = batch.cpu().contiguous()
        described = json.dumps([str(features.dtype).removeprefix("torch."), features.shape[1:]])
        values = [row.tobytes() for row in _bytes_of(features).reshape(len(batch), -1)]
        column = pa.array(values, pa.large_binary())
        yield pa.record_batch({"values": column}, metadata={"tensor": described})


def _bytes_of(tensor: Tensor) -> np.ndarray:
    return tensor.view(-1).view(torch.uint8).numpy()
