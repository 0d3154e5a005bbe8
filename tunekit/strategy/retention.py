"""Chooses whose checkpoints and files go when they take more disk space than they may."""

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.strategy.rungs import Rungs

_PROTECTED_LEADERS = 10
"""So many leaders go last, since a confirmation may pick one of them."""
_LOW_WATER = 0.95
"""Going a little below the budget keeps the next jobs from sorting all trials again."""


class Retention:
    """Keeps the trials that are not running within `budget` bytes."""

    def __init__(self, budget: int, rungs: Rungs, state: SearchState) -> None:
        self._budget = budget
        self._rungs = rungs
        self._state = state
        self._bytes: dict[int, int] = {}
        """The size of each trial that is not running and has checkpoints or files, by number."""
        self._total = self._changes_read = 0

    def to_evict(self) -> list[Trial]:
        """Return the trials whose checkpoints and files are to go, the least promising first.

        The winner is never among them, even if it is over the budget alone.
        """
        self._update()
        if self._total <= self._budget:
            return []
        chosen = []
        left = self._total
        winner = self._state.winner()
        for trial in self._least_promising_first():
            if left > self._budget * _LOW_WATER and trial is not winner:
                chosen.append(trial)
                left -= self._bytes[trial.number]
        return chosen

    def _update(self) -> None:
        state = self._state
        for trial in [*state.changed_since(self._changes_read), *state.reruns]:
            self._total -= self._bytes.pop(trial.number, 0)
            if size := _size_of(trial):
                self._bytes[trial.number] = size
                self._total += size
        self._changes_read = len(state.changes)

    def _least_promising_first(self) -> list[Trial]:
        state, rankings = self._state, self._rungs.rankings
        self._rungs.update(state)
        protected = [trial.number for trial in state.leaders(_PROTECTED_LEADERS)] + [0]

        def priority(trial: Trial) -> tuple[int, float]:
            if trial.state == "failed" or trial.rerun_of is not None:
                return 0, 0
            if trial.number in protected:
                return 4, -protected.index(trial.number)
            if trial.state == "complete" or trial.pruned_by_scheduler:
                return 1, 0
            if trial.number in (rivals := rankings.get(trial.epochs) or ()):
                return 2, -rankings[trial.epochs].position(trial.number) / len(rivals)
            return 3, 0  # It was cut short, and goes on as soon as a slot is free.

        return sorted(map(state.trial, self._bytes), key=priority)


def _size_of(trial: Trial) -> int:
    """Return the bytes that could be freed. A rerun keeps only its files once it has ended."""
    if trial.rerun_of is not None:
        return 0 if trial.state in ("running", "paused") else trial.files_bytes
    return 0 if trial.state == "running" else trial.files_bytes + sum(trial.checkpoints().values())
