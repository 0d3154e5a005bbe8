"""Optuna's samplers, shown the ledger's trials."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

from tunekit.goal import Goal
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.space import Dimension, Group, Point, Range, Scalar
from tunekit.strategy.rungs import Rungs
from tunekit.strategy.study import distribution, frozen_trial, new_study

_SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "tpe": TPESampler,
    "gp": GPSampler,
    "random": RandomSampler,
}
_RANDOM_RETRIES = 20
_TRIALS_FOR_EACH_STALE = 20


class OptunaSampler:
    """Keeps a study in memory that follows the ledger, so that it can be lost at any time."""

    def __init__(
        self, space: Group, sampler: str, ladder: Rungs, seed: int, state: SearchState
    ) -> None:
        self._space, self._sampler, self._seed = space, sampler, seed
        self._ladder, self._state = ladder, state
        self._goal = Goal("beaten", "min") if state.goal.others else state.goal
        self._distributions = {name: distribution(d) for name, d in space.dimensions()}
        self._study = new_study(self._goal)
        self._shown: dict[int, int] = {}
        """For each trial in the study, its revision at the time."""

    def suggestions(self, cost_weight: float) -> Iterator[Point]:
        """The sampler's own, and then random ones. Optuna's samplers know nothing of cost."""
        trials = self._state.trials
        if self._sampler != "random":
            self._follow(trials)
        for attempt, kind in enumerate([self._sampler, *["random"] * _RANDOM_RETRIES]):
            # A seed for each trial: one for the search would repeat itself after a resume.
            seed = np.random.SeedSequence([self._seed, len(trials), attempt]).generate_state(1)
            yield self._ask(_SAMPLERS[kind](seed=int(seed[0])))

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
        value = self._value(trial)
        if self._sampler == "tpe" and not self._state.goal.others:
            # It ranks pruned trials by how far they got, then by score.
            state = "complete" if trial.state == "complete" and value is not None else "pruned"
            epochs = [] if value is None else [trial.epochs]
            return frozen_trial(trial, state, value, self._distributions, epochs)
        if value is None:  # GP reads complete trials only.
            scores = (score for other in trials if (score := self._value(other)) is not None)
            value = max(scores, key=self._goal.loss, default=None)
        state = "failed" if value is None else "complete"
        return frozen_trial(trial, state, value, self._distributions, [])

    def _value(self, trial: Trial) -> float | None:
        """With several objectives, the share of trials that beat it in all at the first rung."""
        if not trial.meets_constraints:
            return None
        if not self._state.goal.others:
            return trial.value
        key = self._ladder.key(trial, self._ladder.first)
        return key[1] if key else None
