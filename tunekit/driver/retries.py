"""When a silent job has hung, when a failed one is tried again, and when a search gives up."""

import logging
from collections import Counter
from collections.abc import Sequence

from tunekit.contract import Job
from tunekit.engine.checkpointer import LARGE_BYTES, MAX_UNSAVED_SECONDS
from tunekit.engine.job_source import HUNG
from tunekit.engine.slots import next_oom_attempt
from tunekit.engine.spot import SPOT_NOTICE
from tunekit.engine.worker import CannotResume, failure_event
from tunekit.ledger.events import CheckpointsLost, EpochFinished, JobEnded, TrialEvent, TrialResized
from tunekit.ledger.state import SearchState

logger = logging.getLogger(__name__)

_MAX_FAILURES_WITHOUT_A_SCORE = 16
_MAX_IDENTICAL_FAILURES = 8
_MAX_RETRIES = 2
"""The retries of a trial whose process dies or hangs, without a new checkpoint between them."""
_MAX_LOSSES = 10
"""The same limit, but counting the jobs lost with a node: a trial may be what brings nodes down."""

_HANG_FACTOR = 10
"""A job has hung once it is silent for this many times the slowest epoch, and for a minimum."""
_MIN_SECONDS_WITHIN_A_JOB = 120.0
_MIN_SECONDS_AT_A_START = 3600.0
_MIN_SECONDS_BEFORE_ANY_EPOCH = 86400.0
_RETRY_FACTOR = 4
"""A job that hung gets this many times as long on its retry, in case it was only slow."""
_START_SECONDS = 30.0
"""The time for imports, on top of a timeout that the spec gives."""


class RetryPolicy:
    """Counts a search's failures, and decides which of them deserve another attempt.

    The counts are not in the ledger, so a resumed search begins them anew.

    Args:
        hang_timeout: The spec's `search.hang_timeout`, in seconds or as "auto".
        delivery_epochs: How many epochs' time the winner's export may take.
    """

    def __init__(self, state: SearchState, hang_timeout: float | str, delivery_epochs: float):
        self._state = state
        self._timeout = hang_timeout
        self._delivery_epochs = delivery_epochs
        self._retries = Counter[int]()
        self._losses = Counter[int]()
        self._hangs = Counter[int]()
        self._failures = Counter[tuple[str | None, int]]()
        """Failed jobs, counted by their error and the number of epochs before it."""
        self._is_hopeless = False
        self._slowest_epoch = {
            trial.number: max(epoch.seconds for epoch in trial.history)
            for trial in state.trials
            if trial.history
        }
        self._slowest_of_all = max(self._slowest_epoch.values(), default=None)
        self._furthest_epoch = max((trial.epochs for trial in state.trials), default=0)

    def observe(self, event: EpochFinished | JobEnded) -> None:
        """Count an event that the ledger has just recorded."""
        trial = self._state.trial(event.trial)
        if isinstance(event, JobEnded):
            if event.state == "failed":
                self._failures[event.error, trial.epochs] += 1
            self._is_hopeless |= event.hopeless
            return
        slowest = self._slowest_epoch.get(event.trial, 0)
        self._slowest_epoch[event.trial] = max(slowest, event.seconds)
        self._slowest_of_all = max(self._slowest_of_all or 0, event.seconds)
        self._furthest_epoch = max(self._furthest_epoch, event.epoch)
        if event.checkpoint_bytes and event.epoch not in trial.undone:
            del self._retries[event.trial], self._losses[event.trial]

    def gives_up(self) -> bool:
        """Whether no trial gives a score, or none gets past an epoch in which many fail alike."""
        if not self._state.scored(1) and (
            self._is_hopeless or self._failures.total() >= _MAX_FAILURES_WITHOUT_A_SCORE
        ):
            return True
        return any(
            count >= _MAX_IDENTICAL_FAILURES and epochs >= self._furthest_epoch
            for (_, epochs), count in self._failures.items()
        )

    def count_loss(self, job: Job, reason: str) -> bool:
        """Count a job that was lost, and return whether its trial may be tried again."""
        if reason == SPOT_NOTICE:
            return True
        self._retries[job.trial] += 1
        self._losses[job.trial] += 1
        if reason == HUNG:
            self._hangs[job.trial] += 1
        return self._retries[job.trial] <= _MAX_RETRIES and self._losses[job.trial] < _MAX_LOSSES

    def on_node_left(self) -> None:
        """Forget the retries so far, since the node and not the trials may have caused them."""
        self._retries.clear()

    def hang_timeout(self, job: Job) -> float:
        """Return the seconds for which `job` may be silent before it counts as hung."""
        trains = job.kind == "train"
        has_reported = trains and self._state.trial(job.trial).epochs > job.start
        if trains and not isinstance(self._timeout, str):
            return self._timeout + (self._unsaved_seconds(job) if has_reported else _START_SECONDS)
        if has_reported:
            seconds = max(_MIN_SECONDS_WITHIN_A_JOB, _HANG_FACTOR * self._slowest_epoch[job.trial])
        elif self._slowest_of_all is None:
            seconds = _MIN_SECONDS_BEFORE_ANY_EPOCH
        else:
            epochs = 1 if trains else 1 + self._delivery_epochs
            seconds = max(_MIN_SECONDS_AT_A_START, _HANG_FACTOR * self._slowest_of_all * epochs)
        return seconds * _RETRY_FACTOR ** min(self._hangs[job.trial], _MAX_RETRIES)

    def events_to_record(self, job: Job, events: Sequence[TrialEvent]) -> Sequence[TrialEvent]:
        """Return what a job reported, or in its place the events that lead to another attempt.

        A checkpoint that cannot be loaded and a lack of memory are not the configuration's fault.
        """
        last = events[-1]
        if isinstance(last, CannotResume):
            return self._retry_from_earlier_checkpoint(job, str(last.error))
        if isinstance(last, JobEnded) and last.out_of_memory:
            retry = self._retry_with_more_memory(job)
            return [*events[:-1], *retry] if retry else events
        return events

    def _unsaved_seconds(self, job: Job) -> float:
        """Return for how long `job` may finish epochs without reporting them."""
        history = reversed(self._state.trial(job.trial).history)
        size = next((epoch.checkpoint_bytes for epoch in history if epoch.checkpoint_bytes), 0)
        return MAX_UNSAVED_SECONDS if size >= LARGE_BYTES else 0

    def _retry_from_earlier_checkpoint(self, job: Job, reason: str) -> list[TrialEvent]:
        if not self.count_loss(job, reason):
            return [failure_event(job, reason)]
        logger.warning("Going back in %s: %s", self._state.trial(job.trial), reason)
        events: list[TrialEvent] = [CheckpointsLost(trial=job.trial, epochs=[job.checkpoint_epoch])]
        if job.kind == "train":
            events.append(JobEnded(trial=job.trial, state="paused"))
        return events

    def _retry_with_more_memory(self, job: Job) -> list[TrialEvent] | None:
        if (attempt := next_oom_attempt(job)) is None:
            return None
        micro_batches, gpus = attempt
        trial = self._state.trial(job.trial)
        if gpus > job.gpus:
            change = f"{gpus:.2g} of a GPU"
        else:
            change = f"{micro_batches} micro-batches"
            gpus = trial.least_gpus
        logger.warning("Trying %s again with %s: it ran out of memory", trial, change)
        return [
            TrialResized(trial=job.trial, micro_batches=micro_batches, gpus=gpus),
            JobEnded(trial=job.trial, state="paused"),
        ]
