"""The fastest way to compute on the device that a trial was given."""

import ctypes
import platform
from functools import cache

import torch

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
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)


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
