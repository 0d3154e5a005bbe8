"""A search's goal, space and trials in Optuna's terms, and the search's journal file."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tunekit.data.cache import staged
from tunekit.goal import Goal
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.space import Branch, Dimension, Group, Point, Range, Scalar

_STATES = {"complete": TrialState.COMPLETE, "failed": TrialState.FAIL}
_DIRECTIONS = {"min": StudyDirection.MINIMIZE, "max": StudyDirection.MAXIMIZE}


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna's notes, which are about calls that the user has not made.

    Setting its verbosity would go through every logger of the process, for each proposal.
    """
    logger = optuna.logging.get_logger("optuna")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.handlers, logger.propagate = before


def new_study(
    goal: Goal,
    name: str = "search",
    storage: BaseStorage | None = None,
    sampler: BaseSampler | None = None,
) -> optuna.Study:
    """Return an empty study with a direction for each objective."""
    directions = [_DIRECTIONS[each.mode] for each in goal.objectives]
    with quiet_optuna():
        return optuna.create_study(
            study_name=name, directions=directions, storage=storage, sampler=sampler
        )


def suggest_point(trial: optuna.Trial, space: Group) -> Point:
    """Return the point of `space` that `trial` suggests."""

    def suggest(name: str, dimension: Dimension) -> Scalar:
        if not isinstance(dimension, Range):
            return trial.suggest_categorical(name, list(dimension.options()))
        low, high, step, log = dimension.low, dimension.high, dimension.step, dimension.log
        if dimension.whole:
            return trial.suggest_int(name, int(low), int(high), step=int(step or 1), log=log)
        return dimension.nearest(trial.suggest_float(name, low, high, step=step, log=log))

    return space.draw(suggest)


def conditions_of(space: Group) -> dict[str, tuple[str, Scalar]]:
    """Return the nearest branch and its option, for each dimension that lies within a branch."""
    return {
        member: (name, option)
        for name, dimension in space.dimensions()
        if isinstance(dimension, Branch)
        for option, group in dimension.groups.items()
        for member, _ in group.dimensions(f"{name}.{option}.")
    }


def distributions_of(space: Group) -> dict[str, BaseDistribution]:
    """Return Optuna's distribution for each dimension of `space`, by the dimension's name."""
    return {name: _distribution(dimension) for name, dimension in space.dimensions()}


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(list(dimension.options()))
    if dimension.whole:
        low, high, step = int(dimension.low), int(dimension.high), int(dimension.step or 1)
        return IntDistribution(low, high, dimension.log, step)
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


def _frozen_trial(trial: Trial, distributions: Mapping[str, BaseDistribution]) -> FrozenTrial:
    """Return `trial` as a finished trial of Optuna's. One that waits or runs counts as pruned."""
    goal = trial.goal
    # Optuna refuses intermediate values with several objectives.
    epochs = () if goal.others else range(1, trial.epochs + 1)
    scores = {epoch: trial.value_after(epoch) for epoch in epochs}
    frozen = optuna.trial.create_trial(
        state=_STATES.get(trial.state, TrialState.PRUNED),
        value=trial.value,
        params=trial.point,
        user_attrs=trial.user_attrs,
        distributions={name: distributions[name] for name in trial.point},
        intermediate_values={epoch: score for epoch, score in scores.items() if score is not None},
    )
    if trial.best:
        metrics = trial.best.metrics
        frozen.values = [metrics[each.metric] for each in goal.objectives]
        for limit in goal.constraints:
            frozen.set_constraint(str(limit), limit.excess(metrics[limit.metric]))
    frozen.datetime_start = datetime.fromtimestamp(trial.started)
    frozen.datetime_complete = datetime.fromtimestamp(max(trial.started, trial.changed))
    return frozen


class _MemoryJournal(BaseJournalBackend):
    """A journal in memory, since Optuna's own locks and syncs its file for each trial."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs


def write_study(file: Path, state: SearchState, space: Group) -> None:
    """Write a journal with every trial under its own number, for Optuna's plots and dashboard."""
    distributions = distributions_of(space)
    journal = _MemoryJournal()
    study = new_study(state.goal, state.opened.spec["name"], JournalStorage(journal))
    study.add_trials(_frozen_trial(trial, distributions) for trial in state.trials)
    with staged(file) as draft:
        draft.write_text("".join(f"{json.dumps(log)}\n" for log in journal.logs))
