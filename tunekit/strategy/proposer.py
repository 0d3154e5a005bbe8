"""New configurations, from Optuna's samplers. None is ever proposed twice."""

from collections.abc import Callable, Sequence

import numpy as np
import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

from tunekit.contract import Goal
from tunekit.ledger.state import Trial
from tunekit.spec.space import Dimension, Group, Point, Range, Scalar
from tunekit.strategy.study import distribution, frozen_trial, new_study

_SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "auto": TPESampler,
    "tpe": TPESampler,
    "gp": GPSampler,
    "random": RandomSampler,
}
_RANDOM_RETRIES = 20
_TRIALS_FOR_EACH_STALE = 20


class Proposer:
    """Keeps a study in memory that follows the ledger, so that it can be lost at any time."""

    def __init__(self, space: Group, goal: Goal, sampler: str, seed: int, ladder) -> None:
        from tunekit.strategy.advisor import Advisor
        self._advisor = Advisor(space, ladder, seed) if sampler == "auto" else None
        self._space, self._goal, self._sampler, self._seed = space, goal, sampler, seed
        self._distributions = {name: distribution(d) for name, d in space.dimensions()}
        self._finite = not space.continuous()
        self._used: set[frozenset[tuple[str, Scalar]]] = set()
        self._counted = 0
        self._grid = space.grid()
        self._study = new_study(goal)
        self._shown: dict[int, int] = {}
        """For each trial in the study, its revision at the time."""

    def propose(self, state) -> Point | None:
        """The defaults first. None once a finite space is used up."""
        trials = state.trials
        if not trials:
            return self._space.defaults()
        self._used.update(frozenset(trial.point.items()) for trial in trials[self._counted :])
        self._counted = len(trials)
        if self._advisor:
            if point := next(filter(self._is_new, self._advisor.suggestions(state)), None):
                return point
        elif self._sampler != "grid":
            if self._sampler != "random":
                self._follow(trials)
            kinds = [_SAMPLERS[self._sampler], *[_SAMPLERS["random"]] * _RANDOM_RETRIES]
            for attempt, kind in enumerate(kinds):
                # A seed for each trial: one for the search would repeat itself after a resume.
                seed = np.random.SeedSequence([self._seed, len(trials), attempt]).generate_state(1)
                if self._is_new(point := self._ask(kind(seed=int(seed[0])))):
                    return point
        return next(filter(self._is_new, self._grid), None) if self._finite else None

    def _is_new(self, point: Point) -> bool:
        return frozenset(point.items()) not in self._used

    def _ask(self, sampler: BaseSampler) -> Point:
        self._study.sampler = sampler
        asked = self._study.ask()

        def pick(name: str, dimension: Dimension) -> Scalar:
            if not isinstance(dimension, Range):
                return asked.suggest_categorical(name, list(dimension.options()))
            low, high, step = dimension.low, dimension.high, dimension.step
            if dimension.whole:
                return asked.suggest_int(
                    name, int(low), int(high), step=int(step or 1), log=dimension.log
                )
            return dimension.nearest(
                asked.suggest_float(name, low, high, step=step, log=dimension.log)
            )

        point = self._space.draw(pick)
        # This hides it from the sampler. It joins the study anew once it has a result.
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
        return point

    def _follow(self, trials: Sequence[Trial]) -> None:
        """Show the sampler each trial that has stopped for now, as it then stood.

        Optuna cannot change a finished trial, so promotions make the study stale, and it is built
        again when one in twenty is. That keeps the cost of following constant for each trial.
        """
        stale = sum(
            trials[number].revision != revision and trials[number].state != "running"
            for number, revision in self._shown.items()
        )
        if stale * _TRIALS_FOR_EACH_STALE > len(trials):
            self._study, self._shown = new_study(self._goal), {}
        for trial in trials:
            is_first_job = trial.state == "running" and trial.revision == trial.epochs + 1
            has_news = trial.state == "failed" or (trial.value is not None and not is_first_job)
            if trial.number not in self._shown and has_news:
                self._shown[trial.number] = trial.revision
                self._study.add_trial(self._as_evidence(trial, trials))

    def _as_evidence(self, trial: Trial, trials: Sequence[Trial]) -> optuna.trial.FrozenTrial:
        """Samplers pass over failures, and would keep proposing them. So these count as worst."""
        if self._sampler != "gp":  # TPE ranks pruned trials by how far they got, then by score.
            state = "complete" if trial.state == "complete" else "pruned"
            epochs = [] if trial.value is None else [trial.epochs]
            return frozen_trial(trial, state, trial.value, self._distributions, epochs)
        value = trial.value  # GP reads complete trials only.
        if value is None:
            scores = (other.value for other in trials if other.value is not None)
            value = max(scores, key=self._goal.loss, default=None)
        state = "failed" if value is None else "complete"
        return frozen_trial(trial, state, value, self._distributions, [])
