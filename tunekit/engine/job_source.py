"""What an engine needs from whoever decides on the jobs."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from tunekit.contract import Job
from tunekit.ledger.events import TrialEvent

T = TypeVar("T")

# The reasons for which a job is lost, as the user reads them.
PROCESS_DIED = "its process died, from a crash or a lack of memory"
NODE_LEFT = "a node left the cluster"
CANCELLED = "it was cancelled"
HUNG = "it hung, and gave no result within search.hang_timeout"


class JobSource(Protocol):
    """Decides what runs, and hears what came of it."""

    @property
    def expected_gpus(self) -> float:
        """The GPUs that each worker of the next job is likely to ask for."""

    def next_job(self, node: str | None = None) -> Job | None:
        """Return a job for a free slot, which is most likely on `node`.

        None, when no job is running either, ends the run.
        """

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        """Take what a job reported, and return whether it goes on."""

    def cancels(self, job: Job) -> bool:
        """Whether the job has to end at once, even within an epoch. This is asked often."""

    def hang_timeout(self, job: Job) -> float:
        """Return the seconds that a job has to report, since its process began or last reported."""

    def lose(self, job: Job, reason: str) -> None:
        """Take note that a job ended without a report: it was cancelled or hung, or it died."""

    def on_node_left(self) -> None:
        """Take note that a node has left. That may be known only after its jobs were lost."""


class FailFastSource:
    """Wraps a `JobSource`, whose first error then cancels all jobs and is kept until they end.

    Ray Tune would take the error for a trial's, or leave its actors running.
    """

    def __init__(self, source: JobSource) -> None:
        self._source = source
        self._error: Exception | None = None

    @property
    def expected_gpus(self) -> float:
        return self._source.expected_gpus

    def next_job(self, node: str | None = None) -> Job | None:
        return self._call(self._source.next_job, node)

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        return bool(self._call(self._source.advance, job, events))

    def cancels(self, job: Job) -> bool:
        return self._call(self._source.cancels, job) is not False

    def hang_timeout(self, job: Job) -> float:
        return self._source.hang_timeout(job)

    def lose(self, job: Job, reason: str) -> None:
        self._call(self._source.lose, job, reason)

    def on_node_left(self) -> None:
        self._source.on_node_left()

    def abort(self, error: Exception) -> None:
        """Cancel all jobs, as if the source had raised `error`."""
        self._error = self._error or error

    def raise_error(self) -> None:
        """Raise the first error, if there was one."""
        if self._error:
            raise self._error

    def _call(self, method: Callable[..., T], *arguments: object) -> T | None:
        """Return the method's result, or None from the first error on."""
        if self._error:
            return None
        try:
            return method(*arguments)
        except Exception as error:
            self.abort(error)
            return None
