"""Tells the driver of the files that a job writes, and passes on its downloads."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tunekit.contract import Job
from tunekit.data.storage import Stamp
from tunekit.engine.job_config import JobConfig
from tunekit.engine.shared_files import WriteWatcher
from tunekit.ledger.events import EpochFinished, JobEnded, TrialEvent

_MAX_LOG_BYTES = 16 * 2**20


class JobFiles:
    """Follows the working folder of a job, from within the job's process."""

    def __init__(self, job: Job, config: JobConfig) -> None:
        self._job = job
        self._config = config
        self._workspace = config.workspace(job.trial)
        self._set_up_files: dict[Path, Stamp] | None = None
        self._watcher = None
        if config.has_own_code:
            linked = self._workspace.overlay().watched
            allowed = [config.folder.path, self._workspace.root, *config.shared_places()]
            self._watcher = WriteWatcher(linked, allowed, config.working_dir, config.began)

    def end_set_up(self) -> None:
        """Note what has been written before the first epoch, which may be a download."""
        if self._set_up_files is None:
            self._set_up_files = self._workspace.written() if self._job.start == 0 else {}

    def annotate(self, events: list[TrialEvent]) -> list[TrialEvent]:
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

    def annotate_last(self, events: list[TrialEvent]) -> list[TrialEvent]:
        """Annotate the job's last report. A first job that went well also shares its downloads."""
        ends = [event.state for event in events if isinstance(event, JobEnded)]
        is_sound = "complete" in ends or "paused" in ends
        is_first = self._job.start == 0 and self._config.context.rank == 0
        if self._watcher and is_sound and is_first:
            stamps = (self._watcher.has_fetched and self._set_up_files) or {}
            fetched = {file for file, stamp in stamps.items() if Stamp.of(file) == stamp}
            with suppress(OSError):  # The next trial then downloads for itself.
                self._config.downloads.learn_from(self._workspace, fetched, self._job.searched)
        events = self.annotate(events)  # First, or the reads below would count as the job's.
        changed = self._watcher.changed_weights(self._job.trial) if self._watcher else ()
        return [*changed, *events]

    @contextmanager
    def keeping_logs(self) -> Iterator[None]:
        """Restore the small files that the block cuts short, as a trainer's constructor may."""
        written = self._workspace.written() if self._watcher else {}
        with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch:
            small = (file for file, stamp in written.items() if stamp.size <= _MAX_LOG_BYTES)
            copies = {file: shutil.copy2(file, f"{scratch}/{n}") for n, file in enumerate(small)}
            try:
                yield
            finally:
                for file, copy in copies.items():
                    if (now := Stamp.of(file)) and now.size < written[file].size:
                        file.unlink()  # The trainer may still have it open.
                        shutil.copy2(copy, file)

    def copy_to_winner(self, winner: Path) -> None:
        """Add all that the trial has written to the folder `winner`."""
        self._config.downloads.remove_from(self._workspace)
        self._workspace.copy_to(winner)
