"""How well a model's confidence matches its accuracy."""

import torch
from torch import Tensor

BINS = 10


class Calibration:
    """Adds up samples on their device, in equal bins of the top probability."""

    def __init__(self, device: torch.device) -> None:
        self._sums = torch.zeros(BINS, 3, dtype=torch.float64, device=device)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        confidence, predicted = logits.softmax(1, dtype=torch.float32).max(1)
        bins = ((confidence * BINS).ceil().long() - 1).clamp(0, BINS - 1)
        columns = torch.ones_like(confidence), confidence, predicted == labels
        self._sums.index_add_(0, bins, torch.stack(columns, dim=1).double())

    def error(self) -> float:
        """The expected calibration error."""
        count, confidence, right = self._sums.T
        return float((confidence - right).abs().sum() / count.sum().clamp(min=1))

    def bins(self) -> list[list[float]]:
        """For the bins that are not empty: their counts, mean confidences and accuracies."""
        count, confidence, right = self._sums[self._sums[:, 0] > 0].T
        return torch.stack([count, confidence / count, right / count]).tolist()
