"""`sampler: auto`: the configuration with the highest expected improvement, from partial curves."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.space import Group, Point
from tunekit.strategy.rungs import Rungs
from tunekit.strategy.samplers.encoding import Array, SpaceEncoder
from tunekit.strategy.samplers.observations import Hints, results_of, scores_of
from tunekit.strategy.samplers.surrogate import Indices, Kernel, Posterior, Sites

Worth = Callable[[Array], Array]
"""Of places in the cube, as a logarithm."""

_FIRST_RESULTS = 10
"""Trials that need a score, or have failed, before there is a model."""
_FIRST_CLIMBERS = 6
"""Of those, at a ninth of a training. A model of earlier epochs would seek only quick starters."""
_HINT_WEIGHT = 8.0
"""Until then, of what earlier searches say, against chance."""
_RESULTS_AT_A_RUNG = 3
"""Before the model aims at it."""
_SHOWN_TRIALS = 108
_CANDIDATES = 200
_LEAST_DISTANCE = 0.25
"""From a proposal to any trial, in the unit cube. It is divided by the count of trials."""
_GROWTH, _MOST_BETWEEN_FITS = 1.25, 50
_PRIOR_SPREAD, _PRIOR_TRIALS = 0.25, 1.0
"""Around the defaults. Its pull is divided by the count of trials."""


class ExpectedImprovementSampler:
    def __init__(self, space: Group, ladder: Rungs, seed: int, state: SearchState) -> None:
        self._cube, self._ladder, self._seed, self._state = SpaceEncoder(space), ladder, seed, state
        self._hints = Hints(self._cube, state.earlier)
        self._places: list[Array] = []
        self._usual = self._kernel = Kernel.usual(self._cube.owners, len(ladder.standings))
        self._fit_at = 0.0

    def suggestions(self, cost_weight: float) -> Iterator[Point]:
        """The most promising first. Promise is divided by cost to the power of `cost_weight`."""
        trials, cube = self._state.trials, self._cube
        self._places += [cube.place(trial.point) for trial in trials[len(self._places) :]]
        rng = np.random.default_rng([self._seed, len(trials)])
        anywhere = rng.random((_CANDIDATES, len(cube.default)))
        usual = cube.around(np.tile(cube.default, (_CANDIDATES // 4, 1)), _PRIOR_SPREAD, rng)
        shown = self._shown(rng)
        cost = self._cost(shown)
        if not self._knows_enough(shown):
            leans = len(trials) % 2 and len(trials) <= _FIRST_RESULTS + 1 and self._pull()
            places = usual if leans else anywhere
            features = cube.features(places)
            # With Gumbel noise, the first is a draw whose chance falls as its cost rises.
            luck = rng.gumbel(size=len(places)) - _HINT_WEIGHT * self._hints(features)
            return map(cube.point, places[np.argsort(cost_weight * cost(features) - luck)])
        (promise, leaders), survival = self._promise(shown, rng), self._survival(shown)

        def worth(places: Array) -> Array:
            features = cube.features(places)
            merit = promise(features) + survival(features) + self._prior(features)
            return merit - cost_weight * cost(features)

        near = cube.around(np.resize(leaders, (_CANDIDATES // 2, len(cube.default))), 0.15, rng)
        worths = worth(places := np.vstack([anywhere, usual, near]))
        closer = cube.around(np.repeat(places[np.argsort(-worths)[:5]], 20, axis=0), 0.08, rng)
        places, worths = np.vstack([places, closer]), np.r_[worths, worth(closer)]
        return map(cube.point, places[np.lexsort([-worths, self._is_taken(places, shown)])])

    def _knows_enough(self, shown: Sequence[Trial]) -> bool:
        arrived, failed = self._ladder.arrived, sum(trial.state == "failed" for trial in shown)
        scored, climbed = len(arrived[self._ladder.first]), len(arrived[list(arrived)[-3:][0]])
        is_broad = scored >= _RESULTS_AT_A_RUNG and scored + failed >= _FIRST_RESULTS
        return is_broad and climbed + failed >= _FIRST_CLIMBERS

    def _shown(self, rng: np.random.Generator) -> list[Trial]:
        """Of many, a third each of the best, the latest and any, so that the cost stays level."""
        trials, third = self._state.trials, _SHOWN_TRIALS // 3
        if len(trials) <= _SHOWN_TRIALS:
            return trials
        numbers = {trial.number for trial in self._state.scored(third)}
        numbers |= {
            *range(len(trials) - third, len(trials)),
            *rng.integers(len(trials), size=third),
        }
        return [trials[number] for number in sorted(numbers)]

    def _promise(self, shown: Sequence[Trial], rng: np.random.Generator) -> tuple[Worth, Array]:
        """The expected improvement at the highest rung that is known, and the best places."""
        goal = self._state.goal
        results = [result for trial in shown for result in results_of(trial, self._ladder)]
        numbers, rungs = np.array([result[:2] for result in results]).T
        sites, scores = self._sites(numbers, rungs), scores_of(results, goal, self._weights(rng))
        if (count := len(self._state.trials)) >= self._fit_at:
            self._kernel = self._usual.fitted(sites, scores)
            self._fit_at = min(count * _GROWTH, count + _MOST_BETWEEN_FITS)
        model = Posterior(self._kernel, sites, scores)
        aim = int(np.flatnonzero(np.bincount(rungs) >= _RESULTS_AT_A_RUNG).max(initial=0))
        numbers = np.array([trial.number for trial in shown])
        expected = model.mean(self._sites(numbers, aim))
        # Running trials are taken to end as expected, so that no slot tries what another does.
        if (running := np.array([trial.state == "running" for trial in shown])).any():
            sites += self._sites(numbers[running], aim)
            model = Posterior(self._kernel, sites, np.r_[scores, expected[running]])

        def promise(features: Array) -> Array:
            wanted = Sites.of(features, aim, hints=self._hints(features))
            mean, deviation = model.mean_and_deviation(wanted)
            z = (expected.min() - mean) / deviation
            gain = deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
            return np.log(gain.clip(1e-300))

        return promise, np.array([self._places[n] for n in numbers[expected.argsort()[:5]]])

    def _weights(self, rng: np.random.Generator) -> Array:
        """The first objective picks the winner, so every other proposal aims at it alone. The
        others weigh the objectives at random, which spreads them along the front."""
        weights = rng.dirichlet([1] * len(self._state.goal.objectives))
        return weights if len(self._state.trials) % 2 else np.eye(len(weights))[0]

    def _is_taken(self, places: Array, shown: Sequence[Trial]) -> Array:
        """Whether each is so near a trial that it could only draw that trial's luck anew."""
        tried = np.array([self._places[trial.number] for trial in shown])
        distances = cdist(self._cube.features(places), self._cube.features(tried))
        return distances.min(1) < _LEAST_DISTANCE / len(self._state.trials)

    def _survival(self, shown: Sequence[Trial]) -> Worth:
        """The chance of not failing, sharpened, since promise differs by orders of magnitude."""
        known = [trial for trial in shown if trial.history or trial.state == "failed"]
        if not (failed := np.array([trial.state == "failed" for trial in known], float)).any():
            return lambda features: np.zeros(len(features))
        sites = self._sites(np.array([trial.number for trial in known]), 0)
        model = Posterior(self._usual, Sites.of(sites.features, 0, sites.trials), failed)
        return lambda features: np.log((1 - model.mean(Sites.of(features))).clip(1e-3, 1) ** 4)

    def _cost(self, shown: Sequence[Trial]) -> Worth:
        """Settings mostly multiply an epoch's time, so its logarithm is fitted as their sum."""
        if not (timed := [trial for trial in shown if trial.history]):
            return lambda features: np.zeros(len(features))
        known = self._cube.features(np.array([self._places[trial.number] for trial in timed]))
        seconds = np.log([max(self._state.timings.epoch(trial), 1e-3) for trial in timed])
        centred = known - known.mean(0)
        ridge = centred.T @ centred + 0.1 * np.eye(known.shape[1])
        slopes = np.linalg.solve(ridge, centred.T @ seconds)
        return lambda features: features @ slopes

    def _prior(self, features: Array) -> Array:
        away = ((features - self._cube.features(self._cube.default[None])) ** 2).sum(1)
        return -away / (2 * _PRIOR_SPREAD**2) * self._pull()

    def _pull(self) -> float:
        """Of the defaults. They have none once they are seen to be in the worse half."""
        standing = self._ladder.standings[self._ladder.first]
        is_good = 0 in standing and standing.place(0) < (len(standing) - 1) / 2
        return is_good * _PRIOR_TRIALS / len(self._state.trials)

    def _sites(self, numbers: Indices, rungs: Indices | int) -> Sites:
        features = self._cube.features(np.array([self._places[number] for number in numbers]))
        return Sites.of(features, rungs, numbers, self._hints(features))
