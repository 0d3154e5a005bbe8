"""Notices when trials write to one file after all, through a link or an absolute path."""

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tunekit.adapters.downloads import is_a_request
from tunekit.adapters.overlay import WEIGHTS, project_files
from tunekit.data.cache import file_digest
from tunekit.data.storage import Stamp
from tunekit.ledger.events import TrialEvent
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial

_MAX_REPORTED_FILES = 20
_MAX_DIGESTED_BYTES = 2**20
_MAX_REMEMBERED_FILES = 10_000
_LOG = re.compile(r"\.(log|out|err|txt|jsonl)$|tfevents")
"""Other programs add to such files while a search runs, as an editor saves a notebook."""
_CLOCK_SLACK = 0.02
"""Files are stamped by a clock that runs up to a tick behind."""


@dataclass(frozen=True, kw_only=True)
class SharedWrite(TrialEvent):
    """A job has written to a file that other trials can reach. The driver does not record this."""

    file: str
    version: str | None
    """A value that is equal for trials that wrote the same, or None for a file of the user's."""
    changed_at: float | None = None
    """If the job may not be the writer, the time of the write, in seconds since 1970."""


class WriteWatcher:
    """Watches one job: the large files that it has links to, and those that it saves and reloads.

    Args:
        linked: The originals of the links.
        allowed: The folders that are the trial's own, or that all trials are meant to write to.
        project: The user's working directory.
        search_began: The start of this run, in seconds since 1970. Later files are not watched.
    """

    def __init__(
        self, linked: Collection[str], allowed: Collection[Path], project: Path, search_began: float
    ) -> None:
        stamps = ((file, Stamp.of(file)) for file in linked)
        self._linked = {f: s for f, s in stamps if s and s.nanoseconds < search_began * 1e9}
        self._allowed = allowed
        self._project = project
        self._began = time.time() - _CLOCK_SLACK
        self._saved: set[str] = set()
        self._reloaded: set[str] = set()
        self._reported = 0
        self.has_fetched = False
        """Whether the job has made a request for a file."""
        _watchers()[:] = [self]

    def take(self, trial: int) -> Iterator[SharedWrite]:
        """Yield the shared writes since the last call."""
        for file, before in self._linked.items():
            now = Stamp.of(file)
            is_a_log = now and now.size > before.size and _LOG.search(file)
            if now != before and not (is_a_log or file.endswith(".ipynb")):
                yield SharedWrite(trial=trial, file=file, version=None)
        reloaded, self._reloaded = self._reloaded, set()
        for path in (Path(file).resolve() for file in sorted(reloaded)):
            if self._reported < _MAX_REPORTED_FILES and (version := self._version(path, trial)):
                self._reported += 1
                yield SharedWrite(trial=trial, file=str(path), version=version)
        self._reloaded.clear()  # Taking a digest is a read too.

    def changed_weights(self, trial: int) -> Iterator[SharedWrite]:
        """Yield the weights in the project that have changed during the job, whoever wrote them.

        Only their times show the writes of other processes, and of libraries such as safetensors.
        """
        for file in project_files(self._project, self._allowed):
            stamp = Stamp.of(file) if file.endswith(WEIGHTS) else None
            if stamp and self._began < (changed_at := stamp.nanoseconds / 1e9) <= time.time():
                with suppress(OSError):
                    is_small = stamp.size <= _MAX_DIGESTED_BYTES
                    version = file_digest(Path(file)) if is_small else str(changed_at)
                    yield SharedWrite(
                        trial=trial, file=file, version=version, changed_at=changed_at
                    )

    def note_open(self, file: str, flags: int) -> None:
        """Take note that the job opens `file` with the `flags` of `os.open`.

        torch saves without Python's knowledge, so for weights the file's time has to tell.
        """
        if flags & os.O_TRUNC and len(self._saved) < _MAX_REMEMBERED_FILES:
            self._saved.add(file)
        elif flags & os.O_ACCMODE == os.O_RDONLY and (
            file in self._saved or file.endswith(WEIGHTS)
        ):
            stamp = Stamp.of(file)
            if stamp and self._began < stamp.nanoseconds / 1e9 < time.time() + 1:
                self._reloaded.add(file)

    def _version(self, file: Path, trial: int) -> str | None:
        """Return what tells this trial's version of `file` from another's, or None if harmless.

        Trials that download one file at once write the same, and do each other no harm.
        """
        if any(map(file.is_relative_to, self._allowed)) or not file.is_file():
            return None
        is_near = file.is_relative_to(self._project)
        parts = file.relative_to(self._project).parts if is_near else file.parts
        if any(part.startswith(".") for part in parts):  # Libraries keep their caches there.
            return None
        with suppress(OSError):
            return f"trial {trial}" if is_near and file.suffix in WEIGHTS else file_digest(file)
        return None


@cache
def _watchers() -> list[WriteWatcher]:
    """Return the list that holds the present job's watcher.

    An audit hook cannot be removed, so one serves all the jobs of a process.
    """
    watchers: list[WriteWatcher] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            for watcher in watchers:
                watcher.note_open(os.fsdecode(arguments[0]), arguments[2])
        elif is_a_request(event, arguments):
            for watcher in watchers:
                watcher.has_fetched = True

    sys.addaudithook(hook)
    return watchers


class SharedFiles:
    """The driver's record of which trials have written to which files."""

    def __init__(self) -> None:
        self._writes = defaultdict[str, list[tuple[set[int], str | None]]](list)
        """For each write to a file, the configurations that may have made it, and its version."""
        self._writers = defaultdict[str, set[int]](set)

    def record_write(self, write: SharedWrite, state: SearchState) -> list[Trial]:
        """Record `write`, and return the trials whose scores can no longer be trusted."""
        if write.version is None:  # Every running job has a link to it.
            suspects = _running_at(time.time(), state)
        elif write.changed_at is None:
            suspects = [state.trial(write.trial)]
        else:
            suspects = _running_at(write.changed_at, state)
        configurations = {t.number if t.rerun_of is None else t.rerun_of for t in suspects}
        writers = self._writers[write.file]
        writers.update(trial.number for trial in suspects)
        writes = self._writes[write.file]
        writes.append((configurations, write.version))
        # One configuration may write a file again and again, and several may write the same.
        clashes = any(
            configurations.isdisjoint(others) and version != write.version
            for others, version in writes
        )
        if not (clashes or write.version is None):
            return []
        return [trial for trial in map(state.trial, sorted(writers)) if trial.state != "failed"]


def _running_at(moment: float, state: SearchState) -> list[Trial]:
    """Return the trials that may have been running then. No trial that was is left out."""
    return [
        trial
        for trial in [*state.trials, *state.reruns]
        if trial.state == "running" or (trial.spans and trial.changed > moment - _CLOCK_SLACK)
    ]
