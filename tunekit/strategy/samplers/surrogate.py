"""A Gaussian process over configurations and rungs.

A score is its rung's level, plus a smooth function of the configuration, plus the trial's own luck.
Both carry over from each rung to the next only in part, and how much is learned: so early scores
count for as much as they have been seen to foretell.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize

from tunekit.strategy.samplers.encoding import Array

Indices = NDArray[np.int64]

_NOISE = 0.01
_LEVEL_VARIANCE, _STEP_VARIANCE = 1.0, 0.25
"""Of the first rung's level, and of the rise from each rung to the next."""
_HINT_VARIANCE = 0.25
_ITERATIONS = 12


@dataclass(frozen=True)
class Sites:
    """Where scores are known, or wanted."""

    features: Array
    rungs: Indices
    trials: Indices
    hints: Array
    """What earlier searches say of each, on the scale of the scores."""

    @classmethod
    def of(
        cls,
        features: Array,
        rungs: Indices | int = 0,
        trials: Indices | int = -1,
        hints: Array | float = 0,
    ) -> Self:
        """By default, of a trial that has not begun."""
        spread = partial(np.broadcast_to, shape=len(features))
        return cls(features, spread(rungs), spread(trials), spread(hints))

    def __add__(self, other: "Sites") -> "Sites":
        return Sites(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Kernel:
    logs: Array
    """Of each column's length scale, each step's loss of correlation, and the two variances."""
    owners: Indices
    """For each feature, its column."""

    @classmethod
    def usual(cls, owners: Indices, rungs: int) -> Self:
        columns = owners.max() + 1
        lengths, losses = [0.35 * columns**0.5] * columns, 0.2 * 0.7 ** np.arange(rungs - 1)
        return cls(np.log([*lengths, *losses, 0.8, 0.15]), owners)

    def fitted(self, sites: Sites, scores: Array) -> "Kernel":
        """The most probable, with this one as the prior."""

        def cost(logs: Array) -> tuple[float, Array]:
            value, slope = Kernel(logs, self.owners)._surprise(sites, scores)
            away = logs - self.logs
            return float(value + away @ away / 2), slope + away

        bounds = list(zip(self.logs - 4, self.logs + 4, strict=True))
        options = {"maxfun": _ITERATIONS, "maxiter": _ITERATIONS, "ftol": 1e-3}
        found = minimize(
            cost, self.logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return Kernel(found.x, self.owners)

    def between(self, a: Sites, b: Sites) -> Array:
        _, smooth, own = self._terms(a, b)
        return smooth + own + _common(a, b)

    def variance(self, sites: Sites) -> Array:
        return np.exp(self.logs[-2:]).sum() + _levels(sites.rungs) + _HINT_VARIANCE * sites.hints**2

    def _terms(self, a: Sites, b: Sites) -> tuple[Array, Array, Array]:
        """The scaled distances, and the smooth and the own part of the covariance."""
        columns, scales = self.owners.max() + 1, np.exp(self.logs)
        x, y = a.features / scales[self.owners], b.features / scales[self.owners]
        squared = (x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T
        distance = np.sqrt(5 * squared.clip(0))
        depth = np.r_[0, scales[columns:-2].cumsum()]
        kept = np.exp(-np.abs(depth[:, None] - depth))[a.rungs][:, b.rungs]
        matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
        return (
            distance,
            scales[-2] * matern * kept,
            scales[-1] * kept * (a.trials[:, None] == b.trials),
        )

    def _surprise(self, sites: Sites, scores: Array) -> tuple[float, Array]:
        """The negative log likelihood, and its gradient in `logs`."""
        columns, scales, identity = self.owners.max() + 1, np.exp(self.logs), np.eye(len(scores))
        distance, smooth, own = self._terms(sites, sites)
        factor = _factor(smooth + own + _common(sites, sites))
        inverse = cho_solve((factor, True), identity, check_finite=False)
        weights = inverse @ (scores := scores - sites.hints)
        pull = (inverse - np.outer(weights, weights)) / 2

        x = sites.features / scales[self.owners]
        by_distance = pull * smooth * (5 / 3) * (1 + distance) / (1 + distance + distance**2 / 3)
        by_feature = 2 * (by_distance.sum(1) @ x**2 - (x * (by_distance @ x)).sum(0))
        beyond = (sites.rungs[:, None] > np.arange(len(scales) - columns - 2)).astype(float)
        by_step = (
            -2 * (beyond * ((pull * (smooth + own)) @ (1 - beyond))).sum(0) * scales[columns:-2]
        )
        by_variance = (pull * smooth).sum(), (pull * own).sum()
        slope = np.r_[np.bincount(self.owners, by_feature), by_step, by_variance]
        return scores @ weights / 2 + np.log(factor.diagonal()).sum(), slope


class Posterior:
    def __init__(self, kernel: Kernel, sites: Sites, scores: Array) -> None:
        self._kernel, self._sites = kernel, sites
        self._factor = _factor(kernel.between(sites, sites))
        self._weights = cho_solve((self._factor, True), scores - sites.hints, check_finite=False)

    def mean(self, sites: Sites) -> Array:
        return sites.hints + self._kernel.between(sites, self._sites) @ self._weights

    def mean_and_deviation(self, sites: Sites) -> tuple[Array, Array]:
        shared = self._kernel.between(sites, self._sites)
        explained = solve_triangular(self._factor, shared.T, lower=True, check_finite=False)
        variance = self._kernel.variance(sites) - (explained**2).sum(0)
        return sites.hints + shared @ self._weights, np.sqrt(variance.clip(1e-9))


def _factor(covariance: Array) -> Array:
    return cholesky(covariance + _NOISE * np.eye(len(covariance)), lower=True, check_finite=False)


def _levels(rungs: Indices) -> Array:
    return _LEVEL_VARIANCE + _STEP_VARIANCE * rungs


def _common(a: Sites, b: Sites) -> Array:
    """The rungs' levels, and the doubt about how far the hints hold."""
    return _levels(np.minimum.outer(a.rungs, b.rungs)) + _HINT_VARIANCE * np.outer(a.hints, b.hints)
