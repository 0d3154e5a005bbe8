"""What all schedulers share: the plan of a job, and the rules that end a search early."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from tunekit.ledger.events import NextStep
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Point
from tunekit.strategy.proposer import DefineByRunProposer, Proposer
from tunekit.strategy.retention import Retention
from tunekit.strategy.rungs import Rungs

MARGIN = 1.15
"""Jobs are planned to take this much longer than their trial's epochs so far."""


@dataclass(frozen=True)
class Plan:
    """The next job, which trains the trial numbered `trial` up to epoch `stop`."""

    trial: int
    stop: int
    point: Point | None = None
    """The configuration of a new trial, or None for a trial that has been proposed before."""
    params: dict[str, Any] | None = None
    """The parameters of a new trial, if it does not have all settings of the search's space."""


class Scheduler(ABC):
    """Decides which trial runs next, and how far. A subclass implements `next_plan` and `prunes`.

    A scheduler reads `state` and records nothing. All that it decides by has to follow from the
    ledger, since a resumed search builds a new one.
    """

    def __init__(self, search: SearchSettings, rungs: Rungs, state: SearchState) -> None:
        self.search = search
        self.rungs = rungs
        self.state = state
        self.retention = Retention(search.disk, rungs, state)
        """Says whose checkpoints go when they take more than `search.disk`."""
        self._is_space_used_up = False

    @abstractmethod
    def next_plan(
        self, seconds_left: float = math.inf, node: str | None = None, leader_seconds: float = 0
    ) -> Plan | None:
        """Return the job for a free slot on `node`, or None if there is none for now.

        The leader may use `leader_seconds` where that is more than `seconds_left`, since finishing
        it comes before confirming it.
        """

    @abstractmethod
    def prunes(self, trial: Trial) -> bool:
        """Whether a running trial that cannot be paused is stopped after its latest epoch."""

    def closing_seconds(self, illustrated: int) -> float | None:
        """Return the time to deliver the leader and to illustrate so many trials, if known."""
        return None

    def expected_seconds(self, trial: Trial) -> float:
        """Return the time of all of `trial`, or 0 if only its own epochs can tell."""
        return 0

    def is_exact(self, trial: Trial) -> bool:
        """Whether `trial` is known to come out the same on every seed."""
        return False

    def next_step(self) -> NextStep | None:
        """Return what a larger budget would be spent on, if that is not simply more trials."""
        return None

    def plan_new_trial(
        self, proposer: Proposer | DefineByRunProposer, stop: int, seconds_left: float
    ) -> Plan | None:
        """Return the first job of the point that `proposer` proposes, or None if it has none."""
        # Cheap trials teach the most while there is still time to use what they teach.
        cost_weight = min(1, seconds_left / self.search.time) if self.search.time else 0
        point = proposer.propose(cost_weight)
        self._is_space_used_up = point is None
        return None if point is None else Plan(len(self.state.trials), stop, point)

    def leads(self, trial: Trial) -> bool:
        """Whether `trial` would win if it ran to its end without getting better."""
        leader = next(iter(self.state.leaders(1)), None)
        if leader is None or trial.rank is None or leader.rank is None:
            return False
        return trial is leader or trial.rank < leader.rank

    def is_on_target(self, trial: Trial) -> bool:
        """Whether `trial` meets the constraints and has reached `search.target`."""
        if (target := self.search.target) is None or not trial.meets_constraints:
            return False
        return not trial.goal.improves(target, trial.value)

    def has_reached_target(self) -> bool:
        """Whether the leader is on target. A function also has to have ended, to have a model."""
        return any(
            self.is_on_target(leader) and (self.state.opened.is_class or leader.state == "complete")
            for leader in self.state.leaders(1)
        )

    def has_begun_all_trials(self) -> bool:
        """Whether `search.trials` trials have been proposed."""
        return len(self.state.trials) >= (self.search.trials or math.inf)

    def has_plateaued(self) -> bool:
        """Whether the last `search.plateau` trials brought no progress.

        Trials that were given are not counted, and one on the Pareto front is progress.
        """
        state, search = self.state, self.search
        since = len(state.trials) - (search.plateau or math.inf)
        given = 1 + len(search.try_first or ())
        if max(state.trials_at_best, given) > since or not state.leaders(1):
            return False
        return not state.goal.others or all(trial.number < since for trial in state.pareto())

    def early_stop_reason(self) -> str | None:
        """Return what keeps new trials from starting, if it is not the budget."""
        if self.has_reached_target():
            return f"{self.state.goal.metric} reached search.target"
        if self.has_begun_all_trials():
            return None
        if self.has_plateaued():
            return f"{self.search.plateau} trials in a row brought no better score"
        return "every configuration has been tried" if self._is_space_used_up else None
