"""The loss that is minimised: a task's terms and a regulariser, each with its weight."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tunekit.spec.document import did_you_mean
from tunekit.spec.settings import Part
from tunekit.training.parts import Parts
from tunekit.training.settings import LoopParams, Penalty

Terms = dict[str, Tensor]

_TOTALS = {"loss", "total", "total_loss"}


def build_regularizer(
    model: nn.Module, trunk: nn.Module | None, params: LoopParams, parts: Parts
) -> Callable[[nn.Module], Tensor] | None:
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
    """What one's own loss, called `name`, gave."""
    terms = found if isinstance(found, Mapping) else {name: found}
    for key, term in terms.items():
        if not isinstance(term, Tensor):
            gave = type(term).__name__ + f" as '{key}'" * (terms is found)
            raise TypeError(f"{name} should give a tensor or a dict of tensors, not a {gave}")
    return {key: term.mean() for key, term in terms.items()}


def as_metrics(found: Any, name: str) -> dict[str, float]:
    """What one's own metric, called `name`, gave."""
    named = found if isinstance(found, Mapping) else {name: found}
    return {key: float(value) for key, value in named.items()}


def weighted_sum(terms: Terms, weights: Mapping[str, float]) -> Tensor:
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
