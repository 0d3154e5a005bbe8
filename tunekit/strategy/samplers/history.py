"""A study's trials as the arrays that a model learns from."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tunekit.strategy.comparison import scale_of
from tunekit.strategy.samplers.encoding import Array

MODELLED_TRIALS = 200
"""Of a larger study, the model sees a third each of the best, the latest and all others."""

_KEPT_IF_PRUNED, _KEPT_OTHERWISE = 0.5, 0.75
"""The share of the trials whose scores stay as they are. The others count as equally poor."""


class History:
    """The trials that a proposal goes by. The arrays have a row for each of those that finished."""

    def __init__(self, study: Study, new: FrozenTrial) -> None:
        trials = _informative(study.get_trials(deepcopy=False)[: new.number])
        if len(trials) > MODELLED_TRIALS:
            trials = _selection(study, trials)
        self.finished = [each for each in trials if each.state.is_finished()]
        self.running = [each for each in trials if each.state == TrialState.RUNNING]
        self.losses = _losses(study, self.finished)
        """The values (trials, objectives), with lower as better. A missing one is infinite."""
        self.has_score = np.isfinite(self.losses).all(1)
        self.steps = np.array([each.last_step or 0 for each in self.finished])
        self.violations = _violations(self.finished)
        """Each constraint's values, by its name. It is met up to 0."""
        self.excess = _excess(self.losses, self.violations)
        """By how much each trial misses the constraints."""

    @property
    def is_pruned(self) -> bool:
        """Whether some trials have been trained further than others."""
        return len(set(self.steps[self.has_score])) > 1

    def step_seconds(self) -> Array:
        """Return the time that each trial took for a step."""
        durations = (each.duration for each in self.finished)
        return np.array([d.total_seconds() if d else 0 for d in durations]) / self.steps.clip(1)

    def leaders(self, count: int) -> NDArray[np.intp]:
        """Return the indices of the `count` best trials, or of the Pareto front if it is larger."""
        front = pareto_front(self.losses[self.excess == self.excess.min()])
        return _best_first(self.losses, self.excess)[: max(count, len(front))]

    def objective_scores(self) -> list[Array]:
        """Return each objective's losses with mean 0 and deviation 1, and the poor ones made equal.

        As they are, the trials that diverge would dwarf all other differences. Ranks would make
        much of the noise among those that learn nothing.
        """
        rivals = self.losses[self.excess == 0 if 0 in self.excess else self.has_score]
        share = _KEPT_IF_PRUNED if self.is_pruned else _KEPT_OTHERWISE
        cutoff = np.quantile(rivals, share, axis=0, method="higher")
        if len(cutoff) > 1:  # The front is poor in each objective somewhere, and has to grow there.
            cutoff = 2 * np.maximum(cutoff, pareto_front(rivals).max(0)) - rivals.min(0)
            cutoff = np.minimum(cutoff, self.losses[self.has_score].max(0))
        return [
            _standardized(_clipped(*each))[0] for each in zip(self.losses.T, cutoff, strict=True)
        ]

    def constraint_scores(self, name: str) -> tuple[Array, float]:
        """Return a constraint's values with mean 0 and deviation 1, and its limit on that scale."""
        values = self.violations[name]
        if not len(finite := values[np.isfinite(values)]):
            return np.zeros(len(values)), 0
        typical = np.median(np.abs(finite)) or 1
        bounded = values.clip(min(finite.min(), -typical), max(finite.max(), typical))
        return _standardized(np.arcsinh(bounded / typical))


def pareto_front(losses: Array) -> Array:
    """Return the rows of `losses` (n, objectives) that no other row dominates."""
    if losses.shape[1] == 1:
        return losses.min(0, keepdims=True)
    return losses[_times_dominated(losses, losses) == 0]


def _informative(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Leave out trials without parameters, and failures whose configuration got another trial."""
    trials = [each for each in trials if each.params]
    others = [each for each in trials if each.state is not TrialState.FAIL]
    if len(others) == len(trials):
        return trials
    retried = {frozenset(each.params.items()) for each in others}
    return [
        each
        for each in trials
        if each.state is not TrialState.FAIL or frozenset(each.params.items()) not in retried
    ]


def _selection(study: Study, trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Return `MODELLED_TRIALS` of them. Without poor ones, their regions would look unexplored."""
    third = MODELLED_TRIALS // 3
    older, latest = trials[:-third], trials[-third:]
    losses = _losses(study, older)
    violations = _violations(older) if _violations(older[-third:]) else {}
    ranked = _best_first(losses, _excess(losses, violations))
    spread = np.linspace(third, len(ranked) - 1, third).astype(int)
    return [*(older[index] for index in [*ranked[:third], *ranked[spread]]), *latest]


def _best_first(losses: Array, excess: Array) -> NDArray[np.intp]:
    """Return the trials' indices by their `excess`, and then by their loss or dominance."""
    if losses.shape[1] == 1:
        return np.lexsort([losses[:, 0], excess])
    rivals = losses[excess == excess.min()][-MODELLED_TRIALS:]
    return np.lexsort([_times_dominated(losses, rivals), excess])


def _times_dominated(losses: Array, rivals: Array) -> NDArray[np.intp]:
    return ((rivals <= losses[:, None]).all(2) & (rivals < losses[:, None]).any(2)).sum(1)


def _violations(trials: Sequence[FrozenTrial]) -> dict[str, Array]:
    given = [each.constraints for each in trials]
    names = sorted(set().union(*given))
    return {name: np.array([each.get(name, math.inf) for each in given]) for name in names}


def _excess(losses: Array, violations: dict[str, Array]) -> Array:
    without_score = np.where(np.isfinite(losses).all(1), 0, math.inf)
    return without_score + sum(values.clip(0) for values in violations.values())


def _clipped(losses: Array, cutoff: float) -> Array:
    """Return `losses` up to `cutoff`. If that is the best, only the ties with it are told apart."""
    return losses.clip(max=cutoff) if losses.min() < cutoff else (losses > cutoff).astype(float)


def _losses(study: Study, trials: Sequence[FrozenTrial]) -> Array:
    signs = [1 if each == StudyDirection.MINIMIZE else -1 for each in study.directions]
    missing = [math.nan] * len(signs)
    flat = np.array([value for each in trials for value in each.values or missing])
    values = flat.reshape(-1, len(signs))
    return np.where(np.isfinite(values), values * signs, math.inf)


def _standardized(values: Array) -> tuple[Array, float]:
    """Return `values` with mean 0 and deviation 1, and what 0 becomes."""
    values = values / scale_of([np.abs(values).max()])  # Their squares could overflow.
    mean, deviation = values.mean(), values.std() or 1
    return (values - mean) / deviation, float(-mean / deviation)
