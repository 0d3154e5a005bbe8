"""A model that is trained again, from its first weights, whenever there are new labels."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from tunekit.contract import Context, Metrics, Recorder
from tunekit.data.splits import Rows
from tunekit.tasks.active_learning.pools import Pool
from tunekit.tasks.active_learning.predictor import Predictor
from tunekit.tasks.active_learning.settings import ActiveParams, TrialSettings
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.module import Terms
from tunekit.training.seeding import seed_everything
from tunekit.training.weights import Weights

HELD_OUT_EVERY = 5
"""With patience, every fifth label judges the epochs, and is not trained on."""

_JUDGE = "held_out_nll"


class Learner:
    def __init__(
        self,
        pool: Pool,
        params: ActiveParams,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        self.pool, self.params, self.predictor = pool, params, Predictor(pool, params, hardware)
        self.metrics: Metrics = {}
        """Of the latest training."""
        self._settings, self._hardware, self._context = settings, hardware, context
        modules = nn.ModuleDict({"model": pool.module.model, **pool.module.extras})
        self._weights = Weights(modules, pool.module.frozen)
        self._start = self._first = copy.deepcopy(self._weights.state_dict())
        self._first_head = copy.deepcopy(self.predictor.anatomy.head.state_dict())
        self._labels = self._steps = 0

    def fit(self, labelled: Rows) -> None:
        """`labelled` begins with the rows of the last call. Without new ones, nothing happens."""
        if len(labelled) == self._labels:
            return
        self._weights.load_state_dict(self._start)
        self.predictor.anatomy.head.load_state_dict(self._first_head)
        loop, best = self.loop_on(labelled), None
        while loop.epoch < self.params.round_epochs and not loop.is_done():
            metrics = loop.run_epoch()
            if loop.best_epoch == loop.epoch or (
                best is None and loop.epoch == loop.context.epochs
            ):
                with loop.evaluating():
                    best = copy.deepcopy(self._weights.state_dict())
                self.metrics = metrics | {"kept_epoch": loop.epoch}
        assert best is not None
        self._weights.load_state_dict(best)
        self.metrics["trained_epochs"] = loop.epoch
        self._labels, self._steps = len(labelled), self._steps + loop.step

    def keep_trunk(self) -> None:
        """Unless all weights are reset, later training starts from the present trunk.

        Only a round does this, so that how often a campaign is scored never changes its picks.
        """
        if self.params.reset == "head":
            self._start = copy.deepcopy(self._weights.state_dict())

    def forget(self) -> None:
        self._start, self._labels = self._first, 0

    def measure(self, split: str) -> Metrics:
        return self.predictor.measure(split, self.pool.splits[split], self.params.average_passes)[0]

    def loop_on(self, labelled: Rows) -> Loop:
        """With a fresh optimiser. Its seed depends on the number of labels, and not on the past."""
        params, context = self.params, self._context
        self.pool.label(labelled)
        module = _Round(self.pool, self.predictor, labelled, holds_out=bool(params.patience))
        size = max(len(module.rows), params.min_batches * params.batch_size)
        shared = self._settings.model_copy(
            update={"epoch_size": size, "metric": _JUDGE, "mode": "min"}
        )
        seed = int(np.random.default_rng([context.seed, len(labelled)]).integers(2**32))
        seed_everything(seed)
        recorder = _Continued(context.recorder, self._steps)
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


class _Round:
    """The pool's module on the labels so far. The loop cannot reach the validation split by it."""

    def __init__(self, pool: Pool, predictor: Predictor, labelled: Rows, holds_out: bool) -> None:
        self._module = module = pool.module
        self.model, self.trunk = module.model, module.trunk
        self.frozen, self.extras = module.frozen, module.extras
        is_held = (np.arange(1, len(labelled) + 1) % HELD_OUT_EVERY == 0) & holds_out
        self.rows, self._held = labelled[~is_held], labelled[is_held]
        self.sample_probabilities, self._predictor = pool.chances(self.rows), predictor

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Any]:
        return self._module.batches(rows, plain)

    def losses(self, batch: Any) -> Terms:
        return self._module.losses(batch)

    def evaluate(self, split: str) -> Metrics:
        if not len(self._held):
            return {}
        return {_JUDGE: self._predictor.measure("train", self._held, averaged=False)[0]["nll"]}

    def one_inference(self) -> Callable[[], object]:
        return self._module.one_inference()


@dataclass
class _Continued(Recorder):
    """Counts a round's steps on from those of the rounds before it."""

    recorder: Recorder
    before: int

    def log(self, values: Mapping[str, float], step: int) -> None:
        self.recorder.log(values, self.before + step)

    def log_image(self, name: str, image: Any) -> None:
        self.recorder.log_image(name, image)
