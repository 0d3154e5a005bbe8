"""The expected improvement, for any number of objectives and constraints, and its maximum."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr, ndtr

from tunekit.strategy.samplers.encoding import Array, SpaceEncoder
from tunekit.strategy.samplers.history import pareto_front
from tunekit.strategy.samplers.surrogate import GaussianProcess

Acquisition = Callable[[Array], Array]
"""Gives a value for each row of positions. Higher is more promising."""

_STARTS = 256
"""A local search begins with so many random positions, and as many near the best trials."""
_GRADIENT_STEP = 1e-5
_CORNERS = 128
_MARGIN = 0.3
"""The corners reach at least this far past both ends of the front, in the scores' deviations."""


class LogExpectedImprovement:
    """The logarithm of the expected gain in hypervolume, times the chance of being feasible.

    The gain is averaged over random corners in the objectives after the first. At each, it is the
    chance of being within that corner, times the expected improvement of the first objective over
    the best result that is. With one objective, that leaves the usual expected improvement.

    Args:
        objectives: A model of each objective. All models have seen the same trials.
        constraints: A model of each constraint, with the score up to which it is met.
        is_feasible: Whether each of those trials meets the constraints.
    """

    def __init__(
        self,
        objectives: Sequence[GaussianProcess],
        constraints: Sequence[tuple[GaussianProcess, float]],
        is_feasible: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        self._objectives = objectives if is_feasible.any() else []
        self._constraints = constraints
        if not self._objectives:
            return
        results = np.stack([model.fitted_scores for model in objectives], axis=1)
        front = pareto_front(results[is_feasible])
        ideal, reference = (
            front.min(0) - _MARGIN,
            np.maximum(results.max(0), front.max(0) + _MARGIN),
        )
        others = len(objectives) - 1
        self._corners = rng.uniform(ideal[1:], reference[1:], (_CORNERS if others else 1, others))
        is_within = (front[:, 1:] <= self._corners[:, None]).all(2)
        self._to_beat = np.where(is_within, front[:, 0], reference[0]).min(1)

    def __call__(self, features: Array) -> Array:
        """Return the value for each row of `features`."""
        value = np.zeros(len(features))
        for model, limit in self._constraints:
            mean, deviation = model.mean_and_deviation(features)
            value += log_ndtr((limit - mean) / deviation)
        if not self._objectives:  # Until a trial is feasible, the aim is to find one.
            return value
        first, *others = self._objectives
        mean, deviation = first.mean_and_deviation(features)
        gains = np.log(deviation) + _log_gain((self._to_beat[:, None] - mean) / deviation)
        for model, limits in zip(others, self._corners.T, strict=True):
            mean, deviation = model.mean_and_deviation(features)
            gains += log_ndtr((limits[:, None] - mean) / deviation)
        return value + np.logaddexp.reduce(gains)


def local_search(
    acquisition: Acquisition, encoder: SpaceEncoder, leaders: Array, rng: np.random.Generator
) -> Array:
    """Return positions anywhere and near `leaders`, and the local maximum of the best of each."""
    anywhere = rng.random((_STARTS, leaders.shape[1]))
    nearby = encoder.perturb(np.resize(leaders, anywhere.shape), rng)
    maxima = [
        _ascend(acquisition, starts[acquisition(starts).argmax()], encoder.is_range)
        for starts in (anywhere, nearby)
    ]
    return np.vstack([anywhere, nearby, maxima])


def _ascend(acquisition: Acquisition, start: Array, is_free: NDArray[np.bool_]) -> Array:
    """Return the local maximum near the position `start`, moving only the columns `is_free`."""
    if not is_free.any():
        return start
    directions = np.eye(len(start))[is_free]
    steps = np.vstack([np.zeros(len(start)), _GRADIENT_STEP * directions])

    def loss(free: Array) -> tuple[float, Array]:
        values = -acquisition(start + (free - start[is_free]) @ directions + steps)
        return values[0], (values[1:] - values[0]) / _GRADIENT_STEP

    bounds, options = [(0, 1)] * len(directions), {"maxfun": 25, "ftol": 1e-4}
    found = minimize(
        loss, start[is_free], jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return start + (found.x - start[is_free]) @ directions


def _log_gain(z: Array) -> Array:
    """Return log E[max(z - x, 0)] for a standard normal x, also where that would underflow."""
    above, below = z.clip(min=0), z.clip(-1e6, 0)
    usual = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi))
    ratio = below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2))
    return np.where(z > 0, usual, np.log1p(ratio) - (below**2 + np.log(2 * np.pi)) / 2)
