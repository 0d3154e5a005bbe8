"""Successive halving in which the task says what kind of trial comes next."""

import math
from itertools import islice

from tunekit.ledger.events import NextStep
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group, searched
from tunekit.strategy.proposer import Proposer
from tunekit.strategy.rungs import Rungs
from tunekit.strategy.schedulers.base import MARGIN, Plan
from tunekit.strategy.schedulers.halving import HalvingScheduler
from tunekit.tasks.base.stages import Stage, StagePlanner, TrialView, forecast

_LARGER_BUDGETS, _LEAST_GROWTH = (2, 4, 8, 16, 32), 1.5
"""The multiples of a budget for which the planner is asked what it would do next."""
_FORECAST_STEPS = 8
"""Of so many next steps, the longest is named."""


class StagedScheduler(HalvingScheduler):
    """Takes each new trial from the stage that `planner` names. Optuna proposes within a stage."""

    def __init__(
        self,
        planner: StagePlanner,
        slots: int,
        space: Group,
        search: SearchSettings,
        rungs: Rungs,
        state: SearchState,
    ) -> None:
        super().__init__(space, search, rungs, state)
        self._planner, self._slots = planner, slots
        self._proposers: dict[str, Proposer] = {}
        self._is_out_of_stages = False

    def closing_seconds(self, illustrated: int) -> float:
        return self._planner.closing_seconds(self._trials(), illustrated)

    def expected_seconds(self, trial: Trial) -> float:
        return self._planner.training_seconds(trial.params, self._trials())

    def is_exact(self, trial: Trial) -> bool:
        return self._planner.is_exact(trial.params)

    def next_step(self) -> NextStep | None:
        if not (self.search.time and self.state.scored(1)):
            return None
        if self.has_reached_target() or self.has_plateaued() or self.has_begun_all_trials():
            return None
        trials, used = self._trials(), self.state.latest.elapsed
        for factor in _LARGER_BUDGETS:
            budget = 60 * math.ceil(factor * self.search.time / 60)
            if budget < _LEAST_GROWTH * used:  # The search has overrun its time.
                continue
            steps = islice(
                forecast(self._planner, trials, used, budget, self._slots), _FORECAST_STEPS
            )
            if stage := max((stage for stage, _ in steps), key=lambda s: s.seconds, default=None):
                return NextStep(budget=budget, description=stage.description)
        return None

    def early_stop_reason(self) -> str | None:
        reason = super().early_stop_reason()
        if reason or self.has_begun_all_trials() or self.next_step():
            return reason
        return "the plan has nothing left to try" if self._is_out_of_stages else None

    def _new_trial(self, seconds_left: float) -> Plan | None:
        if self.has_plateaued() or self.has_begun_all_trials():
            return None
        if plan := self._given_trial():
            return plan
        stage = self._planner.next_stage(self._trials(), seconds_left, self._budget, self._slots)
        self._is_out_of_stages = stage is None
        if stage is None:
            return None
        if searched(stage.space):
            plan = self.plan_new_trial(self._proposer_for(stage), self._epochs, seconds_left)
            point = plan.point if plan else None
        else:
            point = stage.space.defaults()
        if point is None:
            return None
        is_pruned = stage.is_pruned and point != stage.space.defaults()
        stop = self.rungs.first if is_pruned else self._epochs
        return Plan(len(self.state.trials), stop, point, stage.space.params(point))

    def _given_trial(self) -> Plan | None:
        """Return the first of `search.try_first` that has not run. They follow the baseline."""
        trials = self.state.trials
        for point in map(self._space.point_of, self.search.try_first or ()):
            if trials and all(trial.point != point for trial in trials):
                return Plan(len(trials), self._epochs, point)
        return None

    def _has_time_to_begin(self, trial: Trial, seconds_left: float) -> bool:
        """Whether it nearly fits. Part of its features may be in the cache from its first start."""
        return self.expected_seconds(trial) < seconds_left * MARGIN

    def _proposer_for(self, stage: Stage) -> Proposer:
        if (key := repr(stage.space)) not in self._proposers:
            search = self.search.model_copy(update={"try_first": None})
            self._proposers[key] = Proposer(stage.space, search, self.state)
        return self._proposers[key]

    def _trials(self) -> list[TrialView]:
        state = self.state
        trials = [*state.scored(), *(trial for trial in state.trials if trial.best is None)]
        return [
            TrialView(
                params=trial.params,
                metrics=trial.best.metrics if trial.best else None,
                is_running=trial.state == "running",
                epoch_seconds=self._timings.epoch(trial) if trial.epochs > 1 else 0,
            )
            for trial in trials
        ]
