"""When a silent job has hung, how often a lost one is tried again, and when all is in vain."""

from collections import Counter

from tunekit.contract import Job
from tunekit.engine.job_source import HUNG
from tunekit.ledger.events import EpochFinished, JobEnded
from tunekit.ledger.state import SearchState

MAX_FAILURES_WITHOUT_A_SCORE, MAX_ALIKE = 16, 8
MAX_RETRIES = 2
"""For a trial whose process dies or hangs, without a new checkpoint between them."""
MAX_LOSSES = 10
"""The same, even if nodes left: a trial may be what brings them down."""

_SLOWER = 10
"""A job has hung once it is silent for so many times the slowest epoch, and at least:"""
_LEAST_WITHIN_A_JOB, _LEAST_AT_A_START, _LEAST_BEFORE_ANY_EPOCH = 120.0, 3600.0, 86400.0
_MORE_FOR_A_RETRY = 4
"""In case it was only slow."""
_START_SECONDS = 30.0
"""For imports, on top of a time that the spec gives."""


class RetryPolicy:
    def __init__(self, state: SearchState, hang_timeout: float | str, delivery_epochs: float):
        self._state, self._timeout, self._delivery_epochs = state, hang_timeout, delivery_epochs
        self._retries, self._losses, self._hangs = Counter[int](), Counter[int](), Counter[int]()
        self._failures, self._hopeless = Counter[tuple[str | None, int]](), False
        """By their error, and the epochs before it."""
        self._slowest = {
            trial.number: max(epoch.seconds for epoch in trial.history)
            for trial in state.trials
            if trial.history
        }
        self._slowest_of_all = max(self._slowest.values(), default=None)
        self._furthest = max((trial.epochs for trial in state.trials), default=0)

    def observe(self, event: EpochFinished | JobEnded) -> None:
        if isinstance(event, JobEnded):
            if event.state == "failed":
                self._failures[event.error, self._state.trial(event.trial).epochs] += 1
            self._hopeless |= event.hopeless
            return
        self._slowest[event.trial] = max(self._slowest.get(event.trial, 0), event.seconds)
        self._slowest_of_all = max(self._slowest_of_all or 0, event.seconds)
        self._furthest = max(self._furthest, event.epoch)
        if event.checkpoint_bytes and event.epoch not in self._state.trial(event.trial).undone:
            del self._retries[event.trial], self._losses[event.trial]

    def is_in_vain(self) -> bool:
        """No trial gives a score, or none gets past an epoch in which many fail alike."""
        if not self._state.scored(1) and (
            self._hopeless or self._failures.total() >= MAX_FAILURES_WITHOUT_A_SCORE
        ):
            return True
        return any(
            count >= MAX_ALIKE and epochs >= self._furthest
            for (_, epochs), count in self._failures.items()
        )

    def allows_a_retry(self, job: Job, reason: str) -> bool:
        """It counts the loss."""
        self._retries[job.trial] += 1
        self._losses[job.trial] += 1
        self._hangs[job.trial] += reason == HUNG
        return self._retries[job.trial] <= MAX_RETRIES and self._losses[job.trial] < MAX_LOSSES

    def on_node_left(self) -> None:
        self._retries.clear()

    def hang_timeout(self, job: Job) -> float:
        trains = job.kind == "train"
        has_reported = trains and self._state.trial(job.trial).epochs > job.start
        if trains and not isinstance(self._timeout, str):
            return self._timeout + (0 if has_reported else _START_SECONDS)
        if has_reported:
            seconds = max(_LEAST_WITHIN_A_JOB, _SLOWER * self._slowest[job.trial])
        elif self._slowest_of_all is None:
            seconds = _LEAST_BEFORE_ANY_EPOCH
        else:
            epochs = 1 if trains else 1 + self._delivery_epochs
            seconds = max(_LEAST_AT_A_START, _SLOWER * self._slowest_of_all * epochs)
        return seconds * _MORE_FOR_A_RETRY ** min(self._hangs[job.trial], MAX_RETRIES)
