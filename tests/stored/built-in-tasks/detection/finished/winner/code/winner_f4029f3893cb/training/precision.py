"""The type to compute in. It imports nothing from tunekit, so that it can travel with weights."""

import torch


def chosen_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_native_bfloat16(device) else torch.float32
    return getattr(torch, precision)


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 runs too, but slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
