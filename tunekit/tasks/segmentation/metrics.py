"""Segmentation metrics, from one confusion matrix over a whole split."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunekit.contract import Metrics
from tunekit.models.precision import widest_float
from tunekit.tasks.segmentation.class_map import VOID, ClassMap
from tunekit.training.distributed import Ranks


class MetricAccumulator:
    """Adds up the confusion matrix and the loss of pixels, on their device."""

    def __init__(self, classes: int, device: torch.device) -> None:
        self._classes = classes
        self._counts = torch.zeros((classes + 1) * classes, dtype=torch.int64, device=device)
        self._loss = torch.zeros((), dtype=widest_float(device), device=device)

    def add(self, logits: Tensor, mask: Tensor) -> None:
        """Count the `logits`, (classes, ...), of an image or a part of it against its `mask`.

        Void pixels go to a last row of the matrix, which is never read.
        """
        mask = mask.long()
        cells = mask.clamp(max=self._classes) * self._classes + logits.max(dim=0).indices
        self._counts += cells.flatten().bincount(minlength=len(self._counts))
        each = functional.cross_entropy(
            logits[None], mask[None], ignore_index=VOID, reduction="none"
        )
        self._loss += each.sum(dtype=self._loss.dtype)

    def join(self, ranks: Ranks) -> None:
        """Add what the other ranks have counted."""
        self._counts, self._loss = ranks.total(self._counts), ranks.total(self._loss)

    def confusion(self) -> np.ndarray:
        """Return the counts of pixels, by true and then by predicted class."""
        return self._counts.view(-1, self._classes)[:-1].cpu().numpy()

    def loss(self) -> float:
        """Return plain cross-entropy, whatever a trial trains on, so that trials compare."""
        if not self._loss.isfinite():
            raise FloatingPointError("the model's outputs are not finite")
        return float(self._loss) / max(1, int(self.confusion().sum()))


def scores(confusion: np.ndarray, class_map: ClassMap) -> Metrics:
    """Return the metrics of a confusion matrix.

    A class that neither occurs nor is predicted has no score, and is in no mean.
    """
    right, sizes = confusion.diagonal(), confusion.sum(axis=0) + confusion.sum(axis=1)
    ious, dices = right / (sizes - right).clip(1), 2 * right / sizes.clip(1)
    counted = [code for code in class_map.scored() if sizes[code]]
    found = {
        "miou": ious[counted].sum() / max(1, len(counted)),
        "pixel_acc": right.sum() / max(1, confusion.sum()),
        "dice": dices[counted].sum() / max(1, len(counted)),
    }
    if class_map.empty is not None:
        both = confusion[np.ix_(class_map.scored(), class_map.scored())].sum()
        found["occupied_iou"] = both / max(1, confusion.sum() - right[class_map.empty])
    found |= {
        f"iou/{name}": ious[code] for code, name in enumerate(class_map.classes) if sizes[code]
    }
    return {name: float(value) for name, value in found.items()}
