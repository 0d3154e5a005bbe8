"""Chooses a job's device, limits and measures its share of a GPU, and recognises a GPU's errors."""

import gc
import sys
from typing import Literal

from tunekit.adapters.recording import TrialError
from tunekit.spec.model import Spec

_CONTEXT_BYTES = 600 * 2**20
"""The memory that CUDA itself takes for each process, outside torch's count."""
_OUT_OF_MEMORY = (
    "CUDA error: out of memory",
    "_STATUS_ALLOC_FAILED",
    "unable to find an engine",
    "Unable to find a valid cuDNN algorithm",
)


class NoGpu(TrialError):
    """A trial was given a GPU that torch cannot use."""


def choose_device_type(spec: Spec, gpus: float) -> Literal["cpu", "cuda", "mps"]:
    """Return the device for the trials of `spec`, which are placed with `gpus` each.

    Trials share Apple's GPU without any placing. Only built-in tasks get it, since other code may
    need float64, and only with one worker, since `torch.distributed` cannot use it.
    """
    if isinstance(spec.task, str) and spec.resources.gpus != 0 and spec.resources.workers == 1:
        import torch

        if torch.backends.mps.is_available():
            return "mps"
    return "cuda" if gpus else "cpu"


def claim_gpu(share: float) -> None:
    """Hold this process to `share` of the GPU, and free what an earlier job left there."""
    import torch

    try:
        if not torch.cuda.is_available():
            raise RuntimeError("torch.cuda.is_available() is False")
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        cap = 1.0
        if 0 < share < 1:
            cap = max(share / 2, share - _CONTEXT_BYTES / _total_bytes())
        torch.cuda.set_per_process_memory_fraction(cap)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise NoGpu(
            f"torch {torch.__version__} cannot use the trial's GPU. Install a build of torch that "
            f"suits the GPU and its driver, or give resources.gpus=0 to train on the CPU ({error})"
        ) from None


def take_peak_share() -> float | None:
    """Return the peak memory since the last call, as a fraction of the GPU's.

    It is None for a trainer that uses the GPU without torch, or not at all.
    """
    import torch

    peak = torch.cuda.max_memory_reserved()  # What a CUDA graph uses is not counted as allocated.
    torch.cuda.reset_peak_memory_stats()
    return round((peak + _CONTEXT_BYTES) / _total_bytes(), 4) if peak else None


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` tells of a full GPU. CUDA's libraries raise errors of their own."""
    torch = sys.modules.get("torch")
    if torch and isinstance(error, torch.OutOfMemoryError):
        return True
    return any(message in str(error) for message in _OUT_OF_MEMORY)


def has_broken_device() -> bool:
    """Whether CUDA refuses all further work of this process, as after an error in a kernel."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
            # A graph that could not be recorded leaves its own stream in charge.
            return torch.cuda.current_stream() != torch.cuda.default_stream()
    except RuntimeError:
        return True
    return False


def _total_bytes() -> int:
    import torch

    return torch.cuda.get_device_properties(0).total_memory
