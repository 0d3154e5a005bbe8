"""What the lessons of both tasks hold: a placed model, a feed, and one's own parts."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol

import torch
from torch import Tensor, nn

from tunekit.contract import Metrics
from tunekit.data.splits import Splits
from tunekit.spec.settings import Part, Settings
from tunekit.tasks.dense.assembly import Assembly, M
from tunekit.tasks.dense.batches import DenseLoader, Store
from tunekit.tasks.dense.settings import DenseParams
from tunekit.training.hardware import Hardware
from tunekit.training.module import as_metrics
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import limit_splits
from tunekit.training.settings import SharedSettings


class Labelled(Protocol):
    @property
    def store(self) -> Store: ...

    @property
    def classes(self) -> list[str]: ...

    @property
    def splits(self) -> Splits: ...


class DenseModule(Generic[M]):
    """A task adds `batches`, `losses` and `evaluate`."""

    sample_probabilities = None

    def __init__(
        self,
        params: DenseParams,
        assembly: Assembly[M],
        dataset: Labelled,
        settings: SharedSettings,
        hardware: Hardware,
        blank: Sequence[float],
        probe: Sequence[int],
    ) -> None:
        """`blank` is the input's value where there is no image, and `probe` a shape of input."""
        self.device, self.config, self.trunk = hardware.device, assembly.config, assembly.trunk
        self.model = hardware.place(assembly.model).eval()
        self.frozen = assembly.freeze(params.freeze, torch.rand(*probe, device=self.device) * 255)
        self.extras: dict[str, nn.Module] = {}
        self.sizes = {split: len(rows) for split, rows in dataset.splits.items()}
        self.splits = limit_splits(dataset.splits, settings.sample_limit)
        self.rows = self.splits["train"]
        self.loader = DenseLoader(dataset.store, params, torch.tensor(blank, device=self.device))
        self._parts, self._classes = Parts(settings.import_folders), len(dataset.classes)
        self.metric, self.transform = self.part(params.metric), self.part(params.transform)
        self._metric_name = short_name(params.metric) if isinstance(params.metric, Part) else ""

    def part(self, chosen: Settings) -> Any:
        """None unless it is one's own."""
        if isinstance(chosen, Part):
            return self._parts.callable(chosen, num_classes=self._classes)
        return None

    def own_metrics(self, *arguments: Any) -> Metrics:
        with torch.autocast("cpu", enabled=False):
            return as_metrics(self.metric(*arguments), self._metric_name)


def require_same_size(images: list[Tensor]) -> Tensor:
    """What one's own transform gave, as a batch."""
    if len(sizes := {tuple(image.shape) for image in images}) > 1:
        raise ValueError(f"the transform should give images of one size, not {sorted(sizes)[:2]}")
    return torch.stack(images)
