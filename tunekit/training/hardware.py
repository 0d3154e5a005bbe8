"""The fastest way to compute on the device that a trial was given."""

import ctypes
import platform
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunekit.models.precision import chosen_dtype
from tunekit.training.settings import TrainingSettings

M = TypeVar("M", bound=nn.Module)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class Hardware:
    """A trial's device, and the precision in which it computes there."""

    def __init__(self, device: torch.device, training: TrainingSettings) -> None:
        self.device = device
        self.dtype = chosen_dtype(training.precision, device)
        if device.type == "cpu":
            keep_freed_memory()

    def place(self, model: M) -> M:
        """Move `model` to the device, and make it safe to train at this precision."""
        if self.device.type == "cpu" and self.dtype != torch.float32:
            for module in filter(_stride_can_exceed_input, model.modules()):
                module.register_forward_pre_hook(_widen_to_stride)
        return model.to(self.device)

    def autocast(self) -> torch.autocast:
        """Return the context in which forward passes run at this precision."""
        reduced = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if reduced else None, reduced)

    def scaler(self) -> torch.amp.GradScaler:
        """Return a gradient scaler. It only acts in float16, where small values would vanish."""
        return torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)


def _stride_can_exceed_input(module: nn.Module) -> bool:
    if not isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) or module.padding_mode != "zeros":
        return False
    return module.stride[-1] > 1 and 0 < 2 * int(module.padding[-1]) < module.kernel_size[-1]


def _widen_to_stride(convolution: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Pad the input with zeros until it is as wide as the stride. The output does not change.

    In bfloat16, oneDNN leaves garbage in the weights' gradient if the input is narrower than the
    stride, as it is deep in a network on tiny images.
    """
    missing = convolution.stride[-1] - inputs[0].shape[-1] if inputs else 0
    return (functional.pad(inputs[0], (0, missing)), *inputs[1:]) if missing > 0 else inputs


def compile_trainable(module: nn.Module) -> None:
    """Compile the largest parts that have nothing frozen. They also run on cached features."""
    trains = [weight.requires_grad for weight in module.parameters()]
    is_container = isinstance(module, nn.ModuleList | nn.ModuleDict)
    if trains and all(trains) and not is_container:
        module.compile()
    elif any(trains):
        for child in module.children():
            compile_trainable(child)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, which would zero them on each step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Return what has been freed to the kernel, after work whose memory will not be used again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
