"""The model of a campaign: what it predicts for the pool, and how each round trains it again."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunekit.contract import Context, Metrics, Recorder
from tunekit.data.splits import Rows
from tunekit.models.introspection import UnsupportedModel, ensure_dropout, hooked
from tunekit.models.mc_dropout import Forward, MCDropout
from tunekit.tasks.active_learning.heuristics import per_item, score
from tunekit.tasks.active_learning.metrics import Calibration
from tunekit.tasks.active_learning.pools import Pool
from tunekit.tasks.active_learning.settings import DISAGREEMENTS, ActiveParams, Score, TrialSettings
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.module import Terms
from tunekit.training.seeding import seed_everything
from tunekit.training.weights import Weights

HELD_OUT_EVERY = 5
"""With patience, every fifth label is held out of training, to score the epochs."""

_HELD_OUT_METRIC = "held_out_nll"


class PoolPredictor:
    """Runs the model on the rows of a pool.

    The `rows` that a method takes have to be sorted, and its results are in their order.
    """

    def __init__(self, pool: Pool, params: ActiveParams, hardware: Hardware) -> None:
        self._pool, self._params, self._hardware = pool, params, hardware
        self._model = pool.module.model
        with self._evaluating():
            probe = pool.probe().run
            self.layers = ensure_dropout(self._model, pool.module.frozen, params.dropout, probe)

    def measure(self, split: str, rows: Rows, averaged: bool) -> tuple[Metrics, Calibration]:
        """Return the metrics of `rows`, on the mean of the dropout passes if `averaged`."""
        calibration = Calibration(self._hardware.device)
        with self._evaluating():
            passes = self._passes(seed=0) if averaged else None
            forwards = self._pool.forwards(split, rows)
            found = ((forward.rows, _mean_logits(passes, forward)) for forward in forwards)
            metrics = self._pool.measure(found, calibration)
        metrics["nll"] = metrics.pop("loss")
        return metrics | {"ece": calibration.error()}, calibration

    def scores(self, name: Score, rows: Rows, seed: int) -> NDArray[np.float32]:
        """Return the score `name` of each row, with dropout masks that follow from `seed`.

        Of each batch, nothing is kept but one number for each item.
        """
        found = np.empty(len(rows), np.float32)
        with self._evaluating():
            passes = self._passes(seed, must_differ=name in DISAGREEMENTS)
            batch_size = passes.batch_size if passes else None
            for forward in self._pool.forwards("train", rows, batch_size):
                scores = per_item(score(name, _groups(passes, forward)), self._params.reduce)
                found[rows.searchsorted(forward.rows)] = scores.cpu()
        if not np.isfinite(found).all():
            raise FloatingPointError("the model's outputs are not finite")
        return found

    def probabilities(self, rows: Rows, seed: int) -> Tensor:
        """Return a classifier's probabilities, as (passes, items, classes)."""
        with self._evaluating():
            passes, forwards = self._passes(seed), self._pool.forwards("train", rows)
            return torch.cat([torch.cat(list(_groups(passes, each))) for each in forwards], dim=1)

    def features(self, rows: Rows) -> Tensor:
        """Return the last layer's input as (items, width), averaged over any positions."""
        layer = self.layers.last_layer
        given, order, found = [], [], []
        with self._evaluating(), hooked([layer], lambda _, inputs, __: given.append(inputs[0])):
            for forward in self._pool.forwards("train", rows):
                forward.run()
                inputs = given[-1].movedim(-1 if isinstance(layer, torch.nn.Linear) else 1, -1)
                by_position = inputs.reshape(len(forward.rows), -1, inputs.shape[-1])
                found.append(by_position.float().mean(1))
                order.append(forward.rows)
                given.clear()
        return torch.cat(found)[np.argsort(np.concatenate(order))]

    def _passes(self, seed: int, must_differ: bool = False) -> MCDropout | None:
        dropouts, passes = self.layers.dropouts, None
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
    """Yield the probabilities of a few passes at a time. A model without dropout has one pass."""
    if passes:
        return passes.probabilities(forward)
    return iter([forward.run().softmax(1, dtype=torch.float32)[None]])


def _mean_logits(passes: MCDropout | None, forward: Forward) -> Tensor:
    if passes is None:
        return forward.run()
    sums = (group.sum(0) for group in passes.probabilities(forward))
    return sum(sums, torch.tensor(1e-30)).log()


class Learner:
    """A model that is trained again, from its first weights, whenever there are new labels."""

    def __init__(
        self,
        pool: Pool,
        params: ActiveParams,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        self.pool, self.params = pool, params
        self.predictor = PoolPredictor(pool, params, hardware)
        self.metrics: Metrics = {}
        """The metrics of the latest training."""
        self._settings, self._hardware, self._context = settings, hardware, context
        modules = nn.ModuleDict({"model": pool.module.model, **pool.module.extras})
        self._weights = Weights(modules, pool.module.frozen)
        self._start = self._first = copy.deepcopy(self._weights.state_dict())
        self._first_head = copy.deepcopy(self.predictor.layers.head.state_dict())
        self._labels = self._steps = 0

    def fit(self, labelled: Rows) -> None:
        """Train on `labelled`, which begins with the rows of the last call, if it has new ones."""
        if len(labelled) == self._labels:
            return
        self._weights.load_state_dict(self._start)
        self.predictor.layers.head.load_state_dict(self._first_head)
        loop, best = self.loop_on(labelled), None
        while loop.epoch < self.params.round_epochs and not loop.is_done():
            metrics = loop.run_epoch()
            is_last = loop.epoch == loop.context.epochs
            if loop.best_epoch == loop.epoch or (best is None and is_last):
                with loop.evaluating():
                    best = copy.deepcopy(self._weights.state_dict())
                self.metrics = metrics | {"kept_epoch": loop.epoch}
        assert best is not None
        self._weights.load_state_dict(best)
        self.metrics["trained_epochs"] = loop.epoch
        self._labels, self._steps = len(labelled), self._steps + loop.step

    def keep_trunk(self) -> None:
        """Start later training from the present trunk, unless all weights are to be reset.

        Only a round does this, so that how often a campaign is scored never changes its picks.
        """
        if self.params.reset == "head":
            self._start = copy.deepcopy(self._weights.state_dict())

    def forget(self) -> None:
        """Have the next `fit` start from the first weights, with any labels."""
        self._start, self._labels = self._first, 0

    def measure(self, split: str) -> Metrics:
        """Return the metrics of the whole of `split`."""
        return self.predictor.measure(split, self.pool.splits[split], self.params.average_passes)[0]

    def loop_on(self, labelled: Rows) -> Loop:
        """Return a new loop on `labelled`. Its seed depends on their number, not on the past."""
        params, context = self.params, self._context
        self.pool.label(labelled)
        module = _RoundModule(self.pool, self.predictor, labelled, holds_out=bool(params.patience))
        size = max(len(module.rows), params.min_batches * params.batch_size)
        shared = self._settings.model_copy(
            update={"epoch_size": size, "metric": _HELD_OUT_METRIC, "mode": "min"}
        )
        seed = int(np.random.default_rng([context.seed, len(labelled)]).integers(2**32))
        seed_everything(seed)
        recorder = _OffsetRecorder(context.recorder, self._steps)
        context = replace(context, epochs=params.round_epochs, seed=seed, recorder=recorder)
        return Loop(module, params, shared, self._hardware, context)

    def state_dict(self) -> dict[str, Any]:
        start = None if self._start is self._first else self._start
        counts = {"trained_on": self._labels, "steps": self._steps}
        return self._weights.state_dict() | counts | {"start": start}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._weights.load_state_dict(state)
        self._labels, self._steps = state["trained_on"], state["steps"]
        self._start = state["start"] or self._first


class _RoundModule:
    """The pool's module on the labels so far. The loop cannot reach validation data by it."""

    def __init__(
        self, pool: Pool, predictor: PoolPredictor, labelled: Rows, holds_out: bool
    ) -> None:
        self._module = module = pool.module
        self.model, self.trunk = module.model, module.trunk
        self.frozen, self.extras = module.frozen, module.extras
        self.has_static_losses = module.has_static_losses
        is_held = (np.arange(1, len(labelled) + 1) % HELD_OUT_EVERY == 0) & holds_out
        self.rows, self._held = labelled[~is_held], labelled[is_held]
        self.sample_probabilities = pool.sample_probabilities(self.rows)
        self._predictor = predictor

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Any]:
        return self._module.batches(rows, plain)

    def losses(self, batch: Any) -> Terms:
        return self._module.losses(batch)

    def evaluate(self, split: str) -> Metrics:
        if not len(self._held):
            return {}
        metrics, _ = self._predictor.measure("train", self._held, averaged=False)
        return {_HELD_OUT_METRIC: metrics["nll"]}

    def one_inference(self) -> Callable[[], object]:
        return self._module.one_inference()


@dataclass
class _OffsetRecorder(Recorder):
    """Counts a round's steps on from those of the rounds before it."""

    recorder: Recorder
    before: int

    def log(self, values: Mapping[str, float], step: int) -> None:
        self.recorder.log(values, self.before + step)

    def log_image(self, name: str, image: Any) -> None:
        self.recorder.log_image(name, image)
