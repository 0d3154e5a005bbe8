"""What an engine needs from whoever decides on the jobs."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from tunekit.contract import Job
from tunekit.ledger.events import TrialEvent

T = TypeVar("T")

PROCESS_DIED = "its process died, from a crash or a lack of memory"
NODE_LEFT = "a node left the cluster"
CANCELLED = "it was cancelled"
HUNG = "it hung, and gave no result within search.hang_timeout"


class JobSource(Protocol):
    """Decides what runs, and hears what came of it."""

    @property
    def expected_gpus(self) -> float:
        """What the next job is likely to ask for."""

    def next_job(self, node: str | None = None) -> Job | None:
        """Asked while a slot is free, most likely on `node`.

        None, when no job is running either, ends the run.
        """

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        """Take what a job reported, and say whether it goes on."""

    def cancels(self, job: Job) -> bool:
        """Asked often. A job that is cancelled ends at once, even within an epoch."""

    def hang_timeout(self, job: Job) -> float:
        """The seconds in which it has to report, from when its process began or last reported."""

    def lose(self, job: Job, reason: str) -> None:
        """The job ended without a word: it was cancelled or hung, or its process died."""

    def on_node_left(self) -> None:
        """A node has left. That may be known only after its jobs were lost."""


class FailFastSource:
    """A `JobSource` whose first error cancels all jobs, and is kept until they have ended.

    Ray Tune would take it for a trial's, or leave its actors running.
    """

    def __init__(self, director: JobSource) -> None:
        self._director = director
        self._error: Exception | None = None

    @property
    def expected_gpus(self) -> float:
        return self._director.expected_gpus

    def next_job(self, node: str | None = None) -> Job | None:
        return self._call(self._director.next_job, node)

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        return bool(self._call(self._director.advance, job, events))

    def cancels(self, job: Job) -> bool:
        return self._call(self._director.cancels, job) is not False

    def hang_timeout(self, job: Job) -> float:
        return self._director.hang_timeout(job)

    def lose(self, job: Job, reason: str) -> None:
        self._call(self._director.lose, job, reason)

    def on_node_left(self) -> None:
        self._director.on_node_left()

    def halt(self, error: Exception) -> None:
        self._error = self._error or error

    def raise_error(self) -> None:
        if self._error:
            raise self._error

    def _call(self, method: Callable[..., T], *arguments: object) -> T | None:
        try:
            return None if self._error else method(*arguments)
        except Exception as error:
            self.halt(error)
            return None
