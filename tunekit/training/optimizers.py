"""Optimisers, over groups of weights that differ in rate and decay."""

from collections.abc import Iterable
from typing import Any

import torch
from timm.optim import create_optimizer_v2
from torch import nn

from tunekit.spec.settings import Part
from tunekit.training.parts import Parts
from tunekit.training.settings import SGD, Adam, AdamW, LoopParams

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase)


def build_optimizer(
    modules: Iterable[nn.Module], trunk: nn.Module | None, params: LoopParams, parts: Parts
) -> torch.optim.Optimizer:
    """For what is not frozen. Each group has its full rate as `peak_lr`, for the schedule."""
    chosen, groups = params.optimizer, _groups(nn.ModuleList(modules), trunk, params)
    match chosen:
        case Part():
            return parts.build(chosen, groups, lr=params.lr)
        case SGD(momentum=momentum, weight_decay=decay):
            nesterov = chosen.nesterov and momentum > 0
            return torch.optim.SGD(groups, params.lr, momentum, 0, decay, nesterov, fused=True)
        case Adam() | AdamW():
            kind = torch.optim.Adam if isinstance(chosen, Adam) else torch.optim.AdamW
            betas = chosen.beta1, chosen.beta2
            return kind(groups, params.lr, betas, weight_decay=chosen.weight_decay, fused=True)
    return create_optimizer_v2(
        groups, chosen.name, params.lr, **chosen.model_dump(exclude={"name"})
    )


def _groups(model: nn.Module, trunk: nn.Module | None, params: LoopParams) -> list[dict[str, Any]]:
    in_trunk = set(trunk.parameters()) if trunk is not None else set()
    undecayed = {w for m in model.modules() if isinstance(m, _NORMS) for w in m.parameters()}
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for weight in model.parameters():
        if weight.requires_grad:
            own_rate = params.trunk_lr if weight in in_trunk else None
            decays = weight.ndim > 1 and weight not in undecayed
            groups.setdefault((params.lr if own_rate is None else own_rate, decays), []).append(
                weight
            )
    if not groups:
        raise ValueError("the model has no weights to train; all of them are frozen")
    return [
        {"params": weights, "lr": rate, "peak_lr": rate} | ({} if decays else {"weight_decay": 0.0})
        for (rate, decays), weights in groups.items()
    ]
