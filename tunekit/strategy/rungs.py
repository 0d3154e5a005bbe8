"""The epochs after which trials are compared, and how the trials rank at each."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tunekit.ledger.events import EpochFinished
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Ranking, Trial

REDUCTION = 3
"""One in so many trials goes on from a rung, and the next rung has so many times the epochs."""

_STRICT_REDUCTION = 4
"""This replaces `REDUCTION` where the curves keep their order from the very start."""
_MOST_RUNGS, _MOST_TRUSTED_RUNGS = 5, 3
"""The lowest of four or five rungs often misleads about a training's end, so it is tested first."""
_LEAST_CORRELATION, _LEAST_PAIRS, _MOST_PAIRS = 0.75, 8, 20
_MOST_RIVALS, _RERANK_GROWTH = 500, 1.1


class SortKey(NamedTuple):
    """What ranks a trial at a rung. Lower is better. The middle two need several objectives."""

    excess: float
    """How far the trial is from meeting the constraints."""
    dominated: float
    """The share of its rivals that dominate it."""
    crowding: float
    """Minus its distance to the rivals that lead it in the first objective. This spreads promotions
    along the Pareto front."""
    loss: float


def rungs_for(epochs: int) -> list[int]:
    """Return the epochs after which trials are compared, ending with the last: 1, 3, 9 for 9."""
    rungs = [epochs]
    while (rung := round(epochs / REDUCTION ** len(rungs))) not in (0, rungs[0]):
        rungs.insert(0, rung)
    return rungs[-_MOST_RUNGS:]


def result_at(trial: Trial, rung: int) -> EpochFinished | None:
    """Return the trial's best epoch up to `rung`, if it has reached the rung or ended before it."""
    return trial.best_within(rung) if trial.epochs >= rung or trial.state == "complete" else None


class Rungs:
    """Where each trial stands at each rung, which is named by its epoch.

    `update` reads only the trials that have changed, so it costs the same in a search of any size.
    """

    def __init__(self, rungs: Sequence[int]) -> None:
        self.rankings = {rung: Ranking() for rung in rungs}
        """The trials as they stood at each rung. Those that have not come so far count too: one
        that is ahead already will stay so, since a score is that of the best epoch."""
        self.arrived = {rung: set[int]() for rung in rungs}
        """The trials that have reached each rung, or ended before it."""
        self.unfinished = Ranking()
        """The trials that wait, but were cut short or reached their rung without evaluating."""
        self._has_untrusted_rung = len(rungs) > _MOST_TRUSTED_RUNGS
        self.first = rungs[1] if self._has_untrusted_rung else rungs[0]
        """The lowest rung at which trials are stopped."""
        self._waiting = {rung: Ranking() for rung in rungs}
        self._rivals = {rung: np.empty((0, 0)) for rung in rungs}
        """With several objectives, the losses (rivals, objectives) that a trial is held to."""
        self._spreads = {rung: np.ones(1) for rung in rungs}
        self._size_when_reranked = dict.fromkeys(rungs, 0)
        self._changes_read = 0
        self._pairs_tested = 0

    def update(self, state: SearchState) -> None:
        """Take in what has changed in `state` since the last call."""
        for trial in state.changed_since(self._changes_read):
            is_short = trial.epochs < trial.target
            if not state.opened.is_class:  # A function waits only at a rung, with a checkpoint.
                is_at_rung = 0 < trial.epochs == trial.target < state.opened.epochs
                is_short = not (is_at_rung and trial.history[-1].is_resumable)
            is_unfinished = trial.can_go_on and (is_short or trial.value is None)
            self.unfinished.update(trial.number, () if is_unfinished else None)
            for rung in self.rankings:
                self._rank(trial, rung)
        self._changes_read = len(state.changes)
        if self._has_untrusted_rung:
            self._test_lowest_rung(state)
        if state.goal.others:
            for rung, ranking in self.rankings.items():
                if len(ranking) > self._size_when_reranked[rung] * _RERANK_GROWTH:
                    self._rerank([state.trials[number] for number in ranking], rung)

    def quota(self, rung: int) -> int:
        """Return how many of the best trials at `rung` go on."""
        if rung < self.first:
            return len(self.rankings[rung])
        keeps_order = len(self.rankings) == _MOST_RUNGS and self.first == min(self.rankings)
        return len(self.arrived[rung]) // (_STRICT_REDUCTION if keeps_order else REDUCTION)

    def waiting_among(self, count: int, rung: int) -> list[int]:
        """Return those of the `count` best trials at `rung` that wait there, best first."""
        position = self.rankings[rung].position
        return list(takewhile(lambda number: position(number) < count, self._waiting[rung]))

    def sort_key(self, trial: Trial, rung: int) -> SortKey | None:
        """Return what ranks `trial` at `rung`, or None if it has no score by then."""
        if (epoch := trial.best_within(rung)) is None:
            return None
        excess, loss = trial.goal.rank(epoch.metrics)
        dominated = distance = 0.0
        if len(rivals := self._rivals[rung]):
            losses = trial.goal.losses(epoch.metrics)
            dominated = float(np.mean((rivals <= losses).all(1) & (rivals < losses).any(1)))
            offsets = (rivals[rivals[:, 0] < loss] - losses) / self._spreads[rung]
            distance = float(np.linalg.norm(offsets, axis=1).min(initial=np.inf))
        return SortKey(excess, dominated, -distance, loss)

    def _test_lowest_rung(self, state: SearchState) -> None:
        """Let the lowest rung count if it put the first trials in the same order as the next did.

        That goes by the scores of those two epochs and not by the best so far, since the best of a
        trial that has not improved agrees with itself.
        """
        lowest, second, *_ = self.rankings
        if self._pairs_tested >= _MOST_PAIRS or self._pairs_tested == len(self.arrived[second]):
            return
        self._pairs_tested = len(self.arrived[second])
        trials = (state.trials[number] for number in sorted(self.arrived[second]))
        histories = [trial.history for trial in trials if trial.epochs >= second]
        histories.sort(key=lambda history: history[second - 1].time)
        pairs = [
            [history[rung - 1].metrics.get(state.goal.metric, np.nan) for rung in (lowest, second)]
            for history in histories[:_MOST_PAIRS]
        ]
        scores = np.reshape(pairs, (-1, 2))
        self.first = lowest if _ranks_agree(scores[~np.isnan(scores).any(1)]) else second

    def _rank(self, trial: Trial, rung: int) -> None:
        key = None if trial.state == "failed" else self.sort_key(trial, rung)
        self.rankings[rung].update(trial.number, key)
        if key is not None and result_at(trial, rung) is not None:
            self.arrived[rung].add(trial.number)
        else:
            self.arrived[rung].discard(trial.number)
        is_waiting = trial.can_go_on and trial.epochs == rung
        self._waiting[rung].update(trial.number, key if is_waiting else None)

    def _rerank(self, trials: list[Trial], rung: int) -> None:
        """Draw new rivals from `trials`, and rank all of them against those."""
        goal = trials[0].goal
        sample = trials[:: len(trials) // _MOST_RIVALS + 1]
        results = [epoch.metrics for trial in sample if (epoch := result_at(trial, rung))]
        self._rivals[rung] = np.array([goal.losses(m) for m in results if not goal.rank(m)[0]])
        if len(rivals := self._rivals[rung]):
            spread = np.subtract(*np.quantile(rivals, [0.9, 0.1], axis=0))
            self._spreads[rung] = np.where(spread > 0, spread, 1)
        self._size_when_reranked[rung] = len(trials)
        for trial in trials:
            self._rank(trial, rung)


def _ranks_agree(pairs: np.ndarray) -> bool:
    """Whether the two columns of `pairs` (n, 2) have a high rank correlation."""
    if len(pairs) < _LEAST_PAIRS or not np.ptp(pairs, axis=0).all():
        return False
    early, late = (np.sort(each).searchsorted(each) for each in pairs.T)
    return np.corrcoef(early, late)[0, 1] > _LEAST_CORRELATION
