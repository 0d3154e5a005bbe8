"""Which checkpoints a trial can resume from, and when its checkpoints and files are deleted."""

import logging

from tunekit.ledger.events import CheckpointsLost
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.trial import Trial
from tunekit.strategy.retention import Retention

logger = logging.getLogger(__name__)


class CheckpointManager:
    """Finds and deletes what trials have saved.

    Nothing is deleted before the ledger has recorded its loss, or what replaces it.
    """

    def __init__(self, ledger: Ledger, retention: Retention) -> None:
        self._ledger = ledger
        self._folder = ledger.folder
        self._retention = retention
        self._has_logged_eviction = False

    def start_epoch(self, trial: Trial, repair: bool) -> int:
        """Return the epoch whose checkpoint the trial's next job loads, or 0 to start over.

        A repair of a trial whose best checkpoint is gone starts before that epoch.
        """
        if any(epoch.starts_over for epoch in trial.history[-1:]):
            return 0
        if repair and trial.best and not self.has_weights(trial):
            return self._resumable_epoch(trial, trial.best.epoch - 1)
        return self._resumable_epoch(trial, trial.epochs)

    def has_weights(self, trial: Trial) -> bool:
        """Whether the checkpoint of the trial's best epoch still exists, or a function's files."""
        if not self._ledger.state.opened.is_class:
            had_checkpoint = bool(trial.kept_epoch and trial.kept_epoch.checkpoint_bytes)
            workspace = self._folder.workspace(trial.number)  # `tunekit clean` may have emptied it.
            lacks_files = trial.files_lost or (trial.files_bytes and not workspace.size())
            return not lacks_files and (not had_checkpoint or self.exported_epoch(trial) > 0)
        epoch = trial.best.epoch if trial.best else 0
        return epoch not in trial.lost and self._folder.has_checkpoint(trial.number, epoch)

    def has_files(self, trial: Trial) -> bool:
        """Whether the trial's working folder holds anything, even just an empty folder."""
        return any(self._folder.workspace(trial.number).folder.glob("*"))

    def has_files_to_deliver(self, winner: Trial) -> bool:
        """Whether the winner has files for `winner/`, or that folder holds an earlier winner's."""
        has_files = winner.files_bytes > 0 or self.exported_epoch(winner) > 0
        return has_files or self._folder.has(self._folder.winner)

    def exported_epoch(self, winner: Trial) -> int:
        """Return the epoch of the checkpoint that goes with a function's files, or 0."""
        kept = winner.kept_epoch
        if self._ledger.state.opened.is_class or kept is None or kept.epoch in winner.lost:
            return 0
        return kept.epoch if self._folder.has_checkpoint(winner.number, kept.epoch) else 0

    def delete_unneeded(self, trial: Trial) -> None:
        """Delete the checkpoints that the trial's latest report has made needless."""
        if trial.state != "failed":  # Its weights may be all that is left of hours of work.
            best = trial.kept_epoch.epoch if trial.kept_epoch and trial.rerun_of is None else None
            self._folder.drop_checkpoints(trial.number, trial.epochs, best, trial.latest_kept)
        if trial.state != "running":
            self.enforce_disk_limit()

    def enforce_disk_limit(self) -> None:
        """Delete what the least promising trials have saved, until the rest fits `search.disk`."""
        if not (trials := self._retention.to_evict()):
            return
        if not self._has_logged_eviction:
            logger.info("search.disk is full, so the least promising trials lose what they saved")
            self._has_logged_eviction = True
        lost = (
            CheckpointsLost(trial=t.number, epochs=sorted(t.checkpoints()), files=t.files_bytes > 0)
            for t in trials
        )
        self._ledger.record(*lost)
        for trial in trials:
            self.discard(trial)

    def discard(self, trial: Trial) -> None:
        """Delete the trial's checkpoints, and all that it has written into its working folder."""
        self._folder.discard(trial.number)

    def _resumable_epoch(self, trial: Trial, until: int) -> int:
        since = self._ledger.state.opened.time
        just_saved = until == trial.epochs and any(
            epoch.checkpoint_bytes and epoch.time > since for epoch in trial.history[-1:]
        )
        epoch = self._folder.latest_checkpoint(trial.number, until, just_saved)
        return self._resumable_epoch(trial, epoch - 1) if epoch in trial.lost else epoch
