"""Cross-entropy, focal and Dice losses. Void pixels count in none, and a batch may be all void."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from tunekit.tasks.segmentation.class_map import VOID
from tunekit.training.module import Terms

Total = Callable[[Tensor], Tensor]
"""A function that adds a tensor up over all ranks."""


def loss_terms(
    names: Sequence[str],
    logits: Tensor,
    masks: Tensor,
    weights: Tensor,
    gamma: float,
    total: Total = lambda own: own,
) -> Terms:
    """Return the terms `names` for `logits`, (batch, classes, ...), and `masks`, (batch, ...).

    `weights` has one for each class, and `gamma` is the exponent of the focal loss. `total` adds up
    over ranks, since every term is a ratio of sums over the whole batch.
    """
    is_labelled = (masks != VOID).flatten(1)
    labels = masks.flatten(1).where(is_labelled, 0)
    logs = logits.flatten(2).log_softmax(dim=1, dtype=torch.float32)
    true = logs.gather(1, labels[:, None])[:, 0]
    each = weights[labels] * is_labelled
    shares = each / total(each.sum()).clamp(min=1e-9)
    terms = {
        "cross_entropy": lambda: -total((true * shares).sum()),
        "focal": lambda: -total(((1 - true.exp()).clamp(min=1e-6) ** gamma * true * shares).sum()),
        "dice": lambda: _dice(logs, labels, is_labelled, total),
    }
    return {name: terms[name]() for name in names}


def _dice(logs: Tensor, labels: Tensor, is_labelled: Tensor, total: Total) -> Tensor:
    """Return the Dice loss over the whole batch, averaged over the classes that it has."""
    classes = torch.arange(logs.shape[1], device=logs.device)[:, None]
    true = (labels[:, None] == classes) & is_labelled[:, None]
    soft = logs.exp() * is_labelled[:, None]
    actual, overlap, predicted = (total(each.sum(dim=(0, 2))) for each in (true, soft * true, soft))
    scores = 2 * overlap / (actual + predicted).clamp(min=1e-9)
    occurs = actual > 0
    return ((1 - scores) * occurs).sum() / occurs.sum().clamp(min=1)


def class_weights(
    pixels: np.ndarray, balance: float, classes: Sequence[str], by_name: Mapping[str, float]
) -> Tensor:
    """Return each class's weight in the loss, from its count of `pixels` and from `by_name`.

    At a `balance` of 1, every class counts as much as any other, however few its pixels.
    """
    balanced = (pixels.clip(1) / max(1, pixels.sum())) ** -balance
    return torch.tensor(balanced * [by_name.get(name, 1) for name in classes], dtype=torch.float32)
