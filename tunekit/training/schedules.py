"""The share of its full rate that each group of weights gets at a step.

One share for all groups keeps their rates in proportion, through the warm-up too.
"""

import math

from tunekit.training.settings import Cosine, LoopParams, OneCycle, StepDecay, WarmRestarts

_ONE_CYCLE_START, _ONE_CYCLE_END = 1 / 25, 1 / 250_000


def rate_share(params: LoopParams, step: int, steps_per_epoch: int, epochs: int) -> float:
    """`step` counts from 0. The warm-up rises to the schedule's first share, which follows it."""
    warmup = round(params.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return (step + 1) / warmup * rate_share(params, warmup, steps_per_epoch, epochs)
    epoch = (step - warmup) / steps_per_epoch
    progress = (step - warmup) / max(1, epochs * steps_per_epoch - warmup)
    match schedule := params.schedule:
        case Cosine():
            return _cosine(1, _floor(schedule.lr_min, params.lr), progress)
        case WarmRestarts():
            return _cosine(1, _floor(schedule.lr_min, params.lr), _within_cycle(schedule, epoch))
        case OneCycle(peak=peak) if progress < peak:
            return _cosine(_ONE_CYCLE_START, 1, progress / peak)
        case OneCycle(peak=peak):
            return _cosine(1, _ONE_CYCLE_END, (progress - peak) / (1 - peak))
        case StepDecay():
            return schedule.gamma ** math.floor(epoch / schedule.every + 1e-9)
    return 1


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _floor(lr_min: float, lr: float) -> float:
    return lr_min / lr if lr > lr_min else 1


def _within_cycle(schedule: WarmRestarts, epoch: float) -> float:
    """Cycle i has t0 * t_mult ** i epochs. The slack keeps rounding from missing a restart."""
    growth, cycles = schedule.t_mult, epoch / schedule.t0
    if growth == 1:
        return cycles - math.floor(cycles + 1e-9)
    index = math.floor(math.log(cycles * (growth - 1) + 1, growth) + 1e-9)
    return (cycles - (growth**index - 1) / (growth - 1)) / growth**index
