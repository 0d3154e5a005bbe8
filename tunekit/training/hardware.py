"""The fastest way to compute on the device that a trial was given."""

import ctypes
import platform
from functools import cache

import torch
from torch import nn

from tunekit.training.settings import TrainingSettings

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class Hardware:
    def __init__(self, device: torch.device, training: TrainingSettings) -> None:
        self.device = device
        if training.precision == "auto":
            self.dtype = torch.bfloat16 if has_native_bfloat16(device) else torch.float32
        else:
            self.dtype = getattr(torch, training.precision)
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        else:
            _keep_freed_memory()

    def autocast(self) -> torch.autocast:
        reduced = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if reduced else None, reduced)

    def scaler(self) -> torch.amp.GradScaler:
        """It does nothing unless gradients are float16, whose small values would vanish."""
        return torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)


def compile_trainable(module: nn.Module) -> None:
    """Compile the largest parts that have nothing frozen. They also run on cached features."""
    trains = [weight.requires_grad for weight in module.parameters()]
    is_container = isinstance(module, nn.ModuleList | nn.ModuleDict)
    if trains and all(trains) and not is_container:
        module.compile()
    elif any(trains):
        for child in module.children():
            compile_trainable(child)


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 runs too, but slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, which would zero them on each step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
