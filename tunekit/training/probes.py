"""Short experiments before a search: whether a model learns, at which rates, and how fast.

The first two leave the loop as they found it.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tunekit.data.files import some
from tunekit.errors import TunekitError
from tunekit.models.feature_cache import features_folder
from tunekit.progress import timed
from tunekit.training.loop import Loop
from tunekit.training.seeding import seed_everything
from tunekit.training.settings import SharedSettings
from tunekit.training.trainer import BuiltInTrainer

OVERFIT_SAMPLES, RANGE_STEPS = 16, 100

_OVERFIT_STEPS, _OVERFIT_WINDOW = 200, 5
_CLEAR_FALL, _LEAST_FALL = 0.5, 0.25
"""The shares by which the loss has to fall, to end the test early and to pass it at all.

A loss whose least value is not 0 may never reach the first.
"""

_LOWEST_RATE, _HIGHEST_RATE = 1e-7, 1.0
_SMOOTHING, _DIVERGENCE = 0.95, 4


Build = Callable[[dict[str, Any], int], BuiltInTrainer]
"""Builds a trainer whose epoch is one pass, from parameters and a limit on each split's size."""

_TIMED_BATCHES = 2


@contextmanager
def _restoring(loop: Loop) -> Iterator[None]:
    """Let the block train the loop, and then undo all that it did."""
    state = copy.deepcopy(loop.state_dict())
    seed_everything(loop.context.seed)
    loop.set_training_mode()
    try:
        yield
    finally:
        loop.optimizer.zero_grad()
        loop.load_state_dict(state)


@dataclass(frozen=True)
class Overfit:
    """The result of `overfit`: the loss at each step, and what is wrong, if anything is."""

    samples: int
    losses: list[float]
    problem: str | None


def overfit(loop: Loop) -> Overfit:
    """Train on one small batch until its loss has halved, which a healthy model soon manages."""
    rows = loop.sampler.batches(0)[0][:OVERFIT_SAMPLES]
    losses: list[float] = []
    with _restoring(loop):
        problem = _fit(loop, next(loop.module.batches([rows], plain=True)), losses)
    return Overfit(len(rows), losses, problem)


def _fit(loop: Loop, batch: Any, losses: list[float]) -> str | None:
    """Train on `batch`, append each loss to `losses`, and return what is wrong, if anything.

    Means over several steps are compared, since dropout makes a healthy loss rise at times.
    """
    if not any(group["peak_lr"] for group in loop.optimizer.param_groups):
        return "the rate is 0, so no weight can change"
    for step in range(1, _OVERFIT_STEPS + 1):
        with _recording_modules(loop.model) as used:
            found = {name: float(value) for name, value in loop.backward(batch).items()}
        if broken := [name for name, value in found.items() if not math.isfinite(value)]:
            return f"{broken[0]} became {found[broken[0]]} at step {step}"
        # A model can learn one batch with its head alone, so what is cut off has to be looked for.
        if step == 1 and (cut_off := _without_gradient(loop.model, used)):
            return f"no gradient reaches {some(cut_off, 3)}; is something detached?"
        loop.update(rate=1)
        penalty = found.get("loss/regularizer", 0) * loop.params.loss_weights.get("regularizer", 1)
        losses.append(found["loss"] - penalty)  # A regulariser is not meant to vanish.
        early, late = np.mean(losses[:2]), np.mean(losses[-_OVERFIT_WINDOW:])
        fall = _CLEAR_FALL if step < _OVERFIT_STEPS else _LEAST_FALL
        if step >= 2 + _OVERFIT_WINDOW and late < early - fall * abs(early):
            return None
    went = f"in {_OVERFIT_STEPS} steps the loss only went from {early:.3g} to {late:.3g}"
    return f"{went}; is the rate, {loop.params.lr:g}, right?"


@contextmanager
def _recording_modules(model: nn.Module) -> Iterator[set[nn.Module]]:
    """Yield a set that collects the modules which run within the block."""
    used: set[nn.Module] = set()
    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(lambda ran, *_: used.add(ran)))
        yield used


def _without_gradient(model: nn.Module, used: set[nn.Module]) -> list[str]:
    in_use = {weight for module in used for weight in module.parameters(recurse=False)}
    return [
        name
        for name, weight in model.named_parameters()
        if weight in in_use and weight.requires_grad and weight.grad is None
    ]


@dataclass(frozen=True)
class RangeTest:
    """The result of `range_test`: the curve, and the range of rates that it suggests."""

    rates: list[float]
    losses: list[float]
    """The smoothed loss at each of `rates`."""
    low: float
    high: float
    default: float


def range_test(loop: Loop) -> RangeTest:
    """Raise the rate geometrically, a step at a time, until the loss diverges.

    Raises `TunekitError` if the loss never fell.
    """
    rates = np.geomspace(_LOWEST_RATE, _HIGHEST_RATE, RANGE_STEPS).tolist()
    endless = (rows for epoch in count() for rows in loop.sampler.batches(epoch))
    losses: list[float] = []
    average = 0.0
    with _restoring(loop):
        each = loop.params.accumulate
        batches = loop.module.batches(list(islice(endless, RANGE_STEPS * each)))
        for step, rate in enumerate(rates, 1):
            loss = sum(float(loop.backward(b, 1 / each)["loss"]) for b in islice(batches, each))
            average = _SMOOTHING * average + (1 - _SMOOTHING) * loss
            if not math.isfinite(average):
                break
            losses.append(average / (1 - _SMOOTHING**step))
            if losses[-1] - min(losses) > (_DIVERGENCE - 1) * abs(min(losses)):
                break
            loop.update(rate / loop.params.lr)
    return _suggest(rates[: len(losses)], losses)


def _suggest(rates: list[float], losses: list[float]) -> RangeTest:
    """Suggest the range from where the loss starts to fall to a third of its best rate.

    Smoothing makes the curve lag, so its lowest point is already a rate that is too high.
    """
    settled = 10  # The average of the first few batches is mostly noise.
    if len(losses) <= settled:
        raise TunekitError("the loss diverged at the very lowest rates; try `tunekit check`")
    lowest = settled + int(np.argmin(losses[settled:]))
    start = float(np.median(losses[settled : min(settled + 10, lowest + 1)]))
    fall = start - losses[lowest]
    if fall <= 0.03 * abs(start):
        raise TunekitError("the loss did not fall at any rate; try `tunekit check`")
    flat = max(step for step in range(lowest) if losses[step] > start - 0.1 * fall)
    high = rates[lowest] / 3
    low = min(rates[flat] / 3, high / 10)
    rounded = (float(f"{rate:.1g}") for rate in (low, high, math.sqrt(low * high)))
    return RangeTest(rates, losses, *rounded)


@dataclass(frozen=True)
class Timing:
    """What a trial would cost on the whole data, in seconds and bytes."""

    trainer: BuiltInTrainer
    building: float
    epoch: float
    """The seconds of one epoch, with its share of evaluation."""
    caching: float
    """The seconds to compute what all trials of this kind then find in the cache."""
    cached_bytes: int


def time_trainer(
    build: Build, params: dict[str, Any], shared: SharedSettings, cache: Path
) -> Timing:
    """Estimate what a trial with `params` costs, from a few batches."""
    params = params | {"lr": 1e-9, "trunk_lr": None}  # So that no proposal can diverge.
    limit = _TIMED_BATCHES * max(params["batch_size"], 32)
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
