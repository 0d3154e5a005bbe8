"""The ledger's trials in Optuna's terms, for its samplers and for the search's journal file."""

import json
from collections.abc import Iterable, Mapping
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
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tunekit.data.cache import staged
from tunekit.goal import Goal
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.space import Dimension, Group, Range

_STATES = {"complete": TrialState.COMPLETE, "failed": TrialState.FAIL}
_DIRECTIONS = {"min": StudyDirection.MINIMIZE, "max": StudyDirection.MAXIMIZE}


def new_study(
    goal: Goal, name: str = "search", storage: JournalStorage | None = None
) -> optuna.Study:
    """Return an empty study with a direction for each objective, without Optuna's log line."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        directions = [_DIRECTIONS[each.mode] for each in goal.objectives]
        return optuna.create_study(study_name=name, directions=directions, storage=storage)
    finally:
        optuna.logging.set_verbosity(verbosity)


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


def frozen_trial(
    trial: Trial,
    state: str,
    value: float | None,
    distributions: Mapping[str, BaseDistribution],
    epochs: Iterable[int],
) -> FrozenTrial:
    """Return `trial` as a finished trial of Optuna's, with its best score after each of `epochs`.

    Any `state` but "complete" and "failed" counts as pruned.
    """
    scores = {epoch: trial.value_after(epoch) for epoch in epochs}
    return optuna.trial.create_trial(
        state=_STATES.get(state, TrialState.PRUNED),
        value=value,
        params=trial.point,
        distributions={name: distributions[name] for name in trial.point},
        intermediate_values={epoch: score for epoch, score in scores.items() if score is not None},
    )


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
    for trial in state.trials:
        # Optuna refuses intermediate values with several objectives.
        epochs = () if state.goal.others else range(1, trial.epochs + 1)
        frozen = frozen_trial(trial, trial.state, trial.value, distributions, epochs)
        if trial.best:
            metrics = trial.best.metrics
            frozen.values = [metrics[each.metric] for each in state.goal.objectives]
            for limit in state.goal.constraints:
                frozen.set_constraint(str(limit), limit.excess(metrics[limit.metric]))
        frozen.datetime_start = datetime.fromtimestamp(trial.started)
        frozen.datetime_complete = datetime.fromtimestamp(max(trial.started, trial.changed))
        study.add_trial(frozen)
    with staged(file) as draft:
        draft.write_text("".join(f"{json.dumps(log)}\n" for log in journal.logs))
