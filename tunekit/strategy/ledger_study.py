"""An Optuna study in memory that shows samplers the ledger's trials, as they stand now."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta

import optuna
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Change, Trial
from tunekit.spec.space import Group, Point
from tunekit.strategy.study import distributions_of, new_study


class _Storage(InMemoryStorage):
    get_best_trial = BaseStorage.get_best_trial  # The cached one would miss later results.


class _Study(optuna.Study):
    def stop(self) -> None:
        """Ignore a sampler that has run out of points. The search ends when the space has."""


class LedgerStudy:
    """Keeps a study level with the ledger, so that any sampler learns from paused trials too.

    A trial is running until its first job has a result. From then on it is complete, with its best
    score so far, since many samplers read only complete trials. Optuna cannot reopen a trial, so a
    promoted one is revised in place, through the object that the in-memory storage hands out. A
    failed one has the worst possible score, since samplers pass over failures and would keep
    proposing them.
    """

    def __init__(self, space: Group, state: SearchState, sampler: BaseSampler) -> None:
        self._space = space
        self._state = state
        self._distributions = distributions_of(space)
        self._storage = _Storage()
        name = new_study(state.goal, storage=self._storage).study_name
        self._study = _Study(name, self._storage, sampler)
        self._study_id = self._storage.get_study_id_from_name(name)
        self._ids: dict[int, int] = {}
        """Each trial's number in the study, which is also its id, by its number in the ledger."""
        self._untold: dict[int, BaseSampler] = {}
        """The sampler that was asked for each trial, by its id, until it has heard a result."""

    def ask(self, sampler: BaseSampler, point: Point | None = None) -> optuna.Trial:
        """Return a new trial, whose parameters are those of `point` or else up to `sampler`."""
        self._study.sampler = sampler
        if point is not None:
            self._study.enqueue_trial(point)
        return self._study.ask()

    def discard(self, asked: optuna.Trial) -> None:
        """Mark a trial that will not run as failed, which samplers pass over."""
        stored = self._storage.get_trial(asked.number)
        stored.state, stored.datetime_complete = TrialState.FAIL, datetime.now()

    def add(self, trial: Trial, asked: optuna.Trial | None) -> None:
        """Take in a trial that lies within the space. `asked` is the proposal that it came from.

        A parameter that was added to the space after the trial stands at its default.
        """
        point = self._space.nearest(trial.point)
        if any(trial.point.get(name, value) != value for name, value in point.items()):
            if asked:
                self.discard(asked)
            return
        if asked:
            self._untold[asked.number] = self._study.sampler
        trial_id = asked.number if asked else self._storage.create_new_trial(self._study_id)
        self._ids[trial.number] = trial_id
        self._show_point(self._storage.get_trial(trial_id), point)

    def show(self, changes: Iterable[Change]) -> None:
        """Bring each trial to where it stood after its change."""
        for change in changes:
            if (trial_id := self._ids.get(change.trial)) is None:
                continue
            stored = self._storage.get_trial(trial_id)
            trial = self._state.trials[change.trial]
            if self._state.opened.suggests:  # It has used only some of the values, or others.
                self._show_point(stored, trial.point)
            is_in_first_job = change.state == "running" and change.jobs == 1
            if is_in_first_job or not (values := self._show_result(stored, change)):
                continue
            if sampler := self._untold.pop(trial_id, None):
                sampler.after_trial(self._study, stored, TrialState.COMPLETE, values)
            seconds = self._state.timings.epoch(trial) * max(1, change.epochs)
            stored.state, stored.values = TrialState.COMPLETE, values
            stored.datetime_complete = datetime.now()
            stored.datetime_start = stored.datetime_complete - timedelta(seconds=seconds)

    def _show_point(self, stored: FrozenTrial, point: Point) -> None:
        stored.params = point
        stored.distributions = {name: self._distributions[name] for name in point}

    def _show_result(self, stored: FrozenTrial, change: Change) -> list[float] | None:
        """Set the last step and the constraints of `stored`, and return its values, if any."""
        goal = self._state.goal
        if change.state == "failed" or (change.state == "pruned" and not change.epochs):
            values = [each.loss(math.inf) for each in goal.objectives]
            violations = {str(each): math.inf for each in goal.constraints}
        elif best := self._state.trials[change.trial].best_within(change.epochs):
            values = [best.metrics[each.metric] for each in goal.objectives]
            violations = {str(c): c.violation(best.metrics[c.metric]) for c in goal.constraints}
        else:
            return None
        stored.intermediate_values = {change.epochs: values[0]}
        if violations:
            template = optuna.create_trial(state=TrialState.RUNNING, constraints=violations)
            stored.system_attrs = stored.system_attrs | template.system_attrs
        return values
