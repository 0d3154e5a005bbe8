"""What is still to be done for the best trials, once the search and its confirmation are over."""

import logging
from collections import Counter

from tunekit.contract import JobKind
from tunekit.driver.checkpoints import CheckpointManager
from tunekit.errors import TunekitError
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.strategy.schedulers.base import Plan

logger = logging.getLogger(__name__)

_MOST_REPAIRS = 3
"""Of one trial, whose weights may be deleted as fast as they are made."""


class Closing:
    def __init__(
        self, state: SearchState, keeper: CheckpointManager, delivers: bool, illustrated: int
    ):
        self._state, self._keeper = state, keeper
        self._delivers, self._illustrated = delivers, illustrated
        self._repairs = Counter[int]()

    def repair(self) -> Plan | None:
        """One that was cut short, or one for a winner whose weights are gone."""
        pausable = self._state.opened.pausable
        for trial in self._state.trials:
            is_short = trial.epochs < trial.target or not pausable
            if trial.in_repair and trial.state == "paused" and is_short:
                return Plan(trial.number, trial.target)
        winner = self._state.winner()
        if winner is None or self._state.delivery() or self._keeper.has_weights(winner):
            return None
        self._repairs[winner.number] += 1
        if self._repairs[winner.number] > _MOST_REPAIRS:
            raise TunekitError(f"the checkpoints of {winner} keep being lost or damaged")
        logger.warning("Training %s again, since it has won and its weights are gone", winner)
        return Plan(winner.number, winner.epochs if pausable else self._state.opened.epochs)

    def next_use(self) -> tuple[JobKind, Trial, int] | None:
        """With the epoch whose weights it uses."""
        state = self._state
        for place, trial in enumerate(state.ranked()[: max(1, self._illustrated)]):
            assert trial.best is not None
            is_due = place == 0 and not (state.delivery() or state.failed_delivery())
            if is_due and (self._delivers or self._keeper.has_something_to_ship(trial)):
                return "deliver", trial, trial.best.epoch
            is_wanted = place < self._illustrated and trial.illustrated != trial.best.epoch
            if is_wanted and self._keeper.has_weights(trial):
                return "illustrate", trial, trial.best.epoch
        return None
