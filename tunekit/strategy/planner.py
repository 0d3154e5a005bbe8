"""Which trial runs next and how far: an unfinished job, a promotion, or a new configuration."""

import math
import statistics
from dataclasses import dataclass

from tunekit.contract import Goal
from tunekit.ledger.state import SearchState, Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group, Point
from tunekit.strategy.advisor import X
from tunekit.strategy.halving import REDUCTION, Ladder, rungs_for
from tunekit.strategy.proposer import Proposer

MARGIN = 1.15
"""Jobs are planned to take this much longer than their trial's epochs so far."""
_LAST_SHARE = 0.15
"""In this last share of a time budget, no trial starts unless a quick one could finish."""
_RECENT_TRIALS = 200


@dataclass(frozen=True)
class Plan:
    trial: int
    stop: int
    point: Point | None = None
    """Given for a new trial."""


class Planner:
    def __init__(
        self, space: Group, goal: Goal, search: SearchSettings, epochs: int, pausable: bool
    ) -> None:
        self._search, self._epochs, self._pausable = search, epochs, pausable
        self._rungs = [epochs] if search.scheduler == "none" else rungs_for(epochs)
        self._ladder = Ladder(self._rungs)
        self._proposer = Proposer(space, goal, search.sampler, search.seed, self._ladder)

    def next_plan(
        self, state: SearchState, seconds_left: float = math.inf, node: str | None = None
    ) -> Plan | None:
        """None if a free slot, on `node`, has nothing to do until another job ends, or ever."""
        if seconds_left <= 0:
            return None
        trials = state.trials
        self._ladder.follow(state)
        if plan := self._unfinished(trials, seconds_left):
            return plan
        quick = _quick_epoch(trials[-_RECENT_TRIALS:]) * MARGIN if seconds_left < math.inf else 0
        depth = min(self._epochs, X("TH", .5) * (self._search.time or 0) / (quick or 1))
        if plan := self._finishing(trials, seconds_left, depth, closing=seconds_left < quick * depth):
            return plan
        if plan := self._promotion(trials, seconds_left, node, at_least=0):
            return plan
        first_stop = self._rungs[0] if trials and self._pausable else self._epochs
        affordable = seconds_left > quick * max(first_stop, depth * X("NEW", .3))
        if affordable and len(trials) < (self._search.trials or math.inf):
            point = self._proposer.propose(state)
            if point is not None:
                return Plan(len(trials), first_stop, point)
        # No more trials will arrive, so the leader of a small rung need not wait for rivals.
        return self._promotion(trials, seconds_left, node, at_least=1)

    def prunes(self, state: SearchState, trial: Trial) -> bool:
        """Whether a running trial that cannot be paused is stopped after its latest epoch."""
        if self._pausable or trial.number <= 0 or trial.epochs not in self._rungs[:-1]:
            return False
        self._ladder.follow(state)
        ranked = self._ladder.standings[trial.epochs]
        if len(ranked) < REDUCTION or trial.number not in ranked:
            return False
        return ranked.place(trial.number) >= math.ceil(len(ranked) / REDUCTION)

    def _unfinished(self, trials: list[Trial], seconds_left: float) -> Plan | None:
        for trial in (trials[number] for number in self._ladder.unfinished):
            whole = trial.number == 0 or not self._pausable
            stop = self._epochs if whole else max(trial.target, self._next_rung(trial))
            # What cannot be paused starts over, and is only worth that if it can end.
            needed = 1 if self._pausable else self._epochs
            if _epoch_seconds(trial) * needed * MARGIN < seconds_left:
                return Plan(trial.number, stop)
        return None

    def _finishing(self, trials, seconds_left, depth, closing) -> Plan | None:
        if seconds_left == math.inf:
            return None
        found = []
        for rung in self._rungs_from_top():
            standing = self._ladder.standings[rung]
            for number in self._ladder.waiting_among(X("TOP", 3), rung):
                trial = trials[number]
                needed = _cost(trial, depth)
                urgent = closing or seconds_left < X("URG", 1.5) * needed
                if urgent and _cost(trial, max(trial.epochs + 1, depth * X("REACH", .5))) < seconds_left and standing.place(number) <= len(standing) * X("SH", .5):
                    found.append((standing.place(number), -rung, number))
        if found:
            trial = trials[min(found)[2]]
            return Plan(trial.number, self._next_rung(trial))
        return None

    def _promotion(
        self, trials: list[Trial], seconds_left: float, node: str | None, at_least: int
    ) -> Plan | None:
        """Of the trials that a rung promotes, those whose checkpoint is on `node` come first."""
        for rung in self._rungs_from_top():
            share = max(at_least, len(self._ladder.standings[rung]) // REDUCTION)
            waiting = [trials[number] for number in self._ladder.waiting_among(share, rung)]
            for trial in sorted(waiting, key=lambda trial: trial.node_at(rung) != node):
                if _cost(trial, stop := self._next_rung(trial)) < seconds_left:
                    return Plan(trial.number, stop)
        return None

    def _rungs_from_top(self) -> list[int]:
        return self._rungs[-2::-1] if self._pausable else []

    def _next_rung(self, trial: Trial) -> int:
        return next(rung for rung in self._rungs if rung > trial.epochs)


def _epoch_seconds(trial: Trial) -> float:
    return trial.history[-1].seconds if trial.history else 0


def _cost(trial: Trial, stop: int) -> float:
    return (stop - trial.epochs) * _epoch_seconds(trial) * MARGIN


def _quick_epoch(trials: list[Trial]) -> float:
    """The seconds of an epoch of a new trial, if it turns out to be among the quicker quarter."""
    seconds = [_epoch_seconds(trial) for trial in trials if trial.history]
    if len(seconds) < 2:
        return sum(seconds)
    return statistics.quantiles(seconds, n=4, method="inclusive")[0]
