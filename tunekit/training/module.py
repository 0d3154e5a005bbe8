"""The `TaskModule` that a task gives the loop, and how the terms of its loss are added up."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunekit.contract import Metrics
from tunekit.data.splits import Rows
from tunekit.spec.document import did_you_mean
from tunekit.spec.settings import Part
from tunekit.training.parts import Parts
from tunekit.training.settings import LoopParams, Penalty

Terms = dict[str, Tensor]
"""The terms of a loss by name. Each is a scalar."""

_TOTALS = {"loss", "total", "total_loss"}


class TaskModule(Protocol):
    """The model, batches, loss and evaluation of one task, as the loop needs them."""

    @property
    def model(self) -> nn.Module:
        """The model that is trained and exported."""

    @property
    def trunk(self) -> nn.Module | None:
        """The part of the model that `trunk_lr` is for."""

    @property
    def frozen(self) -> Sequence[nn.Module]:
        """The parts of the model that stay in eval mode."""

    @property
    def extras(self) -> Mapping[str, nn.Module]:
        """Other modules that are trained and saved, such as a loss that has weights."""

    @property
    def rows(self) -> Rows:
        """The row numbers of the samples to train on."""

    @property
    def sample_probabilities(self) -> NDArray[np.float64] | None:
        """The probability of drawing each of `rows`, or None to visit each once in turn."""

    @property
    def has_static_losses(self) -> bool:
        """Whether `losses` launches the same kernels for all batches of one shape.

        It may then be replayed as a CUDA graph, so it draws random numbers only on the device. Its
        batches have to be tensors, in tuples, lists or dicts.
        """

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Any]:
        """Yield a training batch on the device for each of `rows`, unaugmented if `plain`."""

    def losses(self, batch: Any) -> Terms:
        """Return each term of the loss as its mean over the batch."""

    def evaluate(self, split: str) -> Metrics:
        """Return the metrics of `split`. The caller sets eval mode and turns gradients off."""

    def one_inference(self) -> Callable[[], object]:
        """Return a function that runs the whole model on one sample, already on the device."""


def build_regularizer(
    model: nn.Module, trunk: nn.Module | None, params: LoopParams, parts: Parts
) -> Callable[[nn.Module], Tensor] | None:
    """Return the function from the model to its penalty, or None if `params` has none."""
    chosen = params.regularizer
    if isinstance(chosen, Part):
        return parts.callable(chosen)
    if not isinstance(chosen, Penalty):
        return None
    weights = [w for w in model.parameters() if w.requires_grad and w.ndim > 1]
    # A head starts from noise, which is not worth staying near.
    anchored = set((trunk or model).parameters()) if chosen.name == "l2_sp" else set()
    starts = [weight.detach().clone() if weight in anchored else 0 for weight in weights]
    size = torch.abs if chosen.name == "l1" else torch.square

    def penalty(_: nn.Module) -> Tensor:
        sums = [size(weight - start).sum() for weight, start in zip(weights, starts, strict=True)]
        return chosen.strength * torch.stack(sums).sum()

    return penalty


def as_terms(found: Any, name: str) -> Terms:
    """Return what the user's own loss, called `name`, gave as terms that are scalars."""
    terms = found if isinstance(found, Mapping) else {name: found}
    for key, term in terms.items():
        if not isinstance(term, Tensor):
            gave = f"{type(term).__name__} as '{key}'" if terms is found else type(term).__name__
            raise TypeError(f"{name} should give a tensor or a dict of tensors, not a {gave}")
    return {key: term.mean() for key, term in terms.items()}


def as_metrics(found: Any, name: str) -> dict[str, float]:
    """Return what the user's own metric, called `name`, gave as numbers by name."""
    named = found if isinstance(found, Mapping) else {name: found}
    return {key: float(value) for key, value in named.items()}


def weighted_sum(terms: Terms, weights: Mapping[str, float]) -> Tensor:
    """Return the loss to minimise. A term that `weights` does not name has the weight 1."""
    if name := next((name for name in weights if name not in terms), None):
        raise ValueError(f"loss_weights: the loss has no term '{name}'{did_you_mean(name, terms)}")
    parts = terms.keys() - {"regularizer"}
    if not weights and len(parts) > 1 and (totals := parts & _TOTALS):
        raise ValueError(
            f"the loss's terms are added up, and '{min(totals)}' looks like their sum; "
            "leave it out, or say with loss_weights which terms count"
        )
    first, *others = (
        term * weights[name] if name in weights else term for name, term in terms.items()
    )
    return sum(others, first)
