"""Chooses whose checkpoints and files go when they take more room than they may."""

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.strategy.rungs import Rungs

_FAVOURITES = 10
"""So many leaders go last, since a confirmation may pick one of them."""
_LOW_WATER = 0.95
"""Going a little below the budget spares the next jobs from sorting all trials again."""


class Retention:
    def __init__(self, budget: int, ladder: Rungs, state: SearchState) -> None:
        self._budget, self._ladder, self._state = budget, ladder, state
        self._bytes: dict[int, int] = {}
        """For each trial that is not running, and has checkpoints or files."""
        self._total = self._read = 0

    def to_evict(self) -> list[Trial]:
        """Never the winner, even if it is over the budget alone."""
        self._follow()
        if self._total <= self._budget:
            return []
        chosen, left, winner = [], self._total, self._state.winner()
        for trial in self._least_promising_first():
            if left > self._budget * _LOW_WATER and trial is not winner:
                chosen.append(trial)
                left -= self._bytes[trial.number]
        return chosen

    def _follow(self) -> None:
        state = self._state
        for trial in [*map(state.trial, set(state.changes[self._read :])), *state.reruns]:
            self._total -= self._bytes.pop(trial.number, 0)
            if size := _size_of(trial):
                self._bytes[trial.number] = size
                self._total += size
        self._read = len(state.changes)

    def _least_promising_first(self) -> list[Trial]:
        state, standings = self._state, self._ladder.standings
        self._ladder.follow(state)
        favourites = [trial.number for trial in state.leaders(_FAVOURITES)] + [0]

        def promise(trial: Trial) -> tuple[int, float]:
            if trial.state == "failed" or trial.rerun_of is not None:
                return 0, 0
            if trial.number in favourites:
                return 4, -favourites.index(trial.number)
            if trial.state == "complete" or trial.pruned_by_scheduler:
                return 1, 0
            if trial.number in (rivals := standings.get(trial.epochs) or ()):
                return 2, -standings[trial.epochs].place(trial.number) / len(rivals)
            return 3, 0  # It was cut short, and goes on as soon as a slot is free.

        return sorted(map(state.trial, self._bytes), key=promise)


def _size_of(trial: Trial) -> int:
    """Return the bytes that could be freed. A rerun keeps only its files once it has ended."""
    if trial.rerun_of is not None:
        return 0 if trial.state in ("running", "paused") else trial.files_bytes
    return 0 if trial.state == "running" else trial.files_bytes + sum(trial.checkpoints().values())
