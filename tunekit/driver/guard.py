"""Keeps out of the ledger what jobs report after a stop, or after an edit of their code."""

import re
import signal
from collections.abc import Sequence

from tunekit.contract import Job
from tunekit.driver.changes import CodeSnapshot, have_changed
from tunekit.driver.stopping import StopRequest
from tunekit.engine.job_source import CANCELLED, HUNG, JobSource
from tunekit.errors import UserError
from tunekit.ledger.events import TrialEvent

_SIGNALLED = re.compile(r"(?i)sigterm|sighup|signal|terminated|hangup|-(1|15)\b|\b(129|143)\b")
_SIGNAL_SECONDS, _MOMENT_SECONDS = 1.0, 0.05
"""How long a failure waits for a stop to explain it, if it mentions a signal and if not."""


class ResultGuard:
    """A `JobSource` that passes on to another only the results that can be trusted.

    A signal that is sent to every process may reach a job before it reaches the driver. The job
    then dies, fails or returns early, and none of that says anything about its parameters.
    """

    def __init__(self, director: JobSource, stop: StopRequest, code: CodeSnapshot) -> None:
        self._director, self._stop, self._code = director, stop, code

    @property
    def expected_gpus(self) -> float:
        return self._director.expected_gpus

    def next_job(self, node: str | None = None) -> Job | None:
        return self._director.next_job(node)

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        if error := getattr(events[-1], "error", None):
            self._stop.wait(_SIGNAL_SECONDS if _SIGNALLED.search(error) else _MOMENT_SECONDS)
        if job.kind == "train":
            self._stop_if_edited()
        if self._stop and (error or job.kind == "train"):
            self._director.lose(job, CANCELLED)
            return False
        return self._director.advance(job, events)

    def cancels(self, job: Job) -> bool:
        return self._director.cancels(job)

    def hang_timeout(self, job: Job) -> float:
        return self._director.hang_timeout(job)

    def lose(self, job: Job, reason: str) -> None:
        if reason not in (CANCELLED, HUNG):
            self._stop.wait(_SIGNAL_SECONDS / 2)
            self._stop_if_edited()
        self._director.lose(job, reason)

    def on_node_left(self) -> None:
        self._director.on_node_left()

    def _stop_if_edited(self) -> None:
        if not self._stop and (edited := self._code.edited()):
            self._stop.error = UserError(
                f"{have_changed(edited)} while the search ran, so it has stopped and left out what "
                "was reported since. Undo the edit and repeat the command, or add "
                "--accept-changes to rank the new code's scores with the earlier ones"
            )
            self._stop.ask(signal.SIGTERM)
