"""What the loop measures about itself: losses, norms and speed.

Values stay on their device until they are read, so that no step waits for a GPU.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunekit.contract import Context, Metrics

_MAX_UNREAD_GPU_STEPS = 200


class Stopwatch:
    """Adds up seconds by phase. On a GPU they are the device's, which lags behind Python."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._seconds: dict[str, float] = defaultdict(float)
        self._spans: list[tuple[str, Any, Any]] = []

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Count the time that the block takes towards `phase`."""
        start = self._now()
        yield
        self._spans.append((phase, start, self._now()))

    def settle(self) -> None:
        """Wait for the device, and add up the spans that have been timed."""
        if self._on_gpu:
            torch.cuda.synchronize()
        for phase, start, end in self._spans:
            self._seconds[phase] += start.elapsed_time(end) / 1000 if self._on_gpu else end - start
        self._spans.clear()

    def take(self) -> dict[str, float]:
        """Return the seconds of each phase, and start again from 0."""
        self.settle()
        taken, self._seconds = self._seconds, defaultdict(float)
        return taken

    def _now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


class LossLogger:
    """Keeps each step's losses, logs some, and fails on the first that is not finite."""

    def __init__(self, context: Context, every: int) -> None:
        self.stopwatch = Stopwatch(context.device)
        self.seconds: dict[str, float] = {}
        """The time of each phase of the latest epoch."""
        self._context, self._every = context, every
        self._unread: list[tuple[int, int, float, dict[str, Tensor]]] = []
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def logs(self, step: int) -> bool:
        """Whether the values of `step`, which counts from 1, are logged."""
        return step == 1 or step % self._every == 0

    def add(self, step: int, samples: int, rate: float, values: dict[str, Tensor]) -> None:
        """Keep a step's `values`: `loss`, each `loss/<term>`, and at logged steps the norms."""
        self._unread.append((step, samples, rate, values))
        if self._context.device_type == "cpu" or len(self._unread) >= _MAX_UNREAD_GPU_STEPS:
            self.read()

    def read(self) -> None:
        """Check and log the steps kept so far. Only here does training wait for a GPU."""
        unread, self._unread = self._unread, []
        if not unread:
            return
        tensors = [value.float() for *_, values in unread for value in values.values()]
        numbers = iter(torch.stack(tensors).tolist())
        self.stopwatch.settle()
        for step, samples, rate, values in unread:
            found = {name: next(numbers) for name in values}
            losses = {name: value for name, value in found.items() if name.startswith("loss")}
            _require_finite(losses, step)
            for name, value in _without_lone_term(losses).items():
                self._sums[name] += value * samples
                self._counts[name] += samples
            if self.logs(step):
                self._context.log(_without_lone_term(found) | {"lr": rate}, step)

    def end_epoch(self, step: int) -> Metrics:
        """Log the epoch's speed, and return the mean of each loss over its samples."""
        self.seconds = seconds = self.stopwatch.take()
        training = sum(value for phase, value in seconds.items() if phase != "metrics")
        speed = {f"seconds/{phase}": value for phase, value in seconds.items()}
        self._context.log(speed | {"samples_per_second": self._counts["loss"] / training}, step)
        means = {f"train_{name}": total / self._counts[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._counts.clear()
        return means


def norms(weights: Sequence[Tensor]) -> dict[str, Tensor]:
    """Return the norm of all `weights` together, and that of their gradients."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    with torch.no_grad():
        total = torch.nn.utils.get_total_norm
        return {"weight_norm": total(weights), "grad_norm": total(gradients).to(weights[0].device)}


def _require_finite(losses: Mapping[str, float], step: int) -> None:
    # Terms come before their sum, so the one to blame is met first.
    for name, value in losses.items():
        if not np.isfinite(value):
            what = f"loss term '{name.removeprefix('loss/')}'" if name != "loss" else "total loss"
            raise FloatingPointError(f"the {what} became {value} at step {step}")


def _without_lone_term(values: Mapping[str, float]) -> Metrics:
    """Leave out the term of a loss that has only one, or it would be logged twice."""
    if sum(name.startswith("loss/") for name in values) > 1:
        return dict(values)
    return {name: value for name, value in values.items() if not name.startswith("loss/")}
