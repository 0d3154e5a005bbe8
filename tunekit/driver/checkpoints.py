"""The driver's care of checkpoints and files. None goes before the ledger has the news of it."""

import logging

from tunekit.ledger.events import CheckpointsLost
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.trial import Trial
from tunekit.strategy.retention import Retention

logger = logging.getLogger(__name__)


class CheckpointManager:
    def __init__(self, ledger: Ledger, retention: Retention) -> None:
        self._ledger, self._folder, self._retention = ledger, ledger.folder, retention
        self._has_told = False

    def resumable_epoch(self, trial: Trial, until: int) -> int:
        since = self._ledger.state.opened.time
        just_saved = until == trial.epochs and any(
            epoch.checkpoint_bytes and epoch.time > since for epoch in trial.history[-1:]
        )
        epoch = self._folder.latest_checkpoint(trial.number, until, just_saved)
        return self.resumable_epoch(trial, epoch - 1) if epoch in trial.lost else epoch

    def has_weights(self, trial: Trial) -> bool:
        """Whether the checkpoint of its best epoch still exists, or what a function has saved."""
        if not self._ledger.state.opened.pausable:
            return not trial.files_lost
        epoch = trial.best.epoch if trial.best else 0
        return epoch not in trial.lost and self._folder.has_checkpoint(trial.number, epoch)

    def tidy(self, trial: Trial) -> None:
        if trial.state != "failed":  # Its weights may be all that is left of hours of work.
            best = trial.best.epoch if trial.best and trial.rerun_of is None else None
            self._folder.drop_checkpoints(trial.number, trial.epochs, best, trial.latest_kept)
        if trial.state != "running":
            self.keep_to_the_budget()

    def keep_to_the_budget(self) -> None:
        if not (trials := self._retention.to_evict()):
            return
        if not self._has_told:
            logger.info("search.disk is full, so the least promising trials lose what they saved")
            self._has_told = True
        lost = (
            CheckpointsLost(trial=t.number, epochs=sorted(t.checkpoints()), files=t.files_bytes > 0)
            for t in trials
        )
        self._ledger.record(*lost)
        for trial in trials:
            self.discard(trial)

    def discard(self, trial: Trial) -> None:
        """Delete its checkpoints, and all that it has written into its working folder."""
        self._folder.workspace(trial.number).remove()
        self._folder.drop_checkpoints(trial.number, trial.epochs, best=None, resumable=0)

    def has_something_to_ship(self, winner: Trial) -> bool:
        """Whether it has files for `winner/`, or that folder holds those of an earlier winner."""
        return winner.files_bytes > 0 or self._folder.has(self._folder.winner)
