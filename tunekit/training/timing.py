"""What a trial of the loop costs, from a few batches."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunekit.models.feature_cache import features_folder
from tunekit.progress import timed
from tunekit.training.settings import SharedSettings
from tunekit.training.trainer import BuiltInTrainer

Build = Callable[[dict[str, Any], int], BuiltInTrainer]
"""From parameters and the most samples of each split, to a trainer whose epoch is one pass."""

_BATCHES = 2


@dataclass(frozen=True)
class Timing:
    """In seconds and bytes, for the whole data."""

    trainer: BuiltInTrainer
    building: float
    epoch: float
    """With its share of evaluation."""
    caching: float
    """Computing what all trials of its kind then find in the cache."""
    cached_bytes: int


def time_trainer(
    build: Build, params: dict[str, Any], shared: SharedSettings, cache: Path
) -> Timing:
    params = params | {"lr": 1e-9, "trunk_lr": None}  # So that no proposal can diverge.
    limit = _BATCHES * max(params["batch_size"], 32)
    build(params, 2)  # This loads what all trials of a process share.
    bytes_before = _feature_bytes(cache)
    building_cold, _ = timed(lambda: build(params, limit))
    building, trainer = timed(lambda: build(params, limit))
    cached_bytes = _feature_bytes(cache) - bytes_before

    train, val = trainer.sizes["train"], trainer.sizes["val"]
    whole = (train + val) / (min(limit, train) + min(limit, val))
    return Timing(
        trainer,
        building,
        epoch=trainer.step_seconds(shared, limit),
        caching=max(0, building_cold - building) * whole if cached_bytes else 0,
        cached_bytes=round(cached_bytes * whole),
    )


def _feature_bytes(cache: Path) -> int:
    return sum(file.stat().st_size for file in features_folder(cache).glob("*/*"))
