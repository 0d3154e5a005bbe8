"""Choose what to label next."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from tunekit.data.splits import Rows
from tunekit.tasks.active_learning.batch_bald import batch_bald
from tunekit.tasks.active_learning.coverage import coreset, typicality
from tunekit.tasks.active_learning.heuristics import draw
from tunekit.tasks.active_learning.predictor import Predictor
from tunekit.tasks.active_learning.settings import (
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
    rows: Rows
    """The first is the most wanted."""
    scores: list[float] | None = None


class Picker:
    """One round's choice. All its random draws follow from `seed` and the number of labels."""

    def __init__(
        self, predictor: Predictor, params: ActiveParams, labelled: Rows, seed: int
    ) -> None:
        self._predictor, self._params, self._labelled = predictor, params, np.sort(labelled)
        self._rng = np.random.default_rng([seed, len(labelled), 1])
        self._masks = int(self._rng.integers(2**32))

    def pick(self, unlabelled: Rows, count: int) -> Picks:
        """At most `count` of `unlabelled`, which is sorted."""
        count = min(count, len(unlabelled))
        rows = sample(unlabelled, self._params.pool_size, count, self._rng)
        match heuristic := self._params.heuristic:
            case Random():
                return Picks(self._rng.choice(rows, count, replace=False))
            case Uncertainty():
                scores = self._predictor.scores(heuristic.name, rows, self._masks)
                places = draw(scores, count, heuristic.sampling, self._rng)
                return Picks(rows[places], scores[places].tolist())
            case BatchBald():
                return self._jointly(rows, heuristic, count)
            case Coverage():
                return self.cover(rows, heuristic, count)

    def cover(self, rows: Rows, heuristic: Coverage, count: int, trained: bool = True) -> Picks:
        """A model that is not `trained` has features, but its doubts mean nothing."""
        rows = sample(rows, heuristic.candidates, count, self._rng)
        features = self._predictor.features(rows)
        known = self._predictor.features(self._labelled) if len(self._labelled) else features[:0]
        if heuristic.name == "coreset":
            return _picks(rows, list(islice(coreset(features, known), count)))
        doubts = features.new_ones(len(rows))
        if trained:
            doubts = features.new_tensor(self._predictor.scores("margin", rows, self._masks))
        return _picks(rows, list(islice(typicality(features, known, doubts, count), count)))

    def _jointly(self, rows: Rows, heuristic: BatchBald, count: int) -> Picks:
        alone = self._predictor.scores("bald", rows, self._masks)
        candidates = max(heuristic.candidates, _LEAST_CHOICE * count)
        rows = np.sort(rows[draw(alone, candidates, Top(), self._rng)])
        probabilities = self._predictor.probabilities(rows, self._masks)
        return _picks(rows, list(islice(batch_bald(probabilities, self._rng), count)))


def sample(rows: Rows, size: int | None, count: int, rng: np.random.Generator) -> Rows:
    """Those of `rows` among which `count` are to be picked, sorted. Without a `size`, all."""
    if size is None or (size := max(size, _LEAST_CHOICE * count)) >= len(rows):
        return rows
    return np.sort(rng.choice(rows, size, replace=False))


def _picks(rows: Rows, chosen: list[tuple[int, float]]) -> Picks:
    return Picks(rows[[place for place, _ in chosen]], [score for _, score in chosen])
