"""Optuna's samplers, shown the ledger's trials."""

from collections.abc import Callable, Iterator

import numpy as np
import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

from tunekit.goal import Goal
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Dimension, Group, Point, Range, Scalar
from tunekit.strategy.rungs import Rungs
from tunekit.strategy.samplers.base import Sampler
from tunekit.strategy.study import distributions_of, frozen_trial, new_study

OPTUNA_SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "tpe": TPESampler,
    "gp": GPSampler,
    "random": RandomSampler,
}
"""Optuna's class for each value of `search.sampler`. It is called with a `seed`."""

_RANDOM_RETRIES = 20
_TRIALS_FOR_EACH_STALE = 20


class OptunaSampler(Sampler):
    """Asks one of Optuna's samplers, which know nothing of cost.

    Its study is in memory and follows the ledger, so it can be lost at any time.
    """

    def __init__(
        self, space: Group, search: SearchSettings, rungs: Rungs, state: SearchState
    ) -> None:
        super().__init__(space, search, rungs, state)
        self._goal = Goal("dominated", "min") if state.goal.others else state.goal
        self._distributions = distributions_of(space)
        self._study = new_study(self._goal)
        self._revisions: dict[int, int] = {}
        """The revision that each trial had when it joined the study, by the trial's number."""

    def candidates(self, cost_weight: float) -> Iterator[Point]:
        """Yield the sampler's own point, and then random ones in case that has been tried."""
        if self.search.sampler != "random":
            self._update_study()
        for attempt, name in enumerate([self.search.sampler, *["random"] * _RANDOM_RETRIES]):
            entropy = [self.search.seed, len(self.state.trials), attempt]
            (seed,) = np.random.SeedSequence(entropy).generate_state(1)
            yield self._ask(OPTUNA_SAMPLERS[name](seed=int(seed)))

    def _ask(self, sampler: BaseSampler) -> Point:
        self._study.sampler = sampler
        asked = self._study.ask()

        def suggest(name: str, dimension: Dimension) -> Scalar:
            if not isinstance(dimension, Range):
                return asked.suggest_categorical(name, list(dimension.options()))
            low, high, step, log = dimension.low, dimension.high, dimension.step, dimension.log
            if dimension.whole:
                return asked.suggest_int(name, int(low), int(high), step=int(step or 1), log=log)
            return dimension.nearest(asked.suggest_float(name, low, high, step=step, log=log))

        point = self.space.draw(suggest)
        # This hides it from the sampler. It joins the study anew once it has a result.
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
        return point

    def _update_study(self) -> None:
        """Add each trial that has stopped for now, as it then stood.

        Optuna cannot change a finished trial, so promotions make the study stale, and it is built
        again when one trial in twenty is. That keeps the cost constant for each trial.
        """
        trials = self.state.trials
        stale = sum(
            trials[number].revision != revision and trials[number].state != "running"
            for number, revision in self._revisions.items()
        )
        if stale * _TRIALS_FOR_EACH_STALE > len(trials):
            self._study = new_study(self._goal)
            self._revisions = {}
        for trial in trials:
            is_first_job = trial.state == "running" and trial.revision == trial.epochs + 1
            has_result = trial.state == "failed" or (trial.value is not None and not is_first_job)
            if trial.number not in self._revisions and has_result:
                self._revisions[trial.number] = trial.revision
                self._study.add_trial(self._frozen(trial))

    def _frozen(self, trial: Trial) -> optuna.trial.FrozenTrial:
        """Return `trial` as the sampler is to see it.

        Samplers pass over failed trials and would keep proposing them, so these count as the worst.
        """
        value = self._value(trial)
        if self.search.sampler == "tpe" and not self.state.goal.others:
            # TPE ranks pruned trials by how far they got, and then by their scores.
            state = "complete" if trial.state == "complete" and value is not None else "pruned"
            epochs = [] if value is None else [trial.epochs]
            return frozen_trial(trial, state, value, self._distributions, epochs)
        if value is None:  # The GP sampler reads complete trials only.
            values = (each for each in map(self._value, self.state.trials) if each is not None)
            value = max(values, key=self._goal.loss, default=None)
        state = "failed" if value is None else "complete"
        return frozen_trial(trial, state, value, self._distributions, [])

    def _value(self, trial: Trial) -> float | None:
        """Return the trial's score, or None if it misses the constraints.

        With several objectives, it is the share of trials that dominate it at the first rung.
        """
        if not trial.meets_constraints:
            return None
        if not self.state.goal.others:
            return trial.value
        key = self.rungs.sort_key(trial, self.rungs.first)
        return key.dominated if key else None
