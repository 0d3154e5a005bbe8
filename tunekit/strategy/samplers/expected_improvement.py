"""The Optuna sampler behind `sampler: auto`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from scipy.stats.qmc import Sobol

from tunekit.strategy.samplers.acquisition import Acquisition, LogExpectedImprovement, local_search
from tunekit.strategy.samplers.encoding import Array, Conditions, SpaceEncoder
from tunekit.strategy.samplers.history import MODELLED_TRIALS, History
from tunekit.strategy.samplers.surrogate import GaussianProcess, Kernel

WarmStart = Sequence[tuple[Mapping[str, Any], float]]
"""An earlier search's configurations, each with the share of that search that did better."""

_REFIT_GROWTH, _MOST_BETWEEN_FITS = 1.2, 50
_LEADERS = 5
_STARTUP_CHOICE = 64
"""At least so many untried points of the Sobol sequence are candidates before there is a model."""
_STARTUP_CENTRING = 0.25
"""The sequence is about this much denser in the middle of a range, where people put their guess."""
_STARTUP_SLOPE, _STARTUP_WARM_WEIGHT = 0.1, 10
"""What a later place in that sequence costs a point, and the weight of what is expected of it."""


class ExpectedImprovementSampler(BaseSampler):
    """Bayesian optimisation that learns from pruned trials too, and is quick at any size of study.

    A Gaussian process models each trial's latest value, however far it was trained. Such values
    only say which regions are worth a try, so once trials differ in their last step, the sampler
    takes the best of a few random candidates. It maximises the expected improvement precisely only
    while all trials have run equally far. Failed trials count as poor ones.

    It takes several objectives and constraints, and keeps away from running trials.

    Args:
        seed: Together with a trial's number, it decides that trial's random numbers.
        n_startup_trials: So many trials have to finish before there is a model.
        n_candidates: More candidates make the sampler greedier where trials are pruned.
        cost_weight: The expected improvement is divided by a step's time to this power.
        warm_starts: Earlier searches, which guide this one for as long as its results agree.
        search_space: Every distribution. By default, those of the trials so far are used.
        conditions: The parameters of `search_space` that only some trials have.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        n_startup_trials: int = 10,
        n_candidates: int = 32,
        cost_weight: float = 0,
        warm_starts: Sequence[WarmStart] = (),
        search_space: Mapping[str, BaseDistribution] | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        if n_candidates < 1 or n_startup_trials < 0:
            raise ValueError("n_candidates has to be at least 1, and n_startup_trials at least 0")
        self.cost_weight = cost_weight
        self._seed = np.random.SeedSequence(seed).generate_state(1)[0]
        self._random_sampler = RandomSampler(seed)
        self._n_startup_trials = n_startup_trials
        self._n_candidates = n_candidates
        self._warm_starts = warm_starts
        self._search_space = search_space
        self._conditions = conditions or {}
        self._encoder = SpaceEncoder({}, {})
        self._earlier_models: list[GaussianProcess] = []
        self._kernels: dict[int | str, Kernel] = {}
        """The latest kernel for each objective's index and each constraint's name."""
        self._refit_at = 0.0

    def reseed_rng(self) -> None:
        self._seed = np.random.SeedSequence().generate_state(1)[0]
        self._random_sampler.reseed_rng()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if self._search_space is not None:
            return dict(self._search_space)
        trials = study.get_trials(deepcopy=False)[-MODELLED_TRIALS:]
        seen = {name: each for other in trials for name, each in other.distributions.items()}
        return {name: each for name, each in seen.items() if not each.single()}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._random_sampler.sample_independent(study, trial, param_name, param_distribution)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        if search_space != self._encoder.space:
            self._use_space(search_space)
        encoder, history = self._encoder, History(study, trial)
        positions = encoder.encode(each.params for each in [*history.finished, *history.running])
        known = encoder.features(positions)
        log_cost = self._log_cost(history, known[: len(history.finished)])
        if len(history.finished) < self._n_startup_trials or not history.has_score.any():
            candidates, values = self._startup_candidates(trial.number, log_cost)
        else:
            rng = np.random.default_rng([self._seed, trial.number])
            improvement = self._log_improvement(history, known, trial.number, rng)

            def acquisition(positions: Array) -> Array:
                features = encoder.features(positions)
                return improvement(self._with_earlier(features)) - log_cost(features)

            if history.is_pruned:
                candidates = rng.random((self._n_candidates, len(search_space)))
            else:
                leaders = positions[history.leaders(_LEADERS)]
                candidates = local_search(acquisition, encoder, leaders, rng)
            values = acquisition(candidates := encoder.snap(candidates))
        is_tried = cdist(encoder.features(candidates), known).min(1, initial=np.inf) < 1e-9
        return encoder.decode(candidates[np.lexsort([-values, is_tried])[0]])

    def _use_space(self, search_space: Mapping[str, BaseDistribution]) -> None:
        """Forget the kernels, and model the earlier searches in `search_space`."""
        self._encoder = encoder = SpaceEncoder(search_space, self._conditions)
        self._kernels, self._earlier_models = {}, []
        for search in self._warm_starts:
            configurations, places = zip(*search, strict=True)
            features = encoder.features(encoder.encode(configurations))
            scores = ndtri(places) - ndtri(places).mean()
            kernel = Kernel.fitted(encoder.feature_columns, features, scores)
            self._earlier_models.append(GaussianProcess(kernel, features, scores, features[:0]))

    def _with_earlier(self, features: Array) -> Array:
        """Add what each earlier search expects as a feature, whose worth the kernel then learns."""
        return np.column_stack([features, *(each.mean(features) for each in self._earlier_models)])

    def _startup_candidates(self, number: int, log_cost: Acquisition) -> tuple[Array, Array]:
        """Return the start of a Sobol sequence, and values that fall along it.

        Positions that are cheap, or did well in earlier searches, move up.
        """
        encoder = self._encoder
        sobol = Sobol(len(encoder.space), seed=int(self._seed))
        even = sobol.random_base2((number + _STARTUP_CHOICE).bit_length())
        inward = _STARTUP_CENTRING * np.sin(2 * np.pi * even) / (2 * np.pi)
        positions = encoder.snap(even + inward * encoder.is_range)
        features = encoder.features(positions)
        values = -_STARTUP_SLOPE * np.arange(len(positions)) - log_cost(features)
        for model in self._earlier_models:
            values -= _STARTUP_WARM_WEIGHT * model.mean(features) / len(self._earlier_models)
        return positions, values

    def _log_improvement(
        self, history: History, known: Array, number: int, rng: np.random.Generator
    ) -> LogExpectedImprovement:
        """Model `history`. `known` has the features of its finished and then its running trials."""
        features, pending = np.split(self._with_earlier(known), [len(history.finished)])
        columns = self._encoder.feature_columns
        columns = np.r_[columns, columns.max() + 1 + np.arange(len(self._earlier_models))]
        if number >= self._refit_at:
            self._kernels.clear()
            self._refit_at = min(number * _REFIT_GROWTH, number + _MOST_BETWEEN_FITS)

        def model_of(key: int | str, scores: Array) -> GaussianProcess:
            if key not in self._kernels:
                self._kernels[key] = Kernel.fitted(columns, features, scores)
            return GaussianProcess(self._kernels[key], features, scores, pending)

        is_feasible = np.r_[history.excess == 0, np.ones(len(pending), bool)]
        constraints = []
        for name in history.violations:
            scores, limit = history.constraint_scores(name)
            constraints.append((model := model_of(name, scores), limit))
            is_feasible[len(features) :] &= model.mean(pending) <= limit
        objectives = [model_of(*each) for each in enumerate(history.objective_scores())]
        return LogExpectedImprovement(objectives, constraints, is_feasible, rng)

    def _log_cost(self, history: History, features: Array) -> Acquisition:
        """Return a ridge regression of a step's log time, which parameters mostly multiply."""
        slopes = np.zeros(features.shape[1])
        if self.cost_weight and (is_timed := (seconds := history.step_seconds()) > 0).any():
            centred = features[is_timed] - features[is_timed].mean(0)
            ridge = centred.T @ centred + 0.1 * np.eye(len(slopes))
            slopes = np.linalg.solve(ridge, centred.T @ np.log(seconds[is_timed]))
        return lambda features: self.cost_weight * features @ slopes
