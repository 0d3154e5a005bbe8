"""Which trial runs next and how far: an unfinished job, a promotion, or a new configuration."""

import math
import statistics
from collections.abc import Iterable

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group
from tunekit.strategy.retention import Retention
from tunekit.strategy.rungs import REDUCTION, Rungs, rungs_for
from tunekit.strategy.samplers.base import Proposer
from tunekit.strategy.schedulers.base import MARGIN, Plan

_URGENCY = 1.5
"""A leader goes on without rivals once the time left is only so many times what it needs."""
_LAST_SHARE = 0.3
"""Of a time budget. Before it, a leader that could never be finished still waits for rivals."""
_WORTH_STARTING = 0.3
"""The least share of a training that a new trial must have time for."""
_FINISHED_SHARE = 0.5
"""Of a time budget. A trial that takes less than this in all goes on only if it can end."""
_RECENT_TRIALS = 200
_SPARE_TIME_TRIALS = 100
"""So many of the best are considered for the time in which no new trial could end."""


class HalvingScheduler:
    def __init__(self, space: Group, search: SearchSettings, state: SearchState) -> None:
        self._search, self._state, self._timings = search, state, state.timings
        self._pausable = state.opened.pausable
        self._epochs = state.opened.epochs
        self._rungs = [self._epochs] if search.scheduler == "none" else rungs_for(self._epochs)
        self._ladder = Rungs(self._rungs)
        self.retention = Retention(search.disk, self._ladder, state)
        self._proposer = Proposer(space, search, self._ladder, state)
        self._is_used_up = False

    def next_plan(
        self, seconds_left: float = math.inf, node: str | None = None, for_the_leader: float = 0
    ) -> Plan | None:
        """None if a free slot, on `node`, has nothing to do until another job ends, or ever.

        The leader may have more than `seconds_left`, since finishing it comes before confirming it.
        """
        self._ladder.follow(self._state)
        plan, for_the_leader = None, max(seconds_left, for_the_leader)
        if seconds_left > 0 and not self.has_reached_target():
            plan = (
                self._urgent_leader(seconds_left, for_the_leader)
                or self._unfinished(seconds_left)
                or self._finishing(seconds_left)
                or self._promotion(seconds_left, node, at_least=0)
                or self._new(seconds_left)
                # No more trials will arrive, so the leader of a small rung need not wait.
                or self._promotion(seconds_left, node, at_least=1)
            )
        return plan or self._leader(for_the_leader) or self._runner_up(seconds_left)

    def leads(self, trial: Trial) -> bool:
        """Whether it would win if it ran to its end without getting better."""
        leader = next(iter(self._state.leaders(1)), None)
        if leader is None or trial.rank is None or leader.rank is None:
            return False
        return trial is leader or trial.rank < leader.rank

    def has_reached_target(self) -> bool:
        """A function has reached it only once it has run to its end, and so has a model."""
        return any(
            self._is_on_target(leader) and (self._pausable or leader.state == "complete")
            for leader in self._state.leaders(1)
        )

    def early_stop_reason(self) -> str | None:
        """What, besides the budget, keeps new trials from starting."""
        if self.has_reached_target():
            return f"{self._state.goal.metric} reached search.target"
        if self.has_begun_all_trials():
            return None
        if self._is_level():
            return f"{self._search.plateau} trials in a row brought no better score"
        return "every configuration has been tried" if self._is_used_up else None

    def has_begun_all_trials(self) -> bool:
        return len(self._state.trials) >= (self._search.trials or math.inf)

    def prunes(self, trial: Trial) -> bool:
        """Whether a running trial that cannot be paused is stopped after its latest epoch."""
        if self._pausable or trial.number <= 0 or (rung := trial.epochs) not in self._rungs[:-1]:
            return False
        if self._is_on_target(trial):
            return False
        self._ladder.follow(self._state)
        ranked, rivals = self._ladder.standings[rung], len(self._ladder.arrived[rung])
        if rivals < REDUCTION or trial.number not in ranked or rung < self._ladder.first:
            return False
        return ranked.place(trial.number) >= math.ceil(rivals / REDUCTION)

    def _is_on_target(self, trial: Trial) -> bool:
        if (target := self._search.target) is None or not trial.meets_constraints:
            return False
        return not trial.goal.improves(target, trial.value)

    def _waiting_leader(self) -> Trial | None:
        return next((trial for trial in self._state.leaders(1) if trial.can_go_on), None)

    def _urgent_leader(self, seconds_left: float, for_the_leader: float) -> Plan | None:
        """The trial that would ship comes before all others once its time runs short."""
        leader = self._waiting_leader()
        if leader is None or seconds_left > _URGENCY * MARGIN * self._timings.remaining(leader):
            return None
        if not self._can_advance(leader, for_the_leader):
            return None
        # One that cannot end stops at the next rung, where it has to be the leader still.
        can_end = self._timings.remaining(leader) < for_the_leader
        return Plan(leader.number, self._epochs if can_end else self._next_rung(leader))

    def _leader(self, seconds_left: float) -> Plan | None:
        """With nothing else to do, the leader goes on, also if its first epoch seemed too slow."""
        if (leader := self._waiting_leader()) is None or seconds_left <= 0:
            return None
        may_be_quicker = self._pausable and not self._timings.has_steady_pace(leader)
        if may_be_quicker or self._can_advance(leader, seconds_left):
            return Plan(leader.number, self._epochs)
        return None

    def _runner_up(self, seconds_left: float) -> Plan | None:
        """The time in which no new trial could end goes to the best of those that still can."""
        if seconds_left == math.inf or self.has_begun_all_trials() or self.early_stop_reason():
            return None
        for trial in self._state.leaders(_SPARE_TIME_TRIALS):
            if trial.can_go_on and self._timings.remaining(trial) < seconds_left:
                return Plan(trial.number, self._epochs)
        return None

    def _unfinished(self, seconds_left: float) -> Plan | None:
        for trial in map(self._state.trial, self._ladder.unfinished):
            whole = trial.number == 0 or not self._pausable
            stop = self._epochs if whole else max(trial.target, self._next_rung(trial))
            if not trial.history:
                is_due = self._has_time_for_another(seconds_left)
            else:
                is_due = self._can_advance(trial, seconds_left)
                is_due = is_due and not self._is_too_late(trial, seconds_left)
            if is_due:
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
                if self._is_too_late(trial, seconds_left):
                    continue
                needed, epoch = self._cost(trial, self._epochs), self._epoch_seconds(trial)
                can_end = needed < seconds_left and (has_rivals or needed < self._budget() / 2)
                depth = self._epochs if can_end else self._depth(epoch)
                is_urgent = seconds_left < _URGENCY * self._cost(trial, depth)
                if is_urgent and self._cost(trial, max(rung + 1, depth / 2)) < seconds_left:
                    return Plan(trial.number, self._next_rung(trial))
        return None

    def _promotion(self, seconds_left: float, node: str | None, at_least: int) -> Plan | None:
        """Of the trials that a rung promotes, those whose checkpoint is on `node` come first."""
        for rung in self._rungs_from_top():
            share = max(at_least, self._ladder.quota(rung))
            waiting = map(self._state.trial, self._ladder.waiting_among(share, rung))
            for trial in sorted(waiting, key=lambda trial: trial.node_at(rung) != node):
                can_arrive = self._cost(trial, stop := self._next_rung(trial)) < seconds_left
                if can_arrive and not self._is_too_late(trial, seconds_left):
                    return Plan(trial.number, stop)
        return None

    def _new(self, seconds_left: float) -> Plan | None:
        trials, search = self._state.trials, self._search
        stop = self._ladder.first if trials and self._pausable else self._epochs
        if self._is_level() or self.has_begun_all_trials():
            return None
        if not self._has_time_for_another(seconds_left):
            return None
        # Cheap trials teach the most while there is still time to use what they teach.
        cost_weight = min(1, seconds_left / search.time) if search.time else 0
        point = self._proposer.propose(cost_weight)
        self._is_used_up = point is None
        return None if point is None else Plan(len(trials), stop, point)

    def _has_time_for_another(self, seconds_left: float) -> bool:
        """Whether a new trial is worth its start, if it proves to be among the quicker quarter."""
        if seconds_left == math.inf:
            return True
        timings = self._timings
        timed = [trial for trial in self._state.trials[-_RECENT_TRIALS:] if trial.history]
        ended = [trial for trial in timed if trial.state == "complete"]
        if ended and not self._pausable:
            return _quick(map(timings.total, ended)) < seconds_left
        epoch = _quick(map(timings.epoch, timed))
        if self._has_to_end(whole := timings.overhead + epoch * self._epochs):
            return whole + timings.overhead < seconds_left
        first = self._ladder.first if self._pausable else self._epochs
        epochs = max(first, _WORTH_STARTING * self._depth(epoch * MARGIN))
        return (timings.overhead + epoch * epochs) * MARGIN < seconds_left

    def _can_advance(self, trial: Trial, seconds_left: float) -> bool:
        """Whether it has time for an epoch. A function starts over, and needs time for all."""
        stop = trial.epochs + 1 if self._pausable else self._timings.length(trial)
        return self._timings.job(trial, stop) < seconds_left

    def _is_too_late(self, trial: Trial, seconds_left: float) -> bool:
        """Whether it could only become a winner that is half trained."""
        timings = self._timings
        return self._has_to_end(timings.total(trial)) and timings.remaining(trial) > seconds_left

    def _has_to_end(self, training_seconds: float) -> bool:
        """In a budget too small for whole trainings, a part of one is still worth having."""
        return training_seconds * MARGIN < _FINISHED_SHARE * self._budget()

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
        return next((rung for rung in self._rungs if rung > trial.epochs), self._epochs)

    def _epoch_seconds(self, trial: Trial) -> float:
        return self._timings.epoch(trial) * MARGIN

    def _cost(self, trial: Trial, stop: float) -> float:
        return self._timings.job(trial, stop) * MARGIN


def _quick(seconds: Iterable[float]) -> float:
    """The lower quartile, or 0 if there are none."""
    if len(found := list(seconds)) < 2:
        return sum(found)
    return statistics.quantiles(found, n=4, method="inclusive")[0]
