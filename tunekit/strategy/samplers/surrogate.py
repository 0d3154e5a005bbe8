"""A Gaussian process with a Matérn 5/2 kernel, which is fitted in a few milliseconds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from tunekit.strategy.samplers.encoding import Array

_LEVEL_VARIANCE = 1.0
"""The variance of the constant that all scores share."""
_LEAST_NOISE = 1e-6
_EVALUATIONS = 15


@dataclass(frozen=True)
class Kernel:
    """The covariance of scores that have mean 0 and deviation 1."""

    log_params: Array
    """The logarithms of each column's length scale, and of the variances of signal and noise."""
    feature_columns: NDArray[np.int64]
    """The column that each feature comes from. A column's features share a length scale."""

    @property
    def variance(self) -> float:
        """The prior variance of a score without its noise."""
        return float(np.exp(self.log_params[-2])) + _LEVEL_VARIANCE

    @property
    def noise(self) -> float:
        """The variance of a score's noise."""
        return float(np.exp(self.log_params[-1]))

    def covariance(self, a: Array, b: Array) -> Array:
        """Return the covariance of each row of features in `a` with each in `b`."""
        distance = cdist(self._scaled(a), self._scaled(b))
        matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
        return np.exp(self.log_params[-2]) * matern + _LEVEL_VARIANCE

    @classmethod
    def fitted(cls, feature_columns: NDArray[np.int64], features: Array, scores: Array) -> Self:
        """Return the most probable kernel for `scores` (n,) at `features` (n, features)."""
        columns = feature_columns.max() + 1
        prior = np.log([*[0.35 * columns**0.5] * columns, 1, 0.1])
        deviations = np.array([*[1] * columns, 2, 3])

        def loss(log_params: Array) -> tuple[float, Array]:
            kernel = cls(log_params, feature_columns)
            value, gradient = kernel._negative_log_likelihood(features, scores)
            offset = (log_params - prior) / deviations
            return float(value + offset @ offset / 2), gradient + offset / deviations

        bounds = [(-4, 4)] * columns + [(-4, 8), (np.log(_LEAST_NOISE), 1)]
        options = {"maxfun": _EVALUATIONS, "ftol": 1e-3}
        found = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return cls(found.x, feature_columns)

    def _scaled(self, features: Array) -> Array:
        return features * (5**0.5 / np.exp(self.log_params[self.feature_columns]))

    def _negative_log_likelihood(self, features: Array, scores: Array) -> tuple[float, Array]:
        """Return the value, and its gradient in `log_params`."""
        x, identity = self._scaled(features), np.eye(len(scores))
        distance = cdist(x, x)
        decay = np.exp(self.log_params[-2] - distance)
        signal = (1 + distance + distance**2 / 3) * decay
        factor = cholesky(signal + _LEVEL_VARIANCE + self.noise * identity, lower=True)
        inverse = cho_solve((factor, True), identity)
        weights = inverse @ scores
        value = scores @ weights / 2 + np.log(factor.diagonal()).sum()

        by_entry = (inverse - np.outer(weights, weights)) / 2
        by_distance = by_entry * (1 + distance) * decay / 3
        by_feature = 2 * (by_distance.sum(1) @ x**2 - (x * (by_distance @ x)).sum(0))
        by_variance = (by_entry * signal).sum(), self.noise * by_entry.trace()
        return value, np.r_[np.bincount(self.feature_columns, by_feature), by_variance]


class GaussianProcess:
    """The posterior once `scores` (n,) have been seen at `features` (n, features).

    The trials at the features `pending` are taken to score just what is expected of them, which
    leaves little to be gained near them.
    """

    def __init__(self, kernel: Kernel, features: Array, scores: Array, pending: Array) -> None:
        self._kernel = kernel
        self._features = np.vstack([features, pending])
        covariance = kernel.covariance(self._features, self._features)
        noisy = covariance + kernel.noise * np.eye(len(covariance))
        self._factor = cholesky(noisy, lower=True, check_finite=False)
        seen = self._factor[: len(scores), : len(scores)]
        self._weights = np.r_[cho_solve((seen, True), scores), np.zeros(len(pending))]
        self.fitted_scores = covariance @ self._weights
        """The scores without their noise, followed by those of the pending trials."""

    def mean(self, features: Array) -> Array:
        """Return the expected score at each row of `features`."""
        return self._kernel.covariance(features, self._features) @ self._weights

    def mean_and_deviation(self, features: Array) -> tuple[Array, Array]:
        """Return the expected score at each row of `features`, and its standard deviation."""
        cross = self._kernel.covariance(features, self._features)
        explained = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
        variance = self._kernel.variance - (explained**2).sum(0)
        return cross @ self._weights, np.sqrt(variance.clip(1e-12))
