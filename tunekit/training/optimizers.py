"""Optimisers, over groups of weights that differ in rate and decay, and their schedules."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import Any

import torch
from timm.optim import create_optimizer_v2
from torch import nn

from tunekit.models.freezing import blocks_above
from tunekit.spec.settings import Part
from tunekit.training.parts import Parts
from tunekit.training.settings import (
    SGD,
    Adam,
    AdamW,
    Cosine,
    LoopParams,
    OneCycle,
    StepDecay,
    WarmRestarts,
)

Groups = list[dict[str, Any]]

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase)


_ONE_CYCLE_START, _ONE_CYCLE_END = 1 / 25, 1 / 250_000


def build_optimizer(
    model: nn.Module,
    weights: Sequence[nn.Parameter],
    trunk: nn.Module | None,
    params: LoopParams,
    parts: Parts,
) -> torch.optim.Optimizer:
    """Return the optimiser that `params` names, for `weights` of `model`.

    Each group of weights keeps its full rate as `peak_lr`, which the schedule multiplies.
    """
    optimizer = _create(_groups(model, weights, trunk, params), params, parts)
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"]
    return optimizer


def step_optimizer(optimizer: torch.optim.Optimizer) -> None:
    """Take a step, in which weights may have their first gradient, as after a hook thawed them.

    Fused SGD fails unless all weights of a group begin their momentum in one step. So a group in
    which any weight begins it takes this step unfused.
    """
    starting = [group for group in optimizer.param_groups if _starts_momentum(optimizer, group)]
    for group in starting:
        group["fused"] = False
    optimizer.step()
    for group in starting:
        group["fused"] = True


def _starts_momentum(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> bool:
    if not (isinstance(optimizer, torch.optim.SGD) and group["fused"] and group["momentum"]):
        return False
    return any(
        weight.grad is not None and not optimizer.state.get(weight) for weight in group["params"]
    )


def _create(groups: Groups, params: LoopParams, parts: Parts) -> torch.optim.Optimizer:
    match chosen := params.optimizer:
        case Part():
            return parts.build(chosen, groups, lr=params.lr)
        case SGD(momentum=momentum, weight_decay=decay):
            nesterov = chosen.nesterov and momentum > 0
            return torch.optim.SGD(groups, params.lr, momentum, 0, decay, nesterov, fused=True)
        case Adam() | AdamW():
            kind = torch.optim.Adam if isinstance(chosen, Adam) else torch.optim.AdamW
            betas = chosen.beta1, chosen.beta2
            return kind(groups, params.lr, betas, weight_decay=chosen.weight_decay, fused=True)
    settings = chosen.model_dump(exclude={"name"})
    return create_optimizer_v2(groups, chosen.name, params.lr, **settings)


def _groups(
    model: nn.Module, weights: Sequence[nn.Parameter], trunk: nn.Module | None, params: LoopParams
) -> Groups:
    depths = blocks_above(trunk) if trunk is not None else {}
    undecayed = set(_undecayed(model))
    groups: dict[tuple[float, bool], list[nn.Parameter]] = defaultdict(list)
    for weight in weights:
        rate = params.trunk_rate(depths[weight]) if weight in depths else params.lr
        groups[rate, weight in undecayed].append(weight)
    return [
        {"params": members, "lr": rate} | ({"weight_decay": 0.0} if is_undecayed else {})
        for (rate, is_undecayed), members in groups.items()
    ]


def _undecayed(model: nn.Module) -> Iterator[nn.Parameter]:
    """Yield norms, biases, and what timm's `no_weight_decay` lists, such as position embeddings."""
    yield from (weight for weight in model.parameters() if weight.ndim < 2)
    for module in model.modules():
        if isinstance(module, _NORMS):
            yield from module.parameters()
        elif callable(listed := getattr(module, "no_weight_decay", None)):
            patterns = listed()
            for name, weight in module.named_parameters():
                if any(fnmatch(name, pattern) for pattern in patterns):
                    yield weight


def lr_factor(params: LoopParams, step: int, steps_per_epoch: int, epochs: int) -> float:
    """Return the factor on each group's full rate at `step`, which counts from 0.

    One factor for all groups keeps their rates in proportion, through the warm-up too. The warm-up
    rises to the schedule's first factor, and the schedule starts after it.
    """
    warmup = round(params.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return (step + 1) / warmup * lr_factor(params, warmup, steps_per_epoch, epochs)
    epoch = (step - warmup) / steps_per_epoch
    progress = (step - warmup) / max(1, epochs * steps_per_epoch - warmup)
    match schedule := params.schedule:
        case Cosine():
            return _cosine(1, _least_factor(schedule.lr_min, params.lr), progress)
        case WarmRestarts():
            return _cosine(
                1, _least_factor(schedule.lr_min, params.lr), _within_cycle(schedule, epoch)
            )
        case OneCycle(peak=peak) if progress < peak:
            return _cosine(_ONE_CYCLE_START, 1, progress / peak)
        case OneCycle(peak=peak):
            return _cosine(1, _ONE_CYCLE_END, (progress - peak) / (1 - peak))
        case StepDecay():
            return schedule.gamma ** math.floor(epoch / schedule.every + 1e-9)
    return 1


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _least_factor(lr_min: float, lr: float) -> float:
    return lr_min / lr if lr > lr_min else 1


def _within_cycle(schedule: WarmRestarts, epoch: float) -> float:
    """Return how much of its cycle has passed at `epoch`, from 0 to 1.

    Cycle i has t0 * t_mult ** i epochs. The slack keeps rounding from missing a restart.
    """
    growth, cycles = schedule.t_mult, epoch / schedule.t0
    if growth == 1:
        return cycles - math.floor(cycles + 1e-9)
    index = math.floor(math.log(cycles * (growth - 1) + 1, growth) + 1e-9)
    return (cycles - (growth**index - 1) / (growth - 1)) / growth**index
