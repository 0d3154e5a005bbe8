"""Classification metrics over a whole split, whatever its batches were."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tunekit.contract import Metrics
from tunekit.models.cross_entropy import cross_entropy
from tunekit.models.precision import widest_float
from tunekit.tasks.classification.ranking import average_precision, choose_thresholds
from tunekit.training.distributed import Ranks

_NOT_FINITE = "the model's outputs are not finite"


class MetricAccumulator:
    """Adds up batches on their device, and waits for it only in `result`."""

    def __init__(self, classes: int, device: torch.device) -> None:
        counts = torch.zeros(3, classes, dtype=widest_float(device), device=device)
        self._true, self._predicted, self._right = counts
        self._in_top_five, self._loss = counts.new_zeros(2)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        """Count a batch's `logits`, (batch, classes), against its `labels`, (batch,)."""
        top = logits.topk(min(5, logits.shape[1])).indices
        right = (top[:, 0] == labels).to(self._right)
        self._true.index_add_(0, labels, torch.ones_like(right))
        self._predicted.index_add_(0, top[:, 0], torch.ones_like(right))
        self._right.index_add_(0, labels, right)
        self._in_top_five += (top == labels[:, None]).sum()
        self._loss += functional.cross_entropy(logits.to(self._loss), labels, reduction="sum")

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
            raise FloatingPointError(_NOT_FINITE)
        return {
            "acc1": float(self._right.sum() / count),
            "acc5": float(self._in_top_five / count),
            "macro_f1": float((2 * self._right / (self._true + self._predicted)).nanmean()),
            "loss": float(self._loss / count),
        }


class TagAccumulator:
    """Keeps the logits of a whole split, since average precision ranks them all.

    Without `thresholds`, F1 is measured at those that `choose_thresholds` finds for this split.
    """

    def __init__(self, tags: Sequence[str], thresholds: Sequence[float] | None = None) -> None:
        self._tags, self._thresholds = tags, thresholds
        self._batches: list[tuple[Tensor, Tensor]] = []

    def add(self, logits: Tensor, labels: Tensor) -> None:
        """Keep a batch's `logits` and `labels`, which are both (batch, tags)."""
        self._batches.append((logits, labels.bool()))

    def join(self, ranks: Ranks) -> None:
        """Add what the other ranks have kept."""
        self._batches = ranks.gathered([(x.cpu(), y.cpu()) for x, y in self._batches])

    def result(self) -> Metrics:
        """Return the metrics.

        `map` is a mean over the tags that occur, and `macro_f1` over those that occur or are given.
        """
        logits, truth = (torch.cat(column).cpu() for column in zip(*self._batches, strict=True))
        logits = logits.double()
        if not logits.isfinite().all():
            raise FloatingPointError(_NOT_FINITE)
        probabilities = logits.sigmoid()
        thresholds = self._thresholds or choose_thresholds(probabilities.numpy(), truth.numpy())
        given = probabilities >= logits.new_tensor(thresholds)
        right, either = (given & truth).sum(0).double(), given.sum(0) + truth.sum(0)
        columns = zip(self._tags, logits.T.numpy(), truth.T.numpy(), strict=True)
        by_tag = {f"ap/{tag}": average_precision(x, y) for tag, x, y in columns if y.any()}
        return {
            "map": sum(by_tag.values()) / max(1, len(by_tag)),
            "macro_f1": float((2 * right / either).nanmean().nan_to_num()),
            "micro_f1": float((2 * right.sum() / either.sum()).nan_to_num()),
            "loss": float(cross_entropy(logits, truth.double())),
        } | by_tag
