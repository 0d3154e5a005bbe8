"""A labelling campaign: train, pick the next items, label them, and start again."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from tunekit.data.splits import Rows
from tunekit.tasks.active_learning.heuristics import batch_bald, coreset, draw, typicality
from tunekit.tasks.active_learning.learner import Learner, PoolPredictor
from tunekit.tasks.active_learning.metrics import Comparison
from tunekit.tasks.active_learning.settings import (
    RANDOM_RUNS,
    ActiveParams,
    BatchBald,
    Coverage,
    Random,
    Top,
    Uncertainty,
)

_LEAST_CHOICE = 2
"""A sample has at least this many items for each that is picked from it."""


@dataclass(frozen=True)
class Picks:
    """The rows that a round picks, and their scores if the heuristic has any."""

    rows: Rows
    """The rows in the order of picking, so the first is the most wanted."""
    scores: list[float] | None = None


class Picker:
    """Picks one round. All its random draws follow from `seed` and the number of labels."""

    def __init__(
        self, predictor: PoolPredictor, params: ActiveParams, labelled: Rows, seed: int
    ) -> None:
        self._predictor, self._params = predictor, params
        self._labelled = np.sort(labelled)
        self._rng = np.random.default_rng([seed, len(labelled), 1])
        self._mask_seed = int(self._rng.integers(2**32))

    def pick(self, unlabelled: Rows, count: int) -> Picks:
        """Pick at most `count` of the sorted rows `unlabelled`."""
        count = min(count, len(unlabelled))
        rows = sample(unlabelled, self._params.pool_size, count, self._rng)
        match heuristic := self._params.heuristic:
            case Random():
                return Picks(self._rng.choice(rows, count, replace=False))
            case Uncertainty():
                scores = self._predictor.scores(heuristic.name, rows, self._mask_seed)
                places = draw(scores, count, heuristic.sampling, self._rng)
                return Picks(rows[places], scores[places].tolist())
            case BatchBald():
                return self._by_batch_bald(rows, heuristic, count)
            case Coverage():
                return self.cover(rows, heuristic, count)

    def cover(self, rows: Rows, heuristic: Coverage, count: int, trained: bool = True) -> Picks:
        """Pick `count` of `rows` so that they cover feature space.

        A model that is not `trained` has features, but its uncertainty means nothing.
        """
        rows = sample(rows, heuristic.candidates, count, self._rng)
        features = self._predictor.features(rows)
        known = self._predictor.features(self._labelled) if len(self._labelled) else features[:0]
        if heuristic.name == "coreset":
            return _picks(rows, list(islice(coreset(features, known), count)))
        uncertainties = features.new_ones(len(rows))
        if trained:
            uncertainties = features.new_tensor(
                self._predictor.scores("margin", rows, self._mask_seed)
            )
        return _picks(rows, list(islice(typicality(features, known, uncertainties, count), count)))

    def _by_batch_bald(self, rows: Rows, heuristic: BatchBald, count: int) -> Picks:
        alone = self._predictor.scores("bald", rows, self._mask_seed)
        candidates = max(heuristic.candidates, _LEAST_CHOICE * count)
        rows = np.sort(rows[draw(alone, candidates, Top(), self._rng)])
        probabilities = self._predictor.probabilities(rows, self._mask_seed)
        return _picks(rows, list(islice(batch_bald(probabilities, self._rng), count)))


def sample(rows: Rows, size: int | None, count: int, rng: np.random.Generator) -> Rows:
    """Return about `size` of `rows` to pick `count` from, sorted. Without a `size`, return all."""
    if size is None or (size := max(size, _LEAST_CHOICE * count)) >= len(rows):
        return rows
    return np.sort(rng.choice(rows, size, replace=False))


def _picks(rows: Rows, chosen: list[tuple[int, float]]) -> Picks:
    return Picks(rows[[place for place, _ in chosen]], [score for _, score in chosen])


@dataclass(frozen=True)
class LabelSchedule:
    """The numbers of labels at which a campaign starts and ends, and its steps between them."""

    first: int
    budget: int
    steps: int

    @property
    def milestones(self) -> list[int]:
        """The labels at which all trials are scored: at the start, and after each step."""
        return np.linspace(self.first, self.budget, self.steps + 1).round().astype(int).tolist()

    def rounds(self, size: int) -> range:
        """Return the number of labels at the start of each round of `size`."""
        return range(self.first, self.budget, size)

    def area(self, accuracies: Sequence[float]) -> float:
        """Return the area under the curve so far, as a share of a perfect whole campaign's."""
        labels = self.milestones[: len(accuracies)]
        return float(np.trapezoid(accuracies, labels)) / max(1, self.budget - self.first)


def trains_each_round(params: ActiveParams) -> bool:
    """Whether each round trains. Random picks need no model, unless its trunk is kept."""
    return not isinstance(params.heuristic, Random) or params.reset == "head"


class Campaign:
    """Labels a pool round by round, from a random start that follows from `seed`."""

    def __init__(self, learner: Learner, plan: LabelSchedule, seed: int) -> None:
        self._learner, self._plan, self._seed = learner, plan, seed
        self._pool = learner.pool.splits["train"]
        self.picked = np.random.default_rng(seed).choice(self._pool, plan.first, replace=False)
        """The rows in the order of picking. A round may pick beyond the next milestone."""
        self._labels = plan.first

    @property
    def labelled(self) -> Rows:
        """The picked rows that have been labelled so far."""
        return self.picked[: self._labels]

    def advance_to(self, labels: int) -> None:
        """Run rounds until that many rows are picked, and train the learner on them."""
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


def compare(
    learner: Learner, plan: LabelSchedule, picked: Rows, split: str, seed: int
) -> Comparison:
    """Score the campaign that `picked` these rows against runs of random labelling.

    `learner` has to be trained on all of `picked`. It is trained again here, and is not restored.
    """
    last = learner.measure(split)[learner.pool.accuracy]
    own = [*_curve(learner, plan, picked, split, plan.milestones[:-1]), last]
    first = picked[: plan.first]
    rng = np.random.default_rng([seed, RANDOM_RUNS])
    others = np.setdiff1d(learner.pool.splits["train"], first)
    orders = (np.concatenate([first, rng.permutation(others)]) for _ in range(RANDOM_RUNS))
    random = [_curve(learner, plan, order, split, plan.milestones) for order in orders]
    return Comparison(f"{split} {learner.pool.accuracy}", plan.milestones, own, random)


def _curve(
    learner: Learner, plan: LabelSchedule, order: Rows, split: str, at: list[int]
) -> list[float]:
    """Return the score on `split` with the first rows of `order`, for each count in `at`.

    Where a trunk is never reset, the rounds between those counts train too.
    """
    rounds = plan.rounds(learner.params.round_size) if learner.params.reset == "head" else []
    learner.forget()
    found = {}
    for labels in sorted({*at, *(start for start in rounds if start < at[-1])}):
        learner.fit(order[:labels])
        if labels in rounds:
            learner.keep_trunk()
        if labels in at:
            found[labels] = learner.measure(split)[learner.pool.accuracy]
    return [found[labels] for labels in at]
