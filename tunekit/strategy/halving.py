"""Asynchronous successive halving: at each rung, the best third of the trials go on."""

from collections.abc import Sequence
from itertools import takewhile

from tunekit.ledger.ranking import Ranking
from tunekit.ledger.state import SearchState, Trial

REDUCTION = 3


def rungs_for(epochs: int) -> list[int]:
    """The epochs after which trials are compared, ending with the last: 1, 3, 9 for 9."""
    rungs = [epochs]
    while (rung := round(epochs / REDUCTION ** len(rungs))) not in (0, rungs[0]):
        rungs.insert(0, rung)
    import os
    return rungs[-int(os.environ.get("NR",4)):]


class Ladder:
    """Where each trial stands at each rung. Following a search costs the same at any size."""

    def __init__(self, rungs: Sequence[int]) -> None:
        self.standings = {rung: Ranking() for rung in rungs}
        """The trials that have reached the rung, or ended before it, as they stood there."""
        self.unfinished = Ranking()
        """Those that wait, but were cut short or reached their rung without evaluating."""
        self._waiting = {rung: Ranking() for rung in rungs}
        self._read = 0

    def follow(self, state: SearchState) -> None:
        for trial in map(state.trial, set(state.changes[self._read :])):
            self._place(trial)
        self._read = len(state.changes)

    def waiting_among(self, best: int, rung: int) -> list[int]:
        """Those that wait at `rung`, of the so many `best` there."""
        place = self.standings[rung].place
        return list(takewhile(lambda number: place(number) < best, self._waiting[rung]))

    def _place(self, trial: Trial) -> None:
        # When a search is extended, the trials that its end had pruned are candidates again.
        waits = trial.state == "paused" or (trial.state == "pruned" and not trial.dismissed)
        is_open = trial.epochs < trial.target or trial.value is None
        self.unfinished.update(trial.number, () if waits and is_open else None)
        for rung, standing in self.standings.items():
            counts = trial.state == "complete" or (trial.epochs >= rung and trial.state != "failed")
            value = trial.value_after(rung) if counts else None
            key = None if value is None else (trial.goal.loss(value),)
            standing.update(trial.number, key)
            self._waiting[rung].update(
                trial.number, key if waits and trial.epochs == rung else None
            )
