"""What an engine needs from whoever decides on the jobs."""

from collections.abc import Sequence
from typing import Protocol

from tunekit.contract import Job
from tunekit.ledger.events import TrialEvent

PROCESS_DIED = "its process died, from a crash or a lack of memory"
NODE_LEFT = "a node left the cluster"
CANCELLED = "it was cancelled"


class Director(Protocol):
    """Decides what runs, and hears what came of it."""

    @property
    def usual_gpus(self) -> float:
        """What the next job is likely to ask for."""

    def next_job(self, node: str | None = None) -> Job | None:
        """Asked while a slot is free, most likely on `node`.

        None, when no job is running either, ends the run.
        """

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        """Take what a job reported, and say whether it goes on."""

    def cancels(self, job: Job) -> bool:
        """Asked often. A job that is cancelled ends at once, even within an epoch."""

    def lose(self, job: Job, reason: str) -> None:
        """The job ended without a word: it was cancelled, or its process died."""

    def excuse_losses(self) -> None:
        """A node has left. That may be known only after its jobs were lost."""
