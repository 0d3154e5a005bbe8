"""Asynchronous successive halving: at each rung, the best third of the trials go on."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from tunekit.ledger.events import EpochFinished
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Key, Ranking, Trial

REDUCTION = 3

_KEEN_REDUCTION = 4
"""Where the curves keep their order from the very start."""
_SURE_RUNGS = 4
"""Less than a 27th of a training may say nothing about its end, so a rung below is on probation."""
_LEAST_CORRELATION, _LEAST_PAIRS, _MOST_PAIRS = 0.75, 8, 20
_MOST_RIVALS, _GROWTH = 500, 1.1


def rungs_for(epochs: int) -> list[int]:
    """The epochs after which trials are compared, ending with the last: 1, 3, 9 for 9."""
    rungs = [epochs]
    while (rung := round(epochs / REDUCTION ** len(rungs))) not in (0, rungs[0]):
        rungs.insert(0, rung)
    return rungs[-_SURE_RUNGS - 1 :]


class Rungs:
    """Where each trial stands at each rung. Following a search costs the same at any size."""

    def __init__(self, rungs: Sequence[int]) -> None:
        self.standings = {rung: Ranking() for rung in rungs}
        """As trials stood at the rung. Those that have not come so far count too: one that is ahead
        already will stay so, since a score is that of the best epoch."""
        self.arrived = {rung: set[int]() for rung in rungs}
        """Those that have reached the rung, or ended before it."""
        self.unfinished = Ranking()
        """Those that wait, but were cut short or reached their rung without evaluating."""
        self._waiting = {rung: Ranking() for rung in rungs}
        self._rivals = {rung: np.empty((0, 0)) for rung in rungs}
        """With several objectives, the losses that trials at the rung are compared with."""
        self._spreads = {rung: np.ones(1) for rung in rungs}
        self._compared = dict.fromkeys(rungs, 0)
        self._read = 0
        self.first = rungs[len(rungs) > _SURE_RUNGS]
        """The lowest rung at which trials are judged."""
        self._judged = 0

    def follow(self, state: SearchState) -> None:
        for trial in map(state.trial, set(state.changes[self._read :])):
            is_short = trial.epochs < trial.target or not state.opened.pausable
            is_open = is_short or trial.value is None
            self.unfinished.update(trial.number, () if trial.can_go_on and is_open else None)
            for rung in self.standings:
                self._place(trial, rung)
        self._read = len(state.changes)
        if len(self.standings) > _SURE_RUNGS:
            self._judge_lowest_rung(state)
        for rung, standing in self.standings.items() if state.goal.others else ():
            if len(standing) > self._compared[rung] * _GROWTH:
                self._compare_anew([state.trials[number] for number in standing], rung)

    def quota(self, rung: int) -> int:
        """How many of the best there go on."""
        if rung < self.first:
            return len(self.standings[rung])
        keeps_order = len(self.standings) > _SURE_RUNGS and self.first == min(self.standings)
        return len(self.arrived[rung]) // (_KEEN_REDUCTION if keeps_order else REDUCTION)

    def waiting_among(self, best: int, rung: int) -> list[int]:
        """Those that wait at `rung`, of the so many `best` there."""
        place = self.standings[rung].place
        return list(takewhile(lambda number: place(number) < best, self._waiting[rung]))

    def key(self, trial: Trial, rung: int) -> Key | None:
        """How far it is from the constraints, the share of rivals that beat it in every objective,
        its nearness to the rivals that lead it in the first, and its loss. Nearness spreads
        promotions along the front."""
        if (epoch := trial.best_within(rung)) is None:
            return None
        (excess, loss), rivals = trial.goal.rank(epoch.metrics), self._rivals[rung]
        beaten = room = 0.0
        if len(rivals):
            losses = trial.goal.losses(epoch.metrics)
            beaten = float(np.mean((rivals <= losses).all(1) & (rivals < losses).any(1)))
            steps = (rivals[rivals[:, 0] < loss] - losses) / self._spreads[rung]
            room = float(np.linalg.norm(steps, axis=1).min(initial=np.inf))
        return excess, beaten, -room, loss

    def _judge_lowest_rung(self, state: SearchState) -> None:
        """It counts if it put the first trials in the same order as the next rung did. That goes
        by those two epochs, since the best of a trial that has not improved agrees with itself."""
        lowest, second, *_ = self.standings
        if self._judged >= _MOST_PAIRS or self._judged == len(self.arrived[second]):
            return
        self._judged, metric = len(self.arrived[second]), state.goal.metric
        trials = (state.trials[number] for number in sorted(self.arrived[second]))
        histories = [trial.history for trial in trials if trial.epochs >= second]
        histories.sort(key=lambda history: history[second - 1].time)
        pairs = [
            [history[rung - 1].metrics.get(metric, np.nan) for rung in (lowest, second)]
            for history in histories[:_MOST_PAIRS]
        ]
        scores = np.reshape(pairs, (-1, 2))
        self.first = lowest if _agree(scores[~np.isnan(scores).any(1)]) else second

    def _place(self, trial: Trial, rung: int) -> None:
        key = None if trial.state == "failed" else self.key(trial, rung)
        self.standings[rung].update(trial.number, key)
        has_arrived = key is not None and result_at(trial, rung) is not None
        (self.arrived[rung].add if has_arrived else self.arrived[rung].discard)(trial.number)
        is_here = trial.can_go_on and trial.epochs == rung
        self._waiting[rung].update(trial.number, key if is_here else None)

    def _compare_anew(self, trials: list[Trial], rung: int) -> None:
        goal, sample = trials[0].goal, trials[:: len(trials) // _MOST_RIVALS + 1]
        results = [epoch.metrics for trial in sample if (epoch := result_at(trial, rung))]
        self._rivals[rung] = np.array([goal.losses(m) for m in results if not goal.rank(m)[0]])
        if len(rivals := self._rivals[rung]):
            spread = np.subtract(*np.quantile(rivals, [0.9, 0.1], axis=0))
            self._spreads[rung] = np.where(spread > 0, spread, 1)
        self._compared[rung] = len(trials)
        for trial in trials:
            self._place(trial, rung)


def result_at(trial: Trial, rung: int) -> EpochFinished | None:
    """Its best epoch by then, if it has reached the rung or ended before it."""
    return trial.best_within(rung) if trial.epochs >= rung or trial.state == "complete" else None


def _agree(pairs: np.ndarray) -> bool:
    if len(pairs) < _LEAST_PAIRS or not np.ptp(pairs, axis=0).all():
        return False
    early, late = (np.sort(each).searchsorted(each) for each in pairs.T)
    return np.corrcoef(early, late)[0, 1] > _LEAST_CORRELATION
