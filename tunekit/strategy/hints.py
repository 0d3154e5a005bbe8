"""What earlier searches expect of a configuration."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from tunekit.ledger.events import EarlierSearch
from tunekit.strategy.encoding import Array, SpaceEncoder
from tunekit.strategy.surrogate import Kernel, Posterior, Sites

_TRUST = 0.7
"""To begin with. The search's own results soon outweigh it."""


class Hints:
    """A search whose scores have nothing to do with its configurations gives hints near 0."""

    def __init__(self, cube: SpaceEncoder, searches: Sequence[EarlierSearch]) -> None:
        self._models = []
        for search in searches:
            features = cube.features(np.array([cube.place(point) for point in search.points]))
            sites, scores = (
                Sites.of(features, trials=np.arange(len(features))),
                ndtri(search.places),
            )
            kernel = Kernel.usual(cube.owners, rungs=1).fitted(sites, scores)
            self._models.append((Posterior(kernel, sites, scores), scores.mean()))

    def __call__(self, features: Array) -> Array:
        found = [model.mean(Sites.of(features)) - level for model, level in self._models]
        return _TRUST * np.mean(found, axis=0) if found else np.zeros(len(features))
