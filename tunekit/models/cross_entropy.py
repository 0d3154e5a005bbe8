"""The cross-entropy of a classifier, whether a sample has one class or any number of tags."""

from torch import Tensor
from torch.nn import functional


def has_tags(labels: Tensor) -> bool:
    """Whether `labels` are floats, 1 for each tag that a sample has, and not class numbers."""
    return labels.is_floating_point()


def cross_entropy(
    logits: Tensor, labels: Tensor, smoothing: float = 0, per_sample: bool = False
) -> Tensor:
    """Return the mean loss of `logits`, (samples, classes, ...), or that of each sample.

    Tags have the shape of the logits, and a sample's loss is the sum of their binary
    cross-entropies. Smoothing spreads its share over all tags, as over classes, so that it does
    not drown the rare ones.
    """
    if not has_tags(labels):
        reduction = "none" if per_sample else "mean"
        return functional.cross_entropy(
            logits, labels, reduction=reduction, label_smoothing=smoothing
        )
    targets = labels * (1 - smoothing) + smoothing / max(2, labels.shape[1])
    losses = functional.binary_cross_entropy_with_logits(
        logits.to(targets.dtype), targets, reduction="none"
    ).sum(1)
    return losses if per_sample else losses.mean()
