"""Trials' results at their rungs, on the one scale that a model can learn from."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri

from tunekit.goal import Goal
from tunekit.ledger.events import EarlierSearch
from tunekit.ledger.trial import Trial
from tunekit.strategy.comparison import unit_of
from tunekit.strategy.rungs import Rungs, result_at
from tunekit.strategy.samplers.encoding import Array, SpaceEncoder
from tunekit.strategy.samplers.surrogate import Kernel, Posterior, Sites

_RAW_SHARE = 0.5
"""Of a score, the part that goes by the loss itself, and not by its rank."""

Result = tuple[int, int, dict[str, float] | None]
"""A trial's number, the index of a rung, and its metrics there. None if it failed on the way."""


def results_of(trial: Trial, ladder: Rungs) -> Iterator[Result]:
    for index, rung in enumerate(ladder.standings):
        if rung < ladder.first:
            continue
        if epoch := result_at(trial, rung):
            yield trial.number, index, epoch.metrics
        elif trial.state == "failed":
            yield trial.number, index, None
            return


def scores_of(results: Sequence[Result], goal: Goal, weights: Array) -> Array:
    """With mean 0 and deviation 1, and lower for better. Each objective has one of `weights`."""
    metrics = [each for *_, each in results]
    worst = [np.inf] * len(goal.objectives)
    losses = np.array([goal.losses(each) if each else worst for each in metrics])
    scores = np.stack([_scaled(column) for column in losses.T])
    weighed = (scores - scores.min(1, keepdims=True)) * weights[:, None]
    joint = weighed.max(0) + 0.05 * weighed.sum(0)
    excess = np.array([goal.rank(each)[0] if each else 0 for each in metrics])
    if excess.any():
        joint = np.where(excess > 0, np.quantile(joint, 0.75) + shares_below(excess), joint)
    return (joint - joint.mean()) / (joint.std() or 1)


def shares_below(values: Array) -> Array:
    """For each value, the share of all that is lower. Equal ones count half."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (
        2 * len(values)
    )


def _scaled(losses: Array) -> Array:
    """Ranks tame the trials that diverge, but would make much of the noise among those that learn
    nothing. So the losses themselves count too, as far as they are better than most."""
    ranks, finite = ndtri(shares_below(losses)), losses[np.isfinite(losses)]
    raw = np.minimum(losses, np.quantile(finite, 0.75)) if len(finite) else np.zeros(len(losses))
    raw = raw / unit_of(raw)  # Their squares could overflow.
    return (1 - _RAW_SHARE) * ranks + _RAW_SHARE * (raw - raw.mean()) / (raw.std() or 1)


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
