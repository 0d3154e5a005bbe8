"""`sampler: auto`: the configuration with the highest expected improvement, from partial curves."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from tunekit.ledger.state import SearchState, Trial
from tunekit.spec.space import Group, Point
from tunekit.strategy.encoding import Array, Cube
from tunekit.strategy.halving import Ladder
from tunekit.strategy.surrogate import Kernel, Posterior, Sites

X = lambda name, default: float(os.environ.get(name, default))
_FIRST_RESULTS = X("INIT", 6)
_SHOWN_TRIALS = 110
_CANDIDATES = 200
_GROWTH = 1.25
_PRIOR_SPREAD, _PRIOR_TRIALS = 0.25, X("PRIOR", 3)
_NEW = -1


class Advisor:
    def __init__(self, space: Group, ladder: Ladder, seed: int) -> None:
        self._cube, self._ladder, self._seed = Cube(space), ladder, seed
        self._rungs = list(ladder.standings)
        self._places: list[Array] = []
        self._usual = self._kernel = Kernel.usual(self._cube.owners, len(self._rungs))
        self._fitted_at = 0

    def suggestions(self, state: SearchState) -> Iterator[Point]:
        """The most promising first."""
        trials, cube = state.trials, self._cube
        self._places += [cube.place(trial.point) for trial in trials[len(self._places) :]]
        rng = np.random.default_rng([self._seed, len(trials)])
        shown = self._shown(state, rng)
        anywhere = rng.random((_CANDIDATES, len(cube.default)))
        usual = cube.around(np.tile(cube.default, (_CANDIDATES // 4, 1)), _PRIOR_SPREAD, rng)
        if sum(trial.value is not None for trial in shown) < _FIRST_RESULTS:
            return map(cube.point, usual if len(trials) % 2 and _PRIOR_TRIALS else anywhere)
        posterior, rung, best, leaders = self._model(shown, len(trials))

        def worth(places: Array) -> Array:
            mean, deviation = posterior.mean_and_deviation(self._sites(places, rung))
            z = (best - mean) / deviation
            improvement = deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / (2 * np.pi) ** 0.5)
            away = ((cube.features(places) - cube.features(cube.default[None])) ** 2).sum(1)
            prior = -away / (2 * _PRIOR_SPREAD**2) * _PRIOR_TRIALS / len(trials)
            return np.log(improvement.clip(1e-300)) + prior * X("PW", 0.3)

        near = cube.around(np.resize(leaders, (_CANDIDATES // 2, len(cube.default))), 0.15, rng)
        places = np.vstack([anywhere, usual, near])
        worths = worth(places)
        closer = cube.around(np.repeat(places[np.argsort(-worths)[:5]], 20, 0), 0.08, rng)
        places, worths = np.vstack([places, closer]), np.r_[worths, worth(closer)]
        return map(cube.point, places[np.argsort(-worths)])

    def _shown(self, state: SearchState, rng: np.random.Generator) -> list[Trial]:
        trials = state.trials
        if len(trials) <= _SHOWN_TRIALS:
            return trials
        third = _SHOWN_TRIALS // 3
        numbers = {trial.number for trial in state.leaders(third)}
        numbers |= {*range(len(trials) - third, len(trials)), *rng.integers(len(trials), size=third)}
        return [trials[number] for number in sorted(numbers)]

    def _model(self, shown: Sequence[Trial], count: int) -> tuple[Posterior, int, float, Array]:
        known = [(t.number, r, loss) for t in shown for r, loss in self._losses(t)]
        numbers, rungs, losses = map(np.array, zip(*known, strict=True))
        scores = ndtri((rankdata(losses) - 0.5) / len(losses))
        places = np.array([self._places[number] for number in numbers])
        sites = self._sites(places, rungs, numbers)
        if count >= min(self._fitted_at * _GROWTH, self._fitted_at + 50):
            self._kernel, self._fitted_at = self._usual.fitted(sites, scores), count
        posterior = Posterior(self._kernel, sites, scores)
        enough = np.flatnonzero(np.bincount(rungs) >= X("ENOUGH", 3))
        rung = int(enough[-1]) if len(enough) else 0
        numbers_ = np.array([t.number for t in shown])
        all_places = np.array([self._places[n] for n in numbers_])
        means = posterior.mean(self._sites(all_places, rung, numbers_))
        running = np.array([t.state == "running" or t.value is None for t in shown])
        if running.any():
            sites = self._sites(
                np.vstack([places, all_places[running]]),
                np.r_[rungs, [rung] * running.sum()],
                np.r_[numbers, numbers_[running]],
            )
            posterior = Posterior(self._kernel, sites, np.r_[scores, means[running]])
        return posterior, rung, means.min(), all_places[np.argsort(means)[:5]]

    def _losses(self, trial: Trial) -> Iterator[tuple[int, float]]:
        for index, rung in enumerate(self._rungs):
            if trial.state == "failed" and trial.epochs < rung:
                yield index, np.inf
                return
            if trial.epochs >= rung or trial.state == "complete":
                if (value := trial.value_after(rung)) is not None:
                    yield index, trial.goal.loss(value)

    def _sites(self, places: Array, rungs, trials=_NEW) -> Sites:
        count = len(places)
        return Sites(
            self._cube.features(places),
            np.broadcast_to(rungs, count),
            np.broadcast_to(trials, count),
            np.zeros(count),
        )
