"""How unsure a winner is, by Monte Carlo dropout."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunekit.errors import UserError
from tunekit.export.predictor import BasePredictor
from tunekit.models.introspection import UnsupportedModel, ensure_dropout
from tunekit.models.mc_dropout import Forward, MCDropout, entropy

logger = logging.getLogger(__name__)

MEASURES = ("entropy", "bald")
"""The entropy of the mean prediction, and the part of it that the passes disagree on."""

_ADDED_RATE = 0.2


class Uncertainty:
    """Measures how unsure a predictor is. Its dropout masks are the same for every batch."""

    def __init__(
        self, predictor: BasePredictor[Any, Any], logits: Callable[[Any], Tensor], passes: int
    ) -> None:
        self._model, self._rate = predictor.model, predictor.config.get("dropout") or None
        self._logits, self._number = logits, passes
        self._passes: MCDropout | None = None

    def __call__(self, inputs: Any, count: int) -> Tensor:
        """Return `MEASURES` in nats for a batch of `count` inputs, as (count, 2, ...)."""
        forward = Forward(np.arange(count), partial(self._logits, inputs))
        self._passes = self._passes or self._prepared(forward)
        total = own = torch.zeros(())
        for group in self._passes.probabilities(forward):
            total, own = total + group.sum(0), own + entropy(group, 2).sum(0)
        whole = entropy(total / self._number, 1)
        return torch.stack([whole, whole - own / self._number], dim=1).clamp(min=0)

    def _prepared(self, probe: Forward) -> MCDropout:
        try:
            if not (dropouts := ensure_dropout(self._model, [], self._rate, probe.run).dropouts):
                logger.warning(
                    "The winner was trained without dropout, so one of %s is put before its last "
                    "layer. Its uncertainty ranks inputs, but is not calibrated",
                    _ADDED_RATE,
                )
                dropouts = ensure_dropout(self._model, [], _ADDED_RATE, probe.run).dropouts
        except UnsupportedModel as error:
            raise UserError(f"there is no uncertainty, since {error}") from None
        passes = MCDropout(self._model, dropouts, self._number, 0, probe)
        if not passes.differ:
            raise UserError("there is no uncertainty, since dropout does not change the output")
        return passes
