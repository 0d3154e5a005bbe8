"""What the Gaussian process learns from: trials' results at their rungs, and earlier searches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tunekit.contract import Metrics
from tunekit.goal import Goal
from tunekit.ledger.events import EarlierSearch
from tunekit.ledger.trial import Trial
from tunekit.strategy.comparison import scale_of
from tunekit.strategy.rungs import Rungs, result_at
from tunekit.strategy.samplers.encoding import Array, SpaceEncoder
from tunekit.strategy.samplers.surrogate import Inputs, Kernel, Posterior

_RAW_SHARE = 0.5
"""This part of a score goes by the loss itself, and the rest by its rank."""
_WARM_START_TRUST = 0.7
"""Earlier searches begin with this weight. The search's own results soon outweigh them."""


class Observation(NamedTuple):
    """One trial's result at one rung."""

    trial: int
    rung: int
    """The rung's index, counted from the lowest."""
    metrics: Metrics | None
    """None if the trial failed on its way to the rung."""


def observations_of(trial: Trial, rungs: Rungs) -> Iterator[Observation]:
    """Yield the trial's result at each rung that counts, and its failure if it has failed."""
    for index, rung in enumerate(rungs.rankings):
        if rung < rungs.first:
            continue
        if epoch := result_at(trial, rung):
            yield Observation(trial.number, index, epoch.metrics)
        elif trial.state == "failed":
            yield Observation(trial.number, index, None)
            return


def scalarize(observations: Sequence[Observation], goal: Goal, weights: Array) -> Array:
    """Return one score for each observation, with mean 0 and deviation 1. Lower is better.

    `weights` has a value for each objective, for an augmented Chebyshev scalarisation. A result
    that misses the constraints scores worse than three quarters of all.
    """
    metrics = [each.metrics for each in observations]
    worst = [np.inf] * len(goal.objectives)
    losses = np.array([goal.losses(each) if each else worst for each in metrics])
    scores = np.stack([_normalized(column) for column in losses.T])
    weighted = (scores - scores.min(1, keepdims=True)) * weights[:, None]
    joint = weighted.max(0) + 0.05 * weighted.sum(0)
    excess = np.array([goal.rank(each)[0] if each else 0 for each in metrics])
    if excess.any():
        joint = np.where(excess > 0, np.quantile(joint, 0.75) + _quantiles(excess), joint)
    return (joint - joint.mean()) / (joint.std() or 1)


class WarmStartPrior:
    """What earlier searches expect of a configuration, as the prior mean of its score.

    A search whose scores have nothing to do with its configurations expects about 0 everywhere.
    """

    def __init__(self, encoder: SpaceEncoder, searches: Sequence[EarlierSearch]) -> None:
        self._models = []
        for search in searches:
            features = encoder.features(np.array(list(map(encoder.encode, search.points))))
            inputs = Inputs.of(features, trials=np.arange(len(features)))
            scores = ndtri(search.places)
            kernel = Kernel.default(encoder.feature_columns, rungs=1).fitted(inputs, scores)
            self._models.append((Posterior(kernel, inputs, scores), scores.mean()))

    def __call__(self, features: Array) -> Array:
        """Return the expected score of each row of `features`."""
        if not self._models:
            return np.zeros(len(features))
        means = [model.mean(Inputs.of(features)) - level for model, level in self._models]
        return _WARM_START_TRUST * np.mean(means, axis=0)


def _quantiles(values: Array) -> Array:
    """Return the share of all values that is below each. Equal ones count half."""
    ordered = np.sort(values)
    below, up_to = ordered.searchsorted(values), ordered.searchsorted(values, "right")
    return (below + up_to) / (2 * len(values))


def _normalized(losses: Array) -> Array:
    """Return a blend of the losses' ranks and their values.

    Ranks tame the trials that diverge, but would make much of the noise among those that learn
    nothing. So the losses themselves count too, as far as they are better than most.
    """
    ranks = ndtri(_quantiles(losses))
    finite = losses[np.isfinite(losses)]
    raw = np.minimum(losses, np.quantile(finite, 0.75)) if len(finite) else np.zeros(len(losses))
    raw = raw / scale_of(raw)  # Their squares could overflow.
    return (1 - _RAW_SHARE) * ranks + _RAW_SHARE * (raw - raw.mean()) / (raw.std() or 1)
