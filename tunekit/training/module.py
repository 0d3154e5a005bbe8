"""What a task gives the loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import nn

from tunekit.contract import Metrics
from tunekit.data.splits import Rows
from tunekit.training.objective import Terms


class TaskModule(Protocol):
    @property
    def model(self) -> nn.Module: ...

    @property
    def trunk(self) -> nn.Module | None:
        """The part of the model that `trunk_lr` is for."""

    @property
    def frozen(self) -> Sequence[nn.Module]:
        """The parts of the model that stay in eval mode."""

    @property
    def extras(self) -> Mapping[str, nn.Module]:
        """Modules besides the model that are trained and saved, such as a loss with weights."""

    @property
    def rows(self) -> Rows:
        """The samples to train on."""

    @property
    def chances(self) -> NDArray[np.float64] | None:
        """How likely each of `rows` is to be drawn, if not all equally."""

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Any]:
        """A training batch on the device for each of `rows`. A `plain` one is not augmented."""

    def losses(self, batch: Any) -> Terms:
        """Each term, as its mean over the batch."""

    def evaluate(self, split: str) -> Metrics:
        """The model is in eval mode, without gradients."""

    def one_inference(self) -> Callable[[], object]:
        """The whole model on one sample, which is on the device already."""
