"""Finds the parameters that move the score by more than chance would.

Scores count by rank, so a diverged trial is no outlier, and a pruned one stands below those that
outran it. Parameters join an additive model one by one, each tested against shuffles of what the
earlier ones leave unexplained. A sampler narrows in on idle parameters just as on those that
matter, which would make both look good: so only trials of about the same age swap places.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunekit.ledger.trial import Trial
from tunekit.report.edges import position
from tunekit.spec.space import Dimension, Range

Array = NDArray[Any]

MIN_TRIALS_FOR_IMPORTANCE = 8
_MAX_TRIALS = 600
_SHUFFLES = 2000
_NEIGHBOURS = 12
_SIGNIFICANCE_LEVEL = 0.05
"""The chance of a false alarm, for all parameters together."""
_MIN_SHARE = 0.03
_MAX_KNOTS = 12


@dataclass(frozen=True)
class _Parameter:
    active: Array
    """Which trials have the parameter, shape (trials,). One in a branch is missing from some."""
    columns: Array
    """Its centred terms in the model, shape (trials, terms). They are 0 where it is missing."""
    fine_columns: Array
    """The same with more terms, so that little of its effect is left for others to claim."""


def importances(trials: Sequence[Trial], dimensions: Mapping[str, Dimension]) -> dict[str, float]:
    """Return the share of the variance in rank that each significant parameter explains."""
    scored = [trial for trial in trials if trial.value is not None]
    scored = scored[:: len(scored) // _MAX_TRIALS + 1]
    if (
        len(scored) < MIN_TRIALS_FOR_IMPORTANCE
        or not (ranks := _centred_ranks([t.value for t in scored])).any()
    ):
        return {}
    encoded = {name: _encode(scored, name, each) for name, each in dimensions.items()}
    left = {name: each for name, each in encoded.items() if each}
    level = _SIGNIFICANCE_LEVEL / max(1, len(left))
    random = np.random.default_rng(0)
    shares: dict[str, float] = {}
    taken = []
    residual = ranks
    while left:
        tests = {name: _permutation_test(each, residual, random) for name, each in left.items()}
        shown = {name: gain for name, (gain, chance) in tests.items() if chance <= level}
        name = max(shown, key=shown.__getitem__, default="")
        if not name or (share := shown[name] / float(ranks @ ranks)) < _MIN_SHARE:
            break
        shares[name] = share
        taken.append(left.pop(name).fine_columns)
        model = _orthonormal(np.hstack(taken))
        residual = ranks - model @ (model.T @ ranks)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _centred_ranks(values: Sequence[float | None]) -> Array:
    """Return ranks with a mean of 0. Equal values share their mean rank."""
    _, inverse, counts = np.unique(np.array(values), return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[inverse]
    return ranks - ranks.mean()


def _encode(trials: Sequence[Trial], name: str, dimension: Dimension) -> _Parameter | None:
    active = np.array([name in trial.point for trial in trials])
    values: list[Any] = [trial.point[name] for trial in trials if name in trial.point]
    if len(values) < MIN_TRIALS_FOR_IMPORTANCE or len(set(values)) < 2:
        return None

    def terms(knots: int) -> Array:
        if isinstance(dimension, Range):
            places = np.array([position(dimension, value) for value in values])
            at = np.unique(np.quantile(places, np.linspace(0, 1, max(3, knots))))
            found = np.array([np.interp(places, at, peak) for peak in np.eye(len(at))]).T
        else:
            found = np.array([[v == option for option in dimension.options()] for v in values])
        columns = np.zeros((len(trials), found.shape[1]))
        columns[active] = found - found.mean(axis=0)
        return columns

    knots = min(_MAX_KNOTS, len(values) // 6)
    return _Parameter(active, terms(knots // 2), terms(knots))


def _permutation_test(
    each: _Parameter, residual: Array, random: np.random.Generator
) -> tuple[float, float]:
    """Return the sum of squares that a parameter explains beyond luck, and its p-value."""
    basis, values = _orthonormal(each.columns[each.active]), residual[each.active]
    count = len(values)
    ages = np.arange(count) * max(1, count // _NEIGHBOURS) // count
    shuffled = values[np.argsort(ages + random.random((_SHUFFLES, count)))]
    explained, by_chance = ((values @ basis) ** 2).sum(), ((shuffled @ basis) ** 2).sum(axis=1)
    luck = basis.shape[1] * (values.var() * count - explained) / max(1, count - 1 - basis.shape[1])
    as_good = (by_chance >= explained * (1 - 1e-9)).sum()
    return float(explained - luck), float((as_good + 1) / (_SHUFFLES + 1))


def _orthonormal(columns: Array) -> Array:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-9]
