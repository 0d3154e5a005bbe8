"""What the driver has to hear of the files that a job writes."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tunekit.contract import Job
from tunekit.data.storage import Stamp
from tunekit.engine.job_config import JobConfig
from tunekit.engine.shared_files import WriteWatcher
from tunekit.ledger.events import EpochFinished, JobEnded, TrialEvent


class JobFiles:
    """Follows the working folder of a job, from within the job's process."""

    def __init__(self, job: Job, assignment: JobConfig) -> None:
        self._job, self._assignment = job, assignment
        self._workspace = assignment.workspace(job.trial)
        self._early: dict[Path, Stamp] | None = None
        self._watcher = None
        if assignment.has_own_code:
            linked = self._workspace.loan().watched
            allowed = [assignment.folder.path, self._workspace.root, *assignment.shared_places()]
            self._watcher = WriteWatcher(linked, allowed, assignment.working_dir, assignment.began)

    def end_set_up(self) -> None:
        """Note what has been written before the first epoch, which may be a download."""
        if self._early is None:
            self._early = self._workspace.written() if self._job.start == 0 else {}

    def with_news(self, events: list[TrialEvent]) -> list[TrialEvent]:
        """Add the size of the trial's files to `events`, and put any shared writes before them."""
        if self._watcher is None:
            return events
        size = self._workspace.size()
        sized = [
            replace(event, files_bytes=size)
            if isinstance(event, EpochFinished | JobEnded)
            else event
            for event in events
        ]
        return [*self._watcher.take(self._job.trial), *sized]

    def with_final_news(self, events: list[TrialEvent]) -> list[TrialEvent]:
        """Do the same once the job has ended. One that went well first shares its downloads."""
        ends = [event.state for event in events if isinstance(event, JobEnded)]
        is_sound = "complete" in ends or "paused" in ends
        if self._watcher and is_sound and self._job.start == self._assignment.context.rank == 0:
            early = {file for file, stamp in (self._early or {}).items() if Stamp.of(file) == stamp}
            with suppress(OSError):  # The next trial then downloads for itself.
                self._assignment.downloads.learn_from(self._workspace, early, self._job.searched)
        return self.with_news(events)

    def hand_over(self, winner: Path) -> None:
        """Add all that the trial has written to the folder `winner`."""
        self._assignment.downloads.remove_from(self._workspace)
        self._workspace.copy_to(winner)
