"""The floating-point type to compute in.

This module imports nothing from tunekit, since it is copied into exported winners.
"""

import torch


def chosen_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the type that `precision` names. `auto` is bfloat16 wherever that is faster."""
    if precision == "auto":
        return torch.bfloat16 if has_native_bfloat16(device) else torch.float32
    return getattr(torch, precision)


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether `device` has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
