"""Which trial runs next and how far: an unfinished job, a promotion, or a new configuration."""

import math
import statistics
from dataclasses import dataclass

from tunekit.ledger.state import SearchState, Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group, Point
from tunekit.strategy.halving import REDUCTION, Ladder, rungs_for
from tunekit.strategy.proposer import Proposer
from tunekit.strategy.retention import Retention

MARGIN = 1.15
"""Jobs are planned to take this much longer than their trial's epochs so far."""

_URGENCY = 1.5
"""A leader goes on without rivals once the time left is only so many times what it needs."""
_LAST_SHARE = 0.3
"""Of a time budget. Before it, a leader that could never be finished still waits for rivals."""
_WORTH_STARTING = 0.3
"""The least share of a training that a new trial must have time for."""
_RECENT_TRIALS = 200


@dataclass(frozen=True)
class Plan:
    trial: int
    stop: int
    point: Point | None = None
    """Given for a new trial."""


class Planner:
    def __init__(
        self, space: Group, search: SearchSettings, state: SearchState, pausable: bool
    ) -> None:
        self._search, self._state, self._pausable = search, state, pausable
        self._epochs = state.opened.epochs
        self._rungs = [self._epochs] if search.scheduler == "none" else rungs_for(self._epochs)
        self._ladder = Ladder(self._rungs)
        self.retention = Retention(search.disk, self._ladder, state)
        self._proposer = Proposer(space, search, self._ladder, state)
        self._is_used_up = False

    def next_plan(self, seconds_left: float = math.inf, node: str | None = None) -> Plan | None:
        """None if a free slot, on `node`, has nothing to do until another job ends, or ever."""
        if seconds_left <= 0 or self.has_reached_target():
            return None
        self._ladder.follow(self._state)
        return (
            self._unfinished(seconds_left)
            or self._finishing(seconds_left)
            or self._promotion(seconds_left, node, at_least=0)
            or self._new(seconds_left)
            # No more trials will arrive, so the leader of a small rung need not wait for rivals.
            or self._promotion(seconds_left, node, at_least=1)
        )

    def has_reached_target(self) -> bool:
        if (target := self._search.target) is None:
            return False
        return any(not each.goal.improves(target, each.value) for each in self._state.leaders(1))

    def why_early(self) -> str | None:
        """What, besides the budget, keeps new trials from starting."""
        if self.has_reached_target():
            return f"{self._state.goal.metric} reached search.target"
        if len(self._state.trials) == self._search.trials:
            return None
        if self._is_level():
            return f"{self._search.plateau} trials in a row brought no better score"
        return "every configuration has been tried" if self._is_used_up else None

    def prunes(self, trial: Trial) -> bool:
        """Whether a running trial that cannot be paused is stopped after its latest epoch."""
        if self._pausable or trial.number <= 0 or (rung := trial.epochs) not in self._rungs[:-1]:
            return False
        self._ladder.follow(self._state)
        ranked, rivals = self._ladder.standings[rung], len(self._ladder.arrived[rung])
        if rivals < REDUCTION or trial.number not in ranked or rung < self._ladder.first:
            return False
        return ranked.place(trial.number) >= math.ceil(rivals / REDUCTION)

    def _unfinished(self, seconds_left: float) -> Plan | None:
        for trial in map(self._state.trial, self._ladder.unfinished):
            whole = trial.number == 0 or not self._pausable
            stop = self._epochs if whole else max(trial.target, self._next_rung(trial))
            # What cannot be paused starts over, and is only worth that if it can end.
            needed = 1 if self._pausable else self._epochs
            if _epoch_seconds(trial) * needed < seconds_left:
                return Plan(trial.number, stop)
        return None

    def _finishing(self, seconds_left: float) -> Plan | None:
        """A rung's leader that has to go on now, to be finished or to get as far as it can. The
        baseline does not count: were it to lead, no other trial would ever be finished."""
        for rung in self._rungs_from_top() if seconds_left < math.inf else ():
            standing = self._ladder.standings[rung]
            best = 1 + (0 in standing and standing.place(0) == 0)
            has_rivals = rung > self._ladder.first or len(standing) > REDUCTION
            for trial in map(self._state.trial, self._ladder.waiting_among(best, rung)):
                needed, epoch = _cost(trial, self._epochs), _epoch_seconds(trial)
                can_end = needed < seconds_left and (has_rivals or needed < self._budget() / 2)
                depth = self._epochs if can_end else self._depth(epoch)
                is_urgent = seconds_left < _URGENCY * _cost(trial, depth)
                if is_urgent and _cost(trial, max(rung + 1, depth / 2)) < seconds_left:
                    return Plan(trial.number, self._next_rung(trial))
        return None

    def _promotion(self, seconds_left: float, node: str | None, at_least: int) -> Plan | None:
        """Of the trials that a rung promotes, those whose checkpoint is on `node` come first."""
        for rung in self._rungs_from_top():
            share = max(at_least, self._ladder.quota(rung))
            waiting = map(self._state.trial, self._ladder.waiting_among(share, rung))
            for trial in sorted(waiting, key=lambda trial: trial.node_at(rung) != node):
                if _cost(trial, stop := self._next_rung(trial)) < seconds_left:
                    return Plan(trial.number, stop)
        return None

    def _new(self, seconds_left: float) -> Plan | None:
        trials, search = self._state.trials, self._search
        stop = self._ladder.first if trials and self._pausable else self._epochs
        if self._is_level() or len(trials) >= (search.trials or math.inf):
            return None
        thrift = 0.0
        if search.time:
            quick = _quick_epoch(trials[-_RECENT_TRIALS:])
            if seconds_left < quick * max(stop, _WORTH_STARTING * self._depth(quick)):
                return None
            # Cheap trials teach the most while there is still time to use what they teach.
            thrift = min(1, seconds_left / search.time)
        point = self._proposer.propose(thrift)
        self._is_used_up = point is None
        return None if point is None else Plan(len(trials), stop, point)

    def _is_level(self) -> bool:
        """Trials that were given are not counted, and one on the Pareto front is progress."""
        state, search = self._state, self._search
        since = len(state.trials) - (search.plateau or math.inf)
        if max(state.improved, 1 + len(search.try_first or ())) > since or not state.leaders(1):
            return False
        return not state.goal.others or all(trial.number < since for trial in state.pareto())

    def _budget(self) -> float:
        return self._search.time or math.inf

    def _depth(self, epoch_seconds: float) -> float:
        """The epochs that count as a whole training, for a budget too small for a real one."""
        return min(self._epochs, _LAST_SHARE * self._budget() / (epoch_seconds or 1e-9))

    def _rungs_from_top(self) -> list[int]:
        return self._rungs[-2::-1] if self._pausable else []

    def _next_rung(self, trial: Trial) -> int:
        return next(rung for rung in self._rungs if rung > trial.epochs)


def _epoch_seconds(trial: Trial) -> float:
    return trial.history[-1].seconds * MARGIN if trial.history else 0


def _cost(trial: Trial, stop: float) -> float:
    start = 0 if trial.epochs in trial.lost else trial.epochs
    return (stop - start) * _epoch_seconds(trial)


def _quick_epoch(trials: list[Trial]) -> float:
    """The seconds of an epoch of a new trial, if it turns out to be among the quicker quarter."""
    seconds = [_epoch_seconds(trial) for trial in trials if trial.history]
    if len(seconds) < 2:
        return sum(seconds)
    return statistics.quantiles(seconds, n=4, method="inclusive")[0]
