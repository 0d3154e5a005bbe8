"""A Gaussian process over configurations and rungs.

A score is its rung's level, plus a smooth function of the configuration, plus the trial's own
noise. The last two carry over from each rung to the next only in part, and how much is learned. So
early scores count for as much as they have been seen to predict.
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
"""The variances of the first rung's level, and of the rise from each rung to the next."""
_PRIOR_MEAN_VARIANCE = 0.25
_ITERATIONS = 12


@dataclass(frozen=True)
class Inputs:
    """The n inputs at which scores are known, or wanted."""

    features: Array
    """The shape is (n, features), and that of the other fields is (n,)."""
    rungs: Indices
    trials: Indices
    prior_means: Array
    """What earlier searches expect of each, on the scale of the scores."""

    @classmethod
    def of(
        cls,
        features: Array,
        rungs: Indices | int = 0,
        trials: Indices | int = -1,
        prior_means: Array | float = 0,
    ) -> Self:
        """Return inputs with single values repeated for each row. Trial -1 has yet to begin."""
        repeated = partial(np.broadcast_to, shape=len(features))
        return cls(features, repeated(rungs), repeated(trials), repeated(prior_means))

    def __add__(self, other: "Inputs") -> "Inputs":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Inputs(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class Kernel:
    """A Matérn 5/2 kernel over the features, whose correlation decays from rung to rung."""

    log_params: Array
    """The logarithms of each column's length scale, of the decay from each rung to the next, and of
    the variances of the smooth function and of a trial's own noise."""
    feature_columns: Indices
    """The column that each feature comes from. A column's features share a length scale."""

    @classmethod
    def default(cls, feature_columns: Indices, rungs: int) -> Self:
        """Return the kernel that is assumed before any score is known."""
        columns = feature_columns.max() + 1
        length_scales = [0.35 * columns**0.5] * columns
        decays = 0.2 * 0.7 ** np.arange(rungs - 1)
        return cls(np.log([*length_scales, *decays, 0.8, 0.15]), feature_columns)

    def fitted(self, inputs: Inputs, scores: Array) -> "Kernel":
        """Return the most probable kernel given `scores` (n,), with this one as the prior."""

        def loss(log_params: Array) -> tuple[float, Array]:
            kernel = Kernel(log_params, self.feature_columns)
            value, gradient = kernel._negative_log_likelihood(inputs, scores)
            offset = log_params - self.log_params
            return float(value + offset @ offset / 2), gradient + offset

        bounds = list(zip(self.log_params - 4, self.log_params + 4, strict=True))
        options = {"maxfun": _ITERATIONS, "maxiter": _ITERATIONS, "ftol": 1e-3}
        found = minimize(
            loss, self.log_params, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return Kernel(found.x, self.feature_columns)

    def covariance(self, a: Inputs, b: Inputs) -> Array:
        """Return the covariance of each of `a` with each of `b`, with the shape (a, b)."""
        _, smooth, own = self._terms(a, b)
        return smooth + own + _shared_covariance(a, b)

    def variance(self, inputs: Inputs) -> Array:
        """Return the prior variance of each input, with the shape (n,)."""
        signal = np.exp(self.log_params[-2:]).sum()
        return signal + _level_variance(inputs.rungs) + _PRIOR_MEAN_VARIANCE * inputs.prior_means**2

    def _terms(self, a: Inputs, b: Inputs) -> tuple[Array, Array, Array]:
        """Return the scaled distances, and the smooth and per-trial parts of the covariance."""
        columns = self.feature_columns.max() + 1
        params = np.exp(self.log_params)
        x = a.features / params[self.feature_columns]
        y = b.features / params[self.feature_columns]
        squared = (x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T
        distance = np.sqrt(5 * squared.clip(0))
        depth = np.r_[0, params[columns:-2].cumsum()]
        rung_correlation = np.exp(-np.abs(depth[:, None] - depth))[a.rungs][:, b.rungs]
        matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
        smooth = params[-2] * matern * rung_correlation
        own = params[-1] * rung_correlation * (a.trials[:, None] == b.trials)
        return distance, smooth, own

    def _negative_log_likelihood(self, inputs: Inputs, scores: Array) -> tuple[float, Array]:
        """Return the value, and its gradient in `log_params`."""
        columns = self.feature_columns.max() + 1
        params = np.exp(self.log_params)
        residuals = scores - inputs.prior_means
        distance, smooth, own = self._terms(inputs, inputs)
        factor = _cholesky(smooth + own + _shared_covariance(inputs, inputs))
        inverse = cho_solve((factor, True), np.eye(len(scores)), check_finite=False)
        weights = inverse @ residuals
        value = residuals @ weights / 2 + np.log(factor.diagonal()).sum()

        by_entry = (inverse - np.outer(weights, weights)) / 2
        x = inputs.features / params[self.feature_columns]
        polynomial = 1 + distance + distance**2 / 3
        by_distance = by_entry * smooth * (5 / 3) * (1 + distance) / polynomial
        by_feature = 2 * (by_distance.sum(1) @ x**2 - (x * (by_distance @ x)).sum(0))
        beyond = (inputs.rungs[:, None] > np.arange(len(params) - columns - 2)).astype(float)
        across_step = (beyond * ((by_entry * (smooth + own)) @ (1 - beyond))).sum(0)
        by_decay = -2 * across_step * params[columns:-2]
        by_variance = (by_entry * smooth).sum(), (by_entry * own).sum()
        return value, np.r_[np.bincount(self.feature_columns, by_feature), by_decay, by_variance]


class Posterior:
    """The Gaussian process once it has seen `scores` (n,) at `inputs`."""

    def __init__(self, kernel: Kernel, inputs: Inputs, scores: Array) -> None:
        self._kernel = kernel
        self._known = inputs
        self._factor = _cholesky(kernel.covariance(inputs, inputs))
        residuals = scores - inputs.prior_means
        self._weights = cho_solve((self._factor, True), residuals, check_finite=False)

    def mean(self, inputs: Inputs) -> Array:
        """Return the expected score at each input."""
        return inputs.prior_means + self._kernel.covariance(inputs, self._known) @ self._weights

    def mean_and_deviation(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return the expected score at each input, and its standard deviation."""
        cross = self._kernel.covariance(inputs, self._known)
        explained = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
        variance = self._kernel.variance(inputs) - (explained**2).sum(0)
        return inputs.prior_means + cross @ self._weights, np.sqrt(variance.clip(1e-9))


def _cholesky(covariance: Array) -> Array:
    return cholesky(covariance + _NOISE * np.eye(len(covariance)), lower=True, check_finite=False)


def _level_variance(rungs: Indices) -> Array:
    return _LEVEL_VARIANCE + _STEP_VARIANCE * rungs


def _shared_covariance(a: Inputs, b: Inputs) -> Array:
    """Return the part from the rungs' levels, and from not knowing how far the prior means hold."""
    levels = _level_variance(np.minimum.outer(a.rungs, b.rungs))
    return levels + _PRIOR_MEAN_VARIANCE * np.outer(a.prior_means, b.prior_means)
