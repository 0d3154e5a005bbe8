"""Mixup and CutMix: each image of a batch is blended with its neighbour."""

import math

import numpy as np
from torch import Tensor


def mix(images: Tensor, mixup: float, cutmix: float) -> tuple[Tensor, float]:
    """The blend with `images.roll(1, 0)`, and the share that each image keeps of itself.

    `mixup` and `cutmix` are the alphas of beta distributions. With both, a coin picks one.
    """
    if cutmix and (not mixup or np.random.random() < 0.5):
        return _paste_box(images, np.random.beta(cutmix, cutmix))
    kept = float(np.random.beta(mixup, mixup))
    images = images.float()
    return images.roll(1, 0).lerp_(images, kept), kept


def _paste_box(images: Tensor, kept: float) -> tuple[Tensor, float]:
    height, width = images.shape[-2:]
    tall, wide = (round(length * math.sqrt(1 - kept)) for length in (height, width))
    top, left = np.random.randint(height - tall + 1), np.random.randint(width - wide + 1)
    box = ..., slice(top, top + tall), slice(left, left + wide)
    mixed = images.clone()
    mixed[box] = images[box].roll(1, 0)
    return mixed, 1 - tall * wide / (height * width)
