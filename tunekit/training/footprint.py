"""What a model costs to deploy: its size, and its time for one sample."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import torch

from tunekit.contract import Metrics
from tunekit.training.module import TaskModule

logger = logging.getLogger(__name__)

_MOST_RUNS, _LEAST_RUNS, _ENOUGH_SECONDS = 20, 3, 0.25

_latencies: dict[str, float] = {}
"""Trials that differ only in how they are trained share one figure, and the time that it took."""


def footprint(lesson: TaskModule, config: Mapping[str, Any], device: torch.device) -> Metrics:
    """`config` has all that the model and the shape of its input depend on."""
    found: Metrics = {"parameters": sum(weight.numel() for weight in lesson.model.parameters())}
    shaping = {name: value for name, value in config.items() if name != "dropout"}
    key = repr([shaping, found, device, torch.get_num_threads()])
    if key not in _latencies:
        try:
            _latencies[key] = _latency_ms(lesson, device)
        except Exception as error:  # One's own model may train well, and yet need larger batches.
            logger.warning("There is no latency_ms: the model fails on one sample: %s", error)
            return found
    return found | {"latency_ms": _latencies[key]}


def _latency_ms(lesson: TaskModule, device: torch.device) -> float:
    """The quickest of several runs, since other trials share the machine. As an exported model
    runs: in float32, and not compiled."""
    modes = {module: module.training for module in lesson.model.modules()}
    lesson.model.eval()
    seconds: list[float] = []
    try:
        with torch.random.fork_rng([]), torch.no_grad(), torch.compiler.set_stance("force_eager"):
            infer = lesson.one_inference()
            while len(seconds) < (_MOST_RUNS if sum(seconds) < _ENOUGH_SECONDS else _LEAST_RUNS):
                began, used = time.perf_counter(), time.process_time()
                infer()
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                passed, used = time.perf_counter() - began, time.process_time() - used
                # Time that passes beyond the process's own is spent waiting for a core.
                seconds.append(min(passed, used or passed) if device.type == "cpu" else passed)
    finally:
        for module, mode in modes.items():
            module.training = mode
    return float(f"{1000 * min(seconds):.2g}")
