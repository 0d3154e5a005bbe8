"""What the loop measures about itself: losses, norms, speed, and the model's size and latency.

Values stay on their device until they are read, so that no step waits for a GPU.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunekit.contract import Context, Metrics
from tunekit.training.module import TaskModule

_MAX_UNREAD_GPU_STEPS = 200


logger = logging.getLogger(__name__)

_MOST_RUNS, _LEAST_RUNS, _ENOUGH_SECONDS = 20, 3, 0.25

_latencies: dict[str, float] = {}
"""Latencies in milliseconds. Trials that differ only in training measure one between them."""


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


def footprint(module: TaskModule, config: Mapping[str, Any], device: torch.device) -> Metrics:
    """Return what the model costs to deploy: `parameters`, and `latency_ms` for one sample.

    `config` has all that the model and the shape of its input depend on.
    """
    found: Metrics = {"parameters": sum(weight.numel() for weight in module.model.parameters())}
    key = repr([_without_dropout(config), found, device, torch.get_num_threads()])
    if key not in _latencies:
        try:
            _latencies[key] = _latency_ms(module, device)
        except Exception as error:  # A user's model may train well, and yet need larger batches.
            logger.warning("There is no latency_ms: the model fails on one sample: %s", error)
            return found
    return found | {"latency_ms": _latencies[key]}


def _without_dropout(config: Any) -> Any:
    if not isinstance(config, Mapping):
        return config
    return {name: _without_dropout(value) for name, value in config.items() if name != "dropout"}


def _latency_ms(module: TaskModule, device: torch.device) -> float:
    """Return the quickest of several runs, since other trials share the machine.

    The model runs as an exported one does: in float32, and not compiled.
    """
    modes = {layer: layer.training for layer in module.model.modules()}
    module.model.eval()
    seconds: list[float] = []
    try:
        with torch.random.fork_rng([]), torch.no_grad(), torch.compiler.set_stance("force_eager"):
            infer = module.one_inference()
            while len(seconds) < (_MOST_RUNS if sum(seconds) < _ENOUGH_SECONDS else _LEAST_RUNS):
                began, used = time.perf_counter(), time.process_time()
                infer()
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                passed, used = time.perf_counter() - began, time.process_time() - used
                # Time that passes beyond the process's own is spent waiting for a core.
                seconds.append(min(passed, used or passed) if device.type == "cpu" else passed)
    finally:
        for layer, mode in modes.items():
            layer.training = mode
    return float(f"{1000 * min(seconds):.2g}")
