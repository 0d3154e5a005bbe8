"""`sampler: auto`: the configuration with the highest expected improvement, from partial curves."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group, Point
from tunekit.strategy.rungs import Rungs
from tunekit.strategy.samplers.base import Sampler
from tunekit.strategy.samplers.encoding import Array, SpaceEncoder
from tunekit.strategy.samplers.observations import WarmStartPrior, observations_of, scalarize
from tunekit.strategy.samplers.surrogate import Indices, Inputs, Kernel, Posterior

LogFactor = Callable[[Array], Array]
"""Gives the logarithm of one factor of the acquisition function, for each row of features."""

_STARTUP_TRIALS = 10
"""So many trials need a score, or have to have failed, before there is a model."""
_STARTUP_PROMOTED = 6
"""So many of those need a ninth of a training. A model of earlier epochs seeks quick starters."""
_STARTUP_WARM_WEIGHT = 8.0
"""Until there is a model, this weighs what earlier searches expect against chance."""
_RESULTS_AT_A_RUNG = 3
"""A rung needs so many results before the model aims at it."""
_MODELLED_TRIALS = 108
_CANDIDATES = 200
_LEAST_DISTANCE = 0.25
"""A proposal keeps this far from any trial in the unit cube, divided by the number of trials."""
_REFIT_GROWTH, _MOST_BETWEEN_FITS = 1.25, 50
_PRIOR_SPREAD, _PRIOR_TRIALS = 0.25, 1.0
"""The prior's deviation around the defaults, and its weight, which is divided by the trials."""


class ExpectedImprovementSampler(Sampler):
    """Bayesian optimisation with a Gaussian process over configurations and rungs.

    The acquisition function is the expected improvement, times the chance of not failing and a
    prior around the defaults, divided by an epoch's time to the power of `cost_weight`.
    """

    def __init__(
        self, space: Group, search: SearchSettings, rungs: Rungs, state: SearchState
    ) -> None:
        super().__init__(space, search, rungs, state)
        self._encoder = SpaceEncoder(space)
        self._warm_start = WarmStartPrior(self._encoder, state.earlier)
        self._positions: list[Array] = []
        """Each trial's position in the unit cube."""
        self._default_kernel = Kernel.default(self._encoder.feature_columns, len(rungs.rankings))
        self._kernel = self._default_kernel
        self._refit_at = 0.0

    def candidates(self, cost_weight: float) -> Iterator[Point]:
        trials, encoder = self.state.trials, self._encoder
        self._positions += [encoder.encode(trial.point) for trial in trials[len(self._positions) :]]
        rng = np.random.default_rng([self.search.seed, len(trials)])
        uniform = rng.random((_CANDIDATES, len(encoder.default)))
        defaults = np.tile(encoder.default, (_CANDIDATES // 4, 1))
        near_defaults = encoder.perturb(defaults, _PRIOR_SPREAD, rng)
        modelled = self._modelled_trials(rng)
        if self._has_enough_results(modelled):
            starts = np.vstack([uniform, near_defaults])
            positions = self._by_acquisition(starts, modelled, cost_weight, rng)
        else:
            is_turn_of_defaults = len(trials) % 2 == 1 and len(trials) <= _STARTUP_TRIALS + 1
            starts = near_defaults if is_turn_of_defaults and self._prior_weight() else uniform
            positions = self._by_chance(starts, modelled, cost_weight, rng)
        return map(encoder.decode, positions)

    def _by_chance(
        self,
        positions: Array,
        trials: Sequence[Trial],
        cost_weight: float,
        rng: np.random.Generator,
    ) -> Array:
        """Shuffle `positions`. With Gumbel noise, the chance of being first falls as cost rises."""
        features = self._encoder.features(positions)
        noise = rng.gumbel(size=len(positions))
        merit = noise - _STARTUP_WARM_WEIGHT * self._warm_start(features)
        return positions[np.argsort(cost_weight * self._log_cost(trials)(features) - merit)]

    def _by_acquisition(
        self, starts: Array, trials: Sequence[Trial], cost_weight: float, rng: np.random.Generator
    ) -> Array:
        """Return `starts` and two rounds of local search, by falling acquisition value."""
        encoder = self._encoder
        improvement, leaders = self._log_improvement(trials, rng)
        survival = self._log_survival(trials)
        cost = self._log_cost(trials)

        def acquisition(positions: Array) -> Array:
            features = encoder.features(positions)
            merit = improvement(features) + survival(features) + self._log_prior(features)
            return merit - cost_weight * cost(features)

        leaders = np.resize(leaders, (_CANDIDATES // 2, len(encoder.default)))
        positions = np.vstack([starts, encoder.perturb(leaders, 0.15, rng)])
        values = acquisition(positions)
        best = positions[np.argsort(-values)[:5]]
        refined = encoder.perturb(np.repeat(best, 20, axis=0), 0.08, rng)
        positions = np.vstack([positions, refined])
        values = np.r_[values, acquisition(refined)]
        return positions[np.lexsort([-values, self._is_near_a_trial(positions, trials)])]

    def _modelled_trials(self, rng: np.random.Generator) -> list[Trial]:
        """Return all trials, or of many, a third each of the best, the latest and random ones."""
        trials, third = self.state.trials, _MODELLED_TRIALS // 3
        if len(trials) <= _MODELLED_TRIALS:
            return trials
        numbers = {trial.number for trial in self.state.scored(third)}
        numbers.update(range(len(trials) - third, len(trials)))
        numbers.update(rng.integers(len(trials), size=third))
        return [trials[number] for number in sorted(numbers)]

    def _has_enough_results(self, trials: Sequence[Trial]) -> bool:
        arrived = self.rungs.arrived
        ninth_of_a_training = list(arrived)[-3:][0]
        failed = sum(trial.state == "failed" for trial in trials)
        scored = len(arrived[self.rungs.first])
        return (
            scored >= _RESULTS_AT_A_RUNG
            and scored + failed >= _STARTUP_TRIALS
            and len(arrived[ninth_of_a_training]) + failed >= _STARTUP_PROMOTED
        )

    def _log_improvement(
        self, trials: Sequence[Trial], rng: np.random.Generator
    ) -> tuple[LogFactor, Array]:
        """Return the expected improvement at the highest known rung, and the five best trials."""
        observed = [each for trial in trials for each in observations_of(trial, self.rungs)]
        rungs = np.array([each.rung for each in observed])
        inputs = self._inputs(np.array([each.trial for each in observed]), rungs)
        scores = scalarize(observed, self.state.goal, self._objective_weights(rng))
        if (count := len(self.state.trials)) >= self._refit_at:
            self._kernel = self._default_kernel.fitted(inputs, scores)
            self._refit_at = min(count * _REFIT_GROWTH, count + _MOST_BETWEEN_FITS)
        model = Posterior(self._kernel, inputs, scores)
        rung = int(np.flatnonzero(np.bincount(rungs) >= _RESULTS_AT_A_RUNG).max(initial=0))
        numbers = np.array([trial.number for trial in trials])
        expected = model.mean(self._inputs(numbers, rung))
        # Running trials are taken to end as expected, so that no slot tries what another does.
        if (running := np.array([trial.state == "running" for trial in trials])).any():
            inputs += self._inputs(numbers[running], rung)
            model = Posterior(self._kernel, inputs, np.r_[scores, expected[running]])

        def log_improvement(features: Array) -> Array:
            wanted = Inputs.of(features, rung, prior_means=self._warm_start(features))
            mean, deviation = model.mean_and_deviation(wanted)
            z = (expected.min() - mean) / deviation
            gain = deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
            return np.log(gain.clip(1e-300))

        leaders = numbers[expected.argsort()[:5]]
        return log_improvement, np.array([self._positions[number] for number in leaders])

    def _objective_weights(self, rng: np.random.Generator) -> Array:
        """Return the weight of each objective for this proposal.

        The first objective picks the winner, so every other proposal aims at it alone. The rest
        weigh the objectives at random, which spreads them along the Pareto front.
        """
        weights = rng.dirichlet([1] * len(self.state.goal.objectives))
        return weights if len(self.state.trials) % 2 else np.eye(len(weights))[0]

    def _log_survival(self, trials: Sequence[Trial]) -> LogFactor:
        """Return the chance of not failing, sharpened, as improvements span orders of magnitude."""
        known = [trial for trial in trials if trial.history or trial.state == "failed"]
        failed = np.array([trial.state == "failed" for trial in known], float)
        if not failed.any():
            return _no_effect
        numbers = np.array([trial.number for trial in known])
        inputs = Inputs.of(self._features(numbers), 0, numbers)
        model = Posterior(self._default_kernel, inputs, failed)
        return lambda features: np.log((1 - model.mean(Inputs.of(features))).clip(1e-3, 1) ** 4)

    def _log_cost(self, trials: Sequence[Trial]) -> LogFactor:
        """Return a ridge regression of an epoch's log time, which settings mostly multiply."""
        if not (timed := [trial for trial in trials if trial.history]):
            return _no_effect
        known = self._features(np.array([trial.number for trial in timed]))
        seconds = np.log([max(self.state.timings.epoch(trial), 1e-3) for trial in timed])
        centred = known - known.mean(0)
        ridge = centred.T @ centred + 0.1 * np.eye(known.shape[1])
        slopes = np.linalg.solve(ridge, centred.T @ seconds)
        return lambda features: features @ slopes

    def _log_prior(self, features: Array) -> Array:
        defaults = self._encoder.features(self._encoder.default[None])
        squared_distance = ((features - defaults) ** 2).sum(1)
        return -squared_distance / (2 * _PRIOR_SPREAD**2) * self._prior_weight()

    def _prior_weight(self) -> float:
        """Return how much the defaults attract, which is 0 once they rank in the worse half."""
        ranking = self.rungs.rankings[self.rungs.first]
        is_good = 0 in ranking and ranking.position(0) < (len(ranking) - 1) / 2
        return _PRIOR_TRIALS / len(self.state.trials) if is_good else 0.0

    def _is_near_a_trial(self, positions: Array, trials: Sequence[Trial]) -> Array:
        """Whether each position is so near a trial that it could only draw its noise anew."""
        tried = self._features(np.array([trial.number for trial in trials]))
        distances = cdist(self._encoder.features(positions), tried)
        return distances.min(1) < _LEAST_DISTANCE / len(self.state.trials)

    def _features(self, numbers: Indices) -> Array:
        return self._encoder.features(np.array([self._positions[number] for number in numbers]))

    def _inputs(self, numbers: Indices, rungs: Indices | int) -> Inputs:
        features = self._features(numbers)
        return Inputs.of(features, rungs, numbers, self._warm_start(features))


def _no_effect(features: Array) -> Array:
    return np.zeros(len(features))
