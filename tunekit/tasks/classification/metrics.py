"""Classification metrics over a whole split, whatever its batches were."""

import torch
from torch import Tensor
from torch.nn import functional

from tunekit.contract import Metrics
from tunekit.training.distributed import Ranks


class MetricAccumulator:
    """Adds up batches on their device, and waits for it only in `result`."""

    def __init__(self, classes: int, device: torch.device) -> None:
        self._true, self._predicted, self._right = torch.zeros(
            3, classes, dtype=torch.float64, device=device
        )
        self._in_top_five, self._loss = torch.zeros(2, dtype=torch.float64, device=device)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        """Count a batch's `logits`, (batch, classes), against its `labels`, (batch,)."""
        top = logits.topk(min(5, logits.shape[1])).indices
        right = (top[:, 0] == labels).double()
        self._true.index_add_(0, labels, torch.ones_like(right))
        self._predicted.index_add_(0, top[:, 0], torch.ones_like(right))
        self._right.index_add_(0, labels, right)
        self._in_top_five += (top == labels[:, None]).sum()
        self._loss += functional.cross_entropy(logits.double(), labels, reduction="sum")

    def join(self, ranks: Ranks) -> None:
        """Add what the other ranks have counted."""
        for count in (self._true, self._predicted, self._right, self._in_top_five, self._loss):
            count.copy_(ranks.total(count))

    def accuracy_error(self) -> float:
        """Return the standard error of the accuracy."""
        count = self._true.sum()
        accuracy = self._right.sum() / count
        return float((accuracy * (1 - accuracy) / count).sqrt())

    def result(self) -> Metrics:
        """Return the metrics. F1 is averaged over the classes that occur or were predicted."""
        count = self._true.sum()
        if not self._loss.isfinite():
            raise FloatingPointError("the model's outputs are not finite")
        return {
            "acc1": float(self._right.sum() / count),
            "acc5": float(self._in_top_five / count),
            "macro_f1": float((2 * self._right / (self._true + self._predicted)).nanmean()),
            "loss": float(self._loss / count),
        }
