"""What a model costs to deploy: its parameters, and its latency for one sample.

A constraint compares trials by these, so the latency must not depend on what else is running.
"""

import logging
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tunekit.contract import Context, Metrics
from tunekit.data.cache import digest, file_digest, lock_for, staged
from tunekit.data.gpu_gate import GpuGate
from tunekit.data.nested import map_tensors
from tunekit.training.module import TaskModule

logger = logging.getLogger(__name__)

Inference = Callable[[], object]

_ENOUGH = ((20, 0), (3, 0.25), (1, 3))
"""A measurement ends once it has so many runs that have taken so many seconds in all."""
_DRAINING_SECONDS = 0.5
"""The time allowed for a GPU to finish what other trials had queued before its gate closed."""
_SHARED_SECONDS = 24 * 3600
"""An older measurement is made again, since the machine may have changed."""
_IDLE_LAYERS = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)

_latencies: dict[str, float] = {}
"""The latencies in milliseconds that this process has reported."""


def footprint(module: TaskModule, config: Mapping[str, Any], context: Context) -> Metrics:
    """Return the model's `parameters`, and its `latency_ms` for one sample.

    `config` has all that the model and the shape of its input depend on.
    """
    found: Metrics = {"parameters": sum(weight.numel() for weight in module.model.parameters())}
    architecture = repr([_without_dropout(config), found, context.device])
    if architecture not in _latencies:
        try:
            _latencies[architecture] = _latency_ms(module, architecture, context)
        except Exception as error:  # A user's model may train well, and yet need larger batches.
            logger.warning("There is no latency_ms: the model fails on one sample: %s", error)
            return found
    return found | {"latency_ms": _latencies[architecture]}


def quickest_ms(infer: Inference, device: torch.device) -> float:
    """Return the milliseconds of the quickest of several runs, as if nothing else were running."""
    seconds = _seconds_on_a_core(infer) if device.type == "cpu" else _seconds_on_gpu(infer, device)
    return float(f"{1000 * seconds:.2g}")


def _latency_ms(module: TaskModule, architecture: str, context: Context) -> float:
    """Return the figure that this machine's trials share. The first to ask for it measures it."""
    with _as_exported(module.model):
        infer = module.one_inference()
        shapes = map_tensors(lambda tensor: tensor.shape, getattr(infer, "args", ()))
        key = digest([architecture, shapes, *_layers(module.model), *_machine(context)])
        file = context.cache / "latencies" / key
        with lock_for(file):
            with suppress(FileNotFoundError, ValueError):
                if time.time() - file.stat().st_mtime < _SHARED_SECONDS:
                    return float(file.read_text())
            milliseconds = quickest_ms(infer, context.device)
            with suppress(OSError), staged(file) as draft:
                draft.write_text(str(milliseconds))
            return milliseconds


def _seconds_on_a_core(infer: Inference) -> float:
    """Time one thread by its CPU time, which stands still while other processes have the core.

    Several threads would count their waits for one another, which a busy machine makes long.
    """

    def run() -> float:
        began, used = time.perf_counter(), time.thread_time()
        infer()
        # Some sandboxes count CPU time in ticks that are longer than a run.
        return (time.thread_time() - used) or time.perf_counter() - began

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return _quickest(run)
    finally:
        torch.set_num_threads(threads)


def _seconds_on_gpu(infer: Inference, device: torch.device) -> float:
    """Time the launches and the kernels together, while the GPU's other trials wait.

    CUDA's events would be no help, since they also count the turns of other processes.
    """

    def run() -> float:
        began = time.perf_counter()
        infer()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - began

    is_packed = device.type == "cuda" and torch.cuda.get_per_process_memory_fraction() < 1
    run()  # The first run loads kernels, for which no other trial has to wait.
    with GpuGate().closed():
        drained = time.perf_counter() + (_DRAINING_SECONDS if is_packed else 0)
        while time.perf_counter() < drained:
            run()  # An idle GPU would lower its clock.
        return _quickest(run)


def _quickest(run: Callable[[], float]) -> float:
    seconds: list[float] = []
    while not any(len(seconds) >= runs and sum(seconds) >= total for runs, total in _ENOUGH):
        seconds.append(run())
    return min(seconds)


@contextmanager
def _as_exported(model: nn.Module) -> Iterator[None]:
    """Give the block the model in eval mode, in float32 and not compiled, and leave no trace."""
    modes = {layer: layer.training for layer in model.modules()}
    model.eval()
    try:
        with torch.random.fork_rng([]), torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def _without_dropout(config: Any) -> Any:
    if not isinstance(config, Mapping):
        return config
    return {name: _without_dropout(value) for name, value in config.items() if name != "dropout"}


def _layers(model: nn.Module) -> list[str]:
    """Describe the layers and the files that define them, so that an edit is measured again."""
    layers = [layer for layer in model.modules() if not isinstance(layer, _IDLE_LAYERS)]
    modules = {sys.modules.get(type(layer).__module__) for layer in layers}
    files = (Path(getattr(module, "__file__", None) or "") for module in modules)
    settings = [f"{type(layer).__name__}({layer.extra_repr()})" for layer in layers]
    return settings + sorted(file_digest(file) for file in files if file.is_file())


def _machine(context: Context) -> list[str]:
    """Return what tells this machine from others, with which it may share its cache."""
    gpu = [torch.cuda.get_device_name()] if context.device.type == "cuda" else []
    return [socket.gethostname(), torch.__version__, *gpu]
