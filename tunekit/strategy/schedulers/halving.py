"""Asynchronous successive halving: from each rung, the best third of the trials go on.

Trials are paused at a rung and can be promoted at any later time. Under a time budget, the leader
goes on early enough to be finished.
"""

import math
import statistics
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group
from tunekit.strategy.proposer import DefineByRunProposer, Proposer
from tunekit.strategy.rungs import REDUCTION, Rungs
from tunekit.strategy.schedulers.base import MARGIN, Plan, Scheduler

_URGENCY = 1.5
"""A leader goes on without rivals once the time left is only so many times what it needs."""
_TRAINING_SHARE = 0.3
"""In a budget that is too small for a whole training, this share of it counts as one."""
_WORTH_STARTING = 0.3
"""A new trial must have time for at least this share of a training."""
_FINISHED_SHARE = 0.5
"""A trial that takes less than this share of a time budget in all goes on only if it can end."""
_RECENT_TRIALS = 200
_SPARE_TIME_TRIALS = 100
"""So many of the best are considered for the time in which no new trial could end."""


class HalvingScheduler(Scheduler):
    """Goes on with an unfinished job, promotes a trial, or starts a new one in `space`."""

    def __init__(
        self, space: Group, search: SearchSettings, rungs: Rungs, state: SearchState
    ) -> None:
        super().__init__(search, rungs, state)
        self._space = space
        self._timings = state.timings
        self._is_class = state.opened.is_class
        self._epochs = state.opened.epochs
        self._budget = search.time or math.inf
        self._inner_rungs = list(rungs.rankings)[:-1]
        """The rungs before the last epoch, lowest first."""

    def next_plan(
        self, seconds_left: float = math.inf, node: str | None = None, leader_seconds: float = 0
    ) -> Plan | None:
        self.rungs.update(self.state)
        leader_seconds = max(seconds_left, leader_seconds)
        plan = None
        if seconds_left > 0 and not self.has_reached_target():
            plan = (
                self._urgent_leader(seconds_left, leader_seconds)
                or self._unfinished_job(seconds_left)
                or self._promotion(seconds_left, node, at_least=0)
                or self._new_trial(seconds_left)
                # No more trials will arrive, so the leader of a small rung need not wait.
                or self._promotion(seconds_left, node, at_least=1)
            )
        return plan or self._leader(leader_seconds) or self._runner_up(seconds_left)

    def prunes(self, trial: Trial) -> bool:
        if self._is_class or trial.number <= 0 or (rung := trial.epochs) not in self._inner_rungs:
            return False
        is_promoted = trial.is_saved and rung < trial.target
        if is_promoted or self.is_on_target(trial):
            return False
        self.rungs.update(self.state)
        ranking = self.rungs.rankings[rung]
        rivals = len(self.rungs.arrived[rung])
        if rivals < REDUCTION or trial.number not in ranking or rung < self.rungs.first:
            return False
        return ranking.position(trial.number) >= math.ceil(rivals / REDUCTION)

    @cached_property
    def _proposer(self) -> Proposer | DefineByRunProposer:
        kind = DefineByRunProposer if self.state.opened.suggests else Proposer
        return kind(self._space, self.search, self.state)

    def _urgent_leader(self, seconds_left: float, leader_seconds: float) -> Plan | None:
        """Put the trial that would win before all others once its time runs short."""
        leader = self._waiting_leader()
        if leader is None or seconds_left > _URGENCY * MARGIN * self._timings.remaining(leader):
            return None
        if not self._may_advance(leader, leader_seconds):
            return None
        # One that cannot end stops at the next rung, where it has to be the leader still.
        can_end = self._timings.remaining(leader) < leader_seconds
        return Plan(leader.number, self._epochs if can_end else self._next_rung(leader))

    def _unfinished_job(self, seconds_left: float) -> Plan | None:
        for trial in map(self.state.trial, self.rungs.unfinished):
            if trial.history:
                can_advance = self._can_advance(trial, seconds_left)
                is_due = can_advance and not self._is_too_late(trial, seconds_left)
            else:
                is_due = self._has_time_to_begin(trial, seconds_left)
            if is_due:
                runs_to_end = trial.number == 0 or not self.state.can_pause
                stop = self._epochs if runs_to_end else max(trial.target, self._next_rung(trial))
                return Plan(trial.number, stop)
        return None

    def _promotion(self, seconds_left: float, node: str | None, at_least: int) -> Plan | None:
        """Promote from the highest rung that can, preferring a checkpoint that is on `node`."""
        for rung in self._rungs_from_top():
            quota = max(at_least, self.rungs.quota(rung))
            waiting = map(self.state.trial, self.rungs.waiting_among(quota, rung))
            for trial in sorted(waiting, key=lambda trial: trial.node_at(rung) != node):
                stop = self._next_rung(trial)
                can_arrive = self._timings.job(trial, stop) * MARGIN < seconds_left
                if can_arrive and not self._is_too_late(trial, seconds_left):
                    return Plan(trial.number, stop)
        return None

    def _new_trial(self, seconds_left: float) -> Plan | None:
        if self.has_plateaued() or self.has_begun_all_trials():
            return None
        if not self._has_time_for_another(seconds_left):
            return None
        # Until a function has reported, nobody knows whether it can pause.
        may_pause = self.state.can_pause or not self.state.scored(1)
        stop = self.rungs.first if self.state.trials and may_pause else self._epochs
        return self.plan_new_trial(self._proposer, stop, seconds_left)

    def _leader(self, seconds_left: float) -> Plan | None:
        """Let the leader go on if nothing else is due."""
        leader = self._waiting_leader()
        if leader is None or not self._may_advance(leader, seconds_left):
            return None
        return Plan(leader.number, self._epochs)

    def _may_advance(self, leader: Trial, seconds_left: float) -> bool:
        """Whether `leader` deserves a job. Its first epoch may have been slow to fill a cache."""
        may_be_quicker = self._is_class and not self._timings.has_steady_pace(leader)
        return seconds_left > 0 and (may_be_quicker or self._can_advance(leader, seconds_left))

    def _runner_up(self, seconds_left: float) -> Plan | None:
        """Give the time in which no new trial could end to the best of those that still can."""
        if seconds_left == math.inf or self.has_begun_all_trials() or self.early_stop_reason():
            return None
        for trial in self.state.leaders(_SPARE_TIME_TRIALS):
            if trial.can_go_on and self._timings.remaining(trial) < seconds_left:
                return Plan(trial.number, self._epochs)
        return None

    def _has_time_to_begin(self, trial: Trial, seconds_left: float) -> bool:
        """Whether a trial that was stopped before its first result is worth another start."""
        return self._has_time_for_another(seconds_left)

    def _has_time_for_another(self, seconds_left: float) -> bool:
        """Whether a new trial is worth its start, if it proves to be among the quicker quarter."""
        if seconds_left == math.inf:
            return True
        timings = self._timings
        timed = [trial for trial in self.state.trials[-_RECENT_TRIALS:] if trial.history]
        ended = [trial for trial in timed if trial.state == "complete"]
        if ended and not self.state.can_pause:
            return _lower_quartile(map(timings.total, ended)) < seconds_left
        epoch = _lower_quartile(map(timings.epoch, timed))
        training = timings.overhead + epoch * self._epochs
        if self._has_to_end(training):
            return training + timings.overhead < seconds_left
        first = self.rungs.first if self.state.can_pause else self._epochs
        epochs = max(first, _WORTH_STARTING * self._affordable_epochs(epoch * MARGIN))
        return (timings.overhead + epoch * epochs) * MARGIN < seconds_left

    def _can_advance(self, trial: Trial, seconds_left: float) -> bool:
        """Whether `trial` has time for an epoch. A function starts over, and needs time for all."""
        stop = trial.epochs + 1 if self.state.can_pause else self._timings.length(trial)
        return self._timings.job(trial, stop) < seconds_left

    def _is_too_late(self, trial: Trial, seconds_left: float) -> bool:
        """Whether `trial` could only become a winner that is half trained."""
        timings = self._timings
        return self._has_to_end(timings.total(trial)) and timings.remaining(trial) > seconds_left

    def _has_to_end(self, training_seconds: float) -> bool:
        """Whether only a whole training is worth having. In a small budget, a part is too."""
        return training_seconds * MARGIN < _FINISHED_SHARE * self._budget

    def _affordable_epochs(self, epoch_seconds: float) -> float:
        """Return the epochs that count as a whole training, if the budget is too small for one."""
        return min(self._epochs, _TRAINING_SHARE * self._budget / (epoch_seconds or 1e-9))

    def _waiting_leader(self) -> Trial | None:
        leaders = self.state.leaders(1)
        if self.state.can_pause and not self._is_class:  # There, the complete ones rank first.
            best = map(self.state.trial, islice(self.rungs.rankings[self._epochs], 1))
            leaders = [trial for trial in best if trial.meets_constraints]
        return next((trial for trial in leaders if trial.can_go_on), None)

    def _rungs_from_top(self) -> list[int]:
        return self._inner_rungs[::-1] if self.state.can_pause else []

    def _next_rung(self, trial: Trial) -> int:
        return next((rung for rung in self._inner_rungs if rung > trial.epochs), self._epochs)


def _lower_quartile(seconds: Iterable[float]) -> float:
    """Return the lower quartile, or 0 if there are no values."""
    if len(values := list(seconds)) < 2:
        return sum(values)
    return statistics.quantiles(values, n=4, method="inclusive")[0]
