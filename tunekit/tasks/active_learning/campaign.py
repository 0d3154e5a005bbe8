"""A labelling campaign: train, pick, label, and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tunekit.data.splits import Rows
from tunekit.tasks.active_learning.learner import Learner
from tunekit.tasks.active_learning.picking import Picker
from tunekit.tasks.active_learning.settings import ActiveParams, Random


@dataclass(frozen=True)
class Plan:
    """In numbers of labels."""

    first: int
    budget: int
    steps: int

    @property
    def milestones(self) -> list[int]:
        """Where every trial is scored, whatever its rounds: at the start and after each step."""
        return np.linspace(self.first, self.budget, self.steps + 1).round().astype(int).tolist()

    def rounds(self, size: int) -> range:
        """Where each starts."""
        return range(self.first, self.budget, size)

    def area(self, accuracies: Sequence[float]) -> float:
        """Under the curve so far, as a share of what a perfect whole campaign would have."""
        labels = self.milestones[: len(accuracies)]
        return float(np.trapezoid(accuracies, labels)) / max(1, self.budget - self.first)


def trains_each_round(params: ActiveParams) -> bool:
    """Random picks need no model, unless its trunk keeps what each round taught it."""
    return not isinstance(params.heuristic, Random) or params.reset == "head"


class Campaign:
    def __init__(self, learner: Learner, plan: Plan, seed: int) -> None:
        self._learner, self._plan, self._seed = learner, plan, seed
        self._pool = learner.pool.splits["train"]
        self.picked = np.random.default_rng(seed).choice(self._pool, plan.first, replace=False)
        """In order. A round that reaches past a milestone leaves some to be labelled after it."""
        self._labels = plan.first

    @property
    def labelled(self) -> Rows:
        return self.picked[: self._labels]

    def advance_to(self, labels: int) -> None:
        """The learner is then trained on that many."""
        while len(self.picked) < labels:
            self.picked = np.concatenate([self.picked, self._round()])
        self._labels = labels
        self._learner.fit(self.labelled)

    def state_dict(self) -> dict[str, Any]:
        return {"picked": torch.from_numpy(self.picked), "labels": self._labels}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.picked, self._labels = state["picked"].numpy(), state["labels"]
        self._learner.pool.label(self.labelled)

    def _round(self) -> Rows:
        learner, params = self._learner, self._learner.params
        if trains_each_round(params):
            learner.fit(self.picked)
            learner.keep_trunk()
        unlabelled = np.delete(self._pool, self._pool.searchsorted(self.picked))
        count = min(params.round_size, self._plan.budget - len(self.picked))
        picker = Picker(learner.predictor, params, self.picked, self._seed)
        return picker.pick(unlabelled, count).rows
