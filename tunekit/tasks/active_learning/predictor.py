"""What a trained model says of the rows of a pool."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tunekit.contract import Metrics
from tunekit.data.splits import Rows
from tunekit.models.introspection import UnsupportedModel, ensure_dropout, hooked
from tunekit.models.mc_dropout import Forward, MCDropout
from tunekit.tasks.active_learning.calibration import Calibration
from tunekit.tasks.active_learning.heuristics import per_item, score
from tunekit.tasks.active_learning.pools import Pool
from tunekit.tasks.active_learning.settings import DISAGREEMENTS, ActiveParams, Score
from tunekit.training.hardware import Hardware


class Predictor:
    """Where `rows` are asked for, they are sorted, and the answers are in their order."""

    def __init__(self, pool: Pool, params: ActiveParams, hardware: Hardware) -> None:
        self._pool, self._params, self._hardware = pool, params, hardware
        self._model = pool.module.model
        with self._evaluating():
            probe = pool.probe().run
            self.anatomy = ensure_dropout(self._model, pool.module.frozen, params.dropout, probe)

    def measure(self, split: str, rows: Rows, averaged: bool) -> tuple[Metrics, Calibration]:
        calibration = Calibration(self._hardware.device)
        with self._evaluating():
            passes = self._passes(seed=0) if averaged else None
            forwards = self._pool.forwards(split, rows)
            found = ((forward.rows, _mean_logits(passes, forward)) for forward in forwards)
            metrics = self._pool.measure(found, calibration)
        metrics["nll"] = metrics.pop("loss")
        return metrics | {"ece": calibration.error()}, calibration

    def scores(self, name: Score, rows: Rows, seed: int) -> NDArray[np.float32]:
        """Of each batch, nothing is kept but one number for each item."""
        found = np.empty(len(rows), np.float32)
        with self._evaluating():
            passes = self._passes(seed, must_differ=name in DISAGREEMENTS)
            for forward in self._pool.forwards(
                "train", rows, passes.batch_size if passes else None
            ):
                scores = per_item(score(name, _groups(passes, forward)), self._params.reduce)
                found[rows.searchsorted(forward.rows)] = scores.cpu()
        if not np.isfinite(found).all():
            raise FloatingPointError("the model's outputs are not finite")
        return found

    def probabilities(self, rows: Rows, seed: int) -> Tensor:
        """A classifier's, as (passes, items, classes)."""
        with self._evaluating():
            passes, forwards = self._passes(seed), self._pool.forwards("train", rows)
            return torch.cat([torch.cat(list(_groups(passes, each))) for each in forwards], dim=1)

    def features(self, rows: Rows) -> Tensor:
        """What the last layer is given, averaged over any positions."""
        layer, given, order, found = self.anatomy.last_layer, [], [], []
        with self._evaluating(), hooked([layer], lambda _, inputs, __: given.append(inputs[0])):
            for forward in self._pool.forwards("train", rows):
                forward.run()
                inputs = given[-1].movedim(-1 if isinstance(layer, torch.nn.Linear) else 1, -1)
                found.append(
                    inputs.reshape(len(forward.rows), -1, inputs.shape[-1]).float().mean(1)
                )
                order.append(forward.rows)
                given.clear()
        return torch.cat(found)[np.argsort(np.concatenate(order))]

    def _passes(self, seed: int, must_differ: bool = False) -> MCDropout | None:
        dropouts, passes = self.anatomy.dropouts, None
        if dropouts:
            passes = MCDropout(self._model, dropouts, self._params.passes, seed, self._pool.probe())
        if must_differ and not (passes and passes.differ):
            cause = "its dropout does not change its output" if passes else "it has no dropout"
            raise UnsupportedModel(
                f"{self._params.heuristic.name} would score every item 0 with this model, since "
                f"{cause}; change space.dropout or space.heuristic"
            )
        return passes

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self._model.eval()
        with torch.no_grad(), self._hardware.autocast():
            yield


def _groups(passes: MCDropout | None, forward: Forward) -> Iterator[Tensor]:
    """A model without dropout has one pass."""
    if passes:
        return passes.probabilities(forward)
    return iter([forward.run().softmax(1, dtype=torch.float32)[None]])


def _mean_logits(passes: MCDropout | None, forward: Forward) -> Tensor:
    if passes is None:
        return forward.run()
    sums = (group.sum(0) for group in passes.probabilities(forward))
    return sum(sums, torch.tensor(1e-30)).log()
