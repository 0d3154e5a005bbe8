"""What an adapter does for a job, and what the engine does for an adapter."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from tunekit.adapters.recording import ScoreTracker, TrialRecorder
from tunekit.contract import Checkpoint, Context, Job, Metrics
from tunekit.goal import Goal


@dataclass(frozen=True, kw_only=True)
class EpochResult:
    """What one epoch gave. Epochs count from 1."""

    epoch: int
    metrics: Metrics
    seconds: float
    steps: list[tuple[int, Metrics]] = field(default_factory=list)
    """The values that were logged within the epoch, each with its step."""
    checkpoint_bytes: int = 0
    """The size of the epoch's checkpoint, or 0 if none was saved."""
    starts_over: bool = False
    """Whether the code would not go on from that checkpoint."""


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """How a job's training ended."""

    last_epoch: EpochResult | None
    """The job's last epoch, if it is to be reported together with the end of the job."""
    state: Literal["paused", "complete", "pruned"]
    is_cut_off: bool = False
    """Whether the code was stopped because it reported without end."""


class JobSession(Protocol):
    """The job that an adapter runs, and the engine's services to it."""

    job: Job
    goal: Goal
    context: Context
    recorder: TrialRecorder
    scores: ScoreTracker

    def end_set_up(self) -> None:
        """Take note that the code is ready to train. Only the first call counts."""

    def report(self, result: EpochResult) -> None:
        """Wait until the driver has recorded an epoch. This does not return if the job stops."""

    def save_state(self, state: Callable[[], Checkpoint], epoch: int, force: bool) -> int:
        """Save a checkpoint if one is due or forced, and return its bytes, or else 0."""

    def save_and_report(
        self, result: EpochResult, state: Callable[[], Checkpoint], is_best: bool, is_last: bool
    ) -> None:
        """Checkpoint and report an epoch of a class, now or together with later epochs.

        The job's last epoch is reported with its end. This does not return if the job stops.
        """

    def load_state(self) -> dict[str, Any] | Path:
        """Return the job's checkpoint: a state with its tensors on the CPU, or unpacked files."""

    def standing_in_for_tune(self, stand_in: object) -> AbstractContextManager[object]:
        """Return a block in which `tune.report` and its kin pass their calls on to `stand_in`."""

    def checkpoint_bytes(self) -> int:
        """Return the size of the job's checkpoint."""

    def export_checkpoint(self, folder: Path) -> None:
        """Put a copy of the job's checkpoint into `folder`."""


class Adapter(ABC):
    """Runs one kind of trainer for one job, in the job's own process and folder.

    The methods other than `train` are called in jobs that start from a trial's best epoch.
    """

    def __init__(self, session: JobSession) -> None:
        self.session = session

    @abstractmethod
    def train(self) -> TrainingResult:
        """Train from the job's start to its stop, and report each epoch but the last."""

    def illustrate(self) -> None:
        """Log pictures of what the trial has learned. By default there are none."""
        return

    def export(self, folder: Path) -> None:
        """Make `folder`, and write the winner's model into it. By default there is none."""
        return

    def test(self) -> object:
        """Return the winner's metrics on the test split, or None."""
        return None

    def _epoch_result(self, epoch: int, metrics: Metrics, began: float) -> EpochResult:
        """Close an epoch that began when `time.perf_counter()` was `began`."""
        return EpochResult(
            epoch=epoch,
            metrics=metrics,
            seconds=round(time.perf_counter() - began, 4),
            steps=self.session.recorder.take_steps(),
        )
