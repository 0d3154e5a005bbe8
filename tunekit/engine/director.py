"""What an engine needs from whoever decides on the jobs."""

from collections.abc import Sequence
from typing import Protocol

from tunekit.contract import Job
from tunekit.ledger.events import TrialEvent

PROCESS_DIED = "its process died, from a crash or a lack of memory"
CANCELLED = "it was cancelled"


class Director(Protocol):
    """Decides what runs, and hears what came of it."""

    def next_job(self) -> Job | None:
        """Asked while a slot is free. None, when no job is running either, ends the run."""

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        """Take what a job reported, and say whether it goes on."""

    def cancels(self, job: Job) -> bool:
        """Asked often. A job that is cancelled ends at once, even within an epoch."""

    def lose(self, job: Job, reason: str) -> None:
        """The job ended without a word: it was cancelled, or its process died."""
