"""How well a model is calibrated, and how many labels a campaign saves against random ones."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tunekit.models.precision import widest_float

BINS = 10


class Calibration:
    """Measures how well confidence matches accuracy, in equal bins of the top probability."""

    def __init__(self, device: torch.device) -> None:
        self._sums = torch.zeros(BINS, 3, dtype=widest_float(device), device=device)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        """Count `logits`, (samples, classes), against their `labels`, on their device."""
        confidence, predicted = logits.softmax(1, dtype=torch.float32).max(1)
        bins = ((confidence * BINS).ceil().long() - 1).clamp(0, BINS - 1)
        columns = torch.ones_like(confidence), confidence, predicted == labels
        self._sums.index_add_(0, bins, torch.stack(columns, dim=1).to(self._sums))

    def error(self) -> float:
        """Return the expected calibration error."""
        count, confidence, right = self._sums.T
        return float((confidence - right).abs().sum() / count.sum().clamp(min=1))

    def bins(self) -> list[list[float]]:
        """Return the counts, mean confidences and accuracies of the bins that are not empty."""
        count, confidence, right = self._sums[self._sums[:, 0] > 0].T
        return torch.stack([count, confidence / count, right / count]).tolist()


@dataclass(frozen=True)
class Comparison:
    """The learning curve of a campaign, beside those of random labelling with the same model."""

    metric: str
    """The split and the metric of the curves, as in `test acc1`."""
    labels: list[int]
    """The numbers of labels at which the curves are scored."""
    picked: list[float]
    random: list[list[float]]
    """The curve of each random run."""

    @property
    def random_mean(self) -> list[float]:
        """The mean curve of the random runs."""
        return np.mean(self.random, axis=0).tolist()

    @property
    def level(self) -> float:
        """The highest final score that both curves reach."""
        return min(self.picked[-1], self.random_mean[-1])

    def labels_needed(self) -> tuple[int, int]:
        """Return the labels that the campaign and random labelling need to reach `level`."""
        own, random = (
            labels_to_reach(self.level, self.labels, curve)
            for curve in (self.picked, self.random_mean)
        )
        return own, random

    def labels_saved(self) -> int:
        """Return the labels that the campaign saves. It is negative if random needs fewer."""
        own, random = self.labels_needed()
        return random - own

    def findings(self) -> dict[str, str]:
        """Return the comparison in words, by heading."""
        own, random = self.labels_needed()
        ends = [run[-1] for run in self.random]
        spread = f"{min(ends):.3f} to {max(ends):.3f} in {len(ends)} runs"
        saved = f"{random - own} labels" if own < random else "no labels"
        needs = f"for {self.level:.3f} the winner needs {own}, and random {random}"
        is_clear = sum(self.picked) > max(map(sum, self.random))
        caveat = ""
        if own < random and not is_clear:
            caveat = "; that may be chance, as a random run did as well"
        return {
            "Random": f"{self.metric} {self.random_mean[-1]:.3f} at {self.labels[-1]} labels "
            f"({spread}), against the winner's {self.picked[-1]:.3f}",
            "Saved": f"{saved}: {needs}{caveat}",
        }

    def write(self, file: Path) -> None:
        """Write the curves to a CSV file."""
        runs = [f"random_{run}" for run in range(1, len(self.random) + 1)]
        rows = zip(self.labels, self.picked, self.random_mean, *self.random, strict=True)
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([["labels", "winner", "random", *runs], *rows])


def labels_to_reach(target: float, labels: Sequence[int], curve: Sequence[float]) -> int:
    """Return the labels from which `curve` stays at `target`, so a lucky peak does not count."""
    below = max((place for place, value in enumerate(curve) if value < target), default=None)
    if below is None:
        return labels[0]
    crossing = np.interp(target, curve[below : below + 2], labels[below : below + 2])
    return math.ceil(round(crossing, 6))
