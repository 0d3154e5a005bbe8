"""The floating-point type to compute in.

This module imports nothing from tunekit, since it is copied into exported winners.
"""

import torch

_FIRST_WITH_TENSOR_CORES = (7, 0)


def chosen_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the type that `precision` names. `auto` is the fastest that `device` has."""
    if precision != "auto":
        return getattr(torch, precision)
    if has_native_bfloat16(device):
        return torch.bfloat16
    if device.type == "cuda" and torch.cuda.get_device_capability() >= _FIRST_WITH_TENSOR_CORES:
        return torch.float16
    return torch.float32


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether `device` has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def widest_float(device: torch.device) -> torch.dtype:
    """Return the type for long sums on `device`. That is float64, which only Apple's GPUs lack."""
    return torch.float32 if device.type == "mps" else torch.float64
