"""Share a data set with its trials.

Its labels and splits are written to an index beside its store, so trials need not list any files.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from tunekit.data.cache import cached_table, digest, map_table
from tunekit.errors import UserError
from tunekit.tasks.base.settings import DatasetKey, StoreSettings


class Publishable(Protocol):
    """A data set that can write its index into the cache."""

    def publish(self) -> DatasetKey: ...


D = TypeVar("D", bound=Publishable)

_rebuilt: dict[DatasetKey, DatasetKey] = {}
"""The key of each data set that was read again. On another node it has another entry."""


def publish(entry: Path, fingerprint: str, index: pa.RecordBatch) -> DatasetKey:
    """Write a data set's `index` into its `entry` of the cache, and return the key to it.

    The index's metadata is in the file's name, since it may name other entries, which change while
    the fingerprint stays.
    """
    file = f"{digest([fingerprint, index.schema.metadata])}.arrow"
    cached_table(entry / file, lambda: iter([index]))
    return DatasetKey(store=entry.name, index=file, fingerprint=fingerprint)


def shared_dataset(
    settings: StoreSettings,
    cache: Path,
    reopen: Callable[[Path, pa.Table, int], D],
    read: Callable[[Any, int, int, Path], D],
    section: str = "images",
) -> D:
    """Return the data set that was published for a trial, by `reopen(entry, index, side)`.

    If the cache has lost it, `read(data, side, seed, cache)` makes it again.
    """
    dataset: Any = _published(settings, cache, reopen, read, section)
    if settings.data.train_on_val:
        both = np.union1d(dataset.splits["train"], dataset.splits["val"])
        return replace(dataset, splits=dataset.splits | {"train": both})
    return dataset


def _published(
    settings: StoreSettings,
    cache: Path,
    reopen: Callable[..., D],
    read: Callable[..., D],
    section: str,
) -> D:
    dataset_key = settings.dataset_key
    assert dataset_key is not None
    with suppress(OSError, pa.ArrowInvalid):
        return _reopened(
            reopen, _rebuilt.get(dataset_key, dataset_key), settings.side, cache / section
        )
    dataset = read(settings.data, settings.side, settings.split_seed, cache)
    if (rebuilt := dataset.publish()).fingerprint != dataset_key.fingerprint:
        raise UserError(f"the data in {settings.data.path} changed while the search ran")
    _rebuilt[dataset_key] = rebuilt
    return dataset


@lru_cache(maxsize=1)
def _reopened(reopen: Callable[..., Any], dataset_key: DatasetKey, side: int, section: Path) -> Any:
    entry = section / dataset_key.store
    return reopen(entry, map_table(entry / dataset_key.index), side)
