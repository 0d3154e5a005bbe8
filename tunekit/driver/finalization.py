"""The jobs that the best trials still need once the search and its confirmation are over."""

import logging
from collections import Counter

from tunekit.contract import JobKind
from tunekit.driver.checkpoints import CheckpointManager
from tunekit.errors import TunekitError
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.strategy.schedulers.base import Plan

logger = logging.getLogger(__name__)

_MAX_REPAIRS = 3
"""A limit for each trial, since its weights may be deleted as fast as they are made."""


class Finalizer:
    """Chooses the jobs that the best trials still need once the confirmation is over.

    Args:
        delivers: Whether the trainer tests or exports its winner.
        illustrated: How many of the best trials get pictures.
    """

    def __init__(
        self, state: SearchState, checkpoints: CheckpointManager, delivers: bool, illustrated: int
    ) -> None:
        self._state = state
        self._checkpoints = checkpoints
        self._delivers = delivers
        self._illustrated = illustrated
        self._repairs = Counter[int]()

    def next_repair(self) -> Plan | None:
        """Return a plan that retrains a winner whose weights are gone, or resumes such a repair."""
        is_class = self._state.opened.is_class
        for trial in self._state.trials:
            is_unfinished = trial.epochs < trial.target or not is_class
            if trial.in_repair and trial.state == "paused" and is_unfinished:
                return Plan(trial.number, trial.target)
        winner = self._state.winner()
        if winner is None or self._state.delivery() or self._checkpoints.has_weights(winner):
            return None
        self._repairs[winner.number] += 1
        if self._repairs[winner.number] > _MAX_REPAIRS:
            raise TunekitError(f"the checkpoints of {winner} keep being lost or damaged")
        logger.warning("Training %s again, since it has won and its weights are gone", winner)
        return Plan(winner.number, winner.epochs if is_class else self._state.opened.epochs)

    def next_job(self) -> tuple[JobKind, Trial, int] | None:
        """Return the kind, the trial and the checkpoint's epoch of the next export or drawing."""
        state = self._state
        for rank, trial in enumerate(state.ranked()[: max(1, self._illustrated)]):
            assert trial.best is not None
            is_undelivered = rank == 0 and not (state.delivery() or state.failed_delivery())
            if is_undelivered and (self._delivers or self._checkpoints.has_files_to_deliver(trial)):
                return "deliver", trial, trial.best.epoch
            lacks_pictures = rank < self._illustrated and trial.illustrated != trial.best.epoch
            if lacks_pictures and self._checkpoints.has_weights(trial):
                return "illustrate", trial, trial.best.epoch
        return None
