"""Optimisers and the learning-rate schedule."""

import math

import torch
from torch import nn

from tunekit.training.settings import SGD, LoopParams


def build_optimizer(model: nn.Module, params: LoopParams) -> torch.optim.Optimizer:
    """A fused optimiser for what is not frozen. Norms and biases get no weight decay."""
    chosen = params.optimizer
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": chosen.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    if isinstance(chosen, SGD):
        nesterov = chosen.nesterov and chosen.momentum > 0
        return torch.optim.SGD(groups, params.lr, chosen.momentum, nesterov=nesterov, fused=True)
    return torch.optim.AdamW(groups, params.lr, fused=True)


def rate_factor(step: int, warmup_steps: int, total_steps: int) -> float:
    """The share of the full rate at `step`, counted from 0: a linear rise, then half a cosine."""
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (1 + math.cos(math.pi * (step - warmup_steps) / max(1, total_steps - warmup_steps))) / 2
