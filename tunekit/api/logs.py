"""`tunekit.logs`: what trials have printed and reported."""

import io
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal

from tunekit.api.show import open_search_now, require_trial
from tunekit.driver.specs import PathLike
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.folders import VersionedFolder
from tunekit.ledger.trial import Trial
from tunekit.report.formatting import format_scores

_POLL_SECONDS = 0.5
_LONGEST_LINE_BYTES = 2**20


@dataclass(frozen=True)
class LogLine:
    """A line that a trial has printed, or that says how far it has come."""

    trial: int
    """The trial's number, which is negative for a rerun of a confirmation."""
    source: Literal["output", "ledger"]
    text: str


def logs(folder: PathLike, trial: int | None = None, follow: bool = False) -> Iterator[LogLine]:
    """Yield the output of a search's trials, each followed by its scores and its end.

    Args:
        trial: The only trial to show.
        follow: Whether to go on yielding new lines until the search, or that trial, has ended.
    """
    readers: dict[int, _TrialReader] = {}
    while True:
        began = time.monotonic()
        found, state, running = open_search_now(folder)
        goes_on = follow and running
        trials = [t for t in (*state.trials, *state.reruns) if trial in (None, t.number)]
        if trial is not None and not trials and not goes_on:
            require_trial(state, trial)
        for each in trials:
            reader = readers.setdefault(each.number, _TrialReader())
            yield from reader.read(found, each, may_grow=goes_on)
        has_ended = any(t.state != "running" and not t.can_go_on for t in trials)
        if not goes_on or (trial is not None and has_ended):
            return
        time.sleep(max(_POLL_SECONDS, time.monotonic() - began))


class _TrialReader:
    """Remembers how much of one trial has been shown."""

    def __init__(self) -> None:
        self._offset = self._epochs = 0
        self._shown: tuple[int, str] | None = None

    def read(self, folder: SearchFolder, trial: Trial, may_grow: bool) -> Iterator[LogLine]:
        """Yield what is new. A line without its end waits, if the trial is still writing it."""
        before, self._shown = self._shown, (trial.revision, trial.state)
        if may_grow and trial.state != "running" and before == self._shown:
            return
        with _open_output(folder, trial.number) as stream:
            stream.seek(self._offset)
            while line := stream.readline(_LONGEST_LINE_BYTES):
                is_whole = line.endswith(b"\n") or len(line) == _LONGEST_LINE_BYTES
                if may_grow and trial.state == "running" and not is_whole:
                    break
                self._offset += len(line)
                yield LogLine(trial.number, "output", line.decode(errors="replace").rstrip("\r\n"))
        for epoch in trial.history[self._epochs :]:
            text = f"epoch {epoch.epoch}: {format_scores(epoch.metrics)}"
            yield LogLine(trial.number, "ledger", text)
        self._epochs = trial.epochs
        if trial.state != "running" and (before is None or before[1] != trial.state):
            reason = trial.error or trial.caution
            text = f"{trial.state}: {reason}" if reason else trial.state
            yield LogLine(trial.number, "ledger", text)


def _open_output(folder: SearchFolder, trial: int) -> BinaryIO:
    file = folder.output(trial)
    if isinstance(folder, VersionedFolder) or not file.exists():
        return io.BytesIO(folder.read(file) or b"")
    return file.open("rb")
