"""The driver asks the strategy what to run, and writes what the engine reports to the ledger."""

import math
from collections.abc import Sequence

from tunekit.contract import Job
from tunekit.ledger.events import (
    JobEnded,
    JobStarted,
    TrialEvent,
    TrialProposed,
    TrialState,
    WinnerDelivered,
)
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.state import Trial
from tunekit.spec.model import Spec
from tunekit.strategy.planner import Plan, Planner
from tunekit.tasks.task import Prepared
from tunekit.workflows.signals import StopRequest

MAX_FAILURES_WITHOUT_A_SCORE = 16

_CLOSING_SECONDS = 4.0
"""Kept back from a time budget, for Ray and MLflow to finish."""


class Driver:
    def __init__(self, ledger: Ledger, spec: Spec, prepared: Prepared, stop: StopRequest) -> None:
        self._ledger, self._state, self._folder = ledger, ledger.state, ledger.folder
        self._spec, self._prepared, self._stop = spec, prepared, stop
        self._planner = Planner(
            spec.space, spec.goal, spec.search, prepared.epochs, prepared.pausable
        )
        self._running = self._failures = 0
        self._delivering = False
        self._delivery_seconds = 0.0

    def next_job(self) -> Job | None:
        if self._stop or self._delivering:
            return None
        hopeless = self._failures >= MAX_FAILURES_WITHOUT_A_SCORE and not self._state.winner()
        plan = None if hopeless else self._planner.next_plan(self._state, self._seconds_left())
        if plan:
            return self._start(plan)
        return None if self._running else self._delivery()

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        self._ledger.record(*events)
        if job.kind == "deliver":
            return False
        trial = self._state.trials[job.trial]
        if trial.state == "running" and (state := self._early_end(trial)):
            self._ledger.record(JobEnded(trial=job.trial, state=state))
        self._take_stock(trial)
        return trial.state == "running"

    def cancels(self, job: Job) -> bool:
        return bool(self._stop) or (job.kind == "train" and self._seconds_left() <= 0)

    def lose(self, job: Job, reason: str) -> None:
        event: TrialEvent
        if job.kind == "deliver":
            event = WinnerDelivered(trial=job.trial, epoch=job.start, error=reason)
        elif self.cancels(job):
            event = JobEnded(trial=job.trial, state="paused")
        else:
            event = JobEnded(trial=job.trial, state="failed", error=reason)
        self.advance(job, [event])

    def _start(self, plan: Plan) -> Job:
        events: list[TrialEvent] = []
        start = 0
        if plan.point is not None:
            params = self._spec.space.params(plan.point)
            events.append(TrialProposed(trial=plan.trial, point=plan.point, params=params))
        elif self._folder.checkpoint(
            plan.trial, done := self._state.trials[plan.trial].epochs
        ).exists():
            start = done
        self._ledger.record(*events, JobStarted(trial=plan.trial, start=start, stop=plan.stop))
        self._running += 1
        trial = self._state.trials[plan.trial]
        return Job(
            trial=trial.number,
            params=trial.params,
            seed=self._spec.search.seed,
            start=start,
            stop=plan.stop,
            best=trial.value,
        )

    def _delivery(self) -> Job | None:
        winner = self._state.winner()
        if not (self._prepared.delivers and winner and winner.best) or self._state.delivery():
            return None
        self._delivering = True
        epoch, seed = winner.best.epoch, self._spec.search.seed
        return Job(
            kind="deliver",
            trial=winner.number,
            params=winner.params,
            seed=seed,
            start=epoch,
            stop=epoch,
        )

    def _early_end(self, trial: Trial) -> TrialState | None:
        if self._planner.prunes(self._state, trial):
            return "pruned"
        out_of_time = self._seconds_left() < trial.history[-1].seconds
        return "paused" if self._stop or out_of_time else None

    def _take_stock(self, trial: Trial) -> None:
        """Only now that the ledger has the trial's news can the checkpoints it replaces go."""
        keep = {trial.best.epoch} if trial.best else set()
        keep |= set() if trial.state in ("complete", "failed") else {trial.epochs}
        self._folder.drop_checkpoints(trial.number, keep)
        self._running -= trial.state != "running"
        self._failures += trial.state == "failed"
        if self._prepared.delivers and trial.history:
            # Testing is a pass without gradients over a smaller split.
            self._delivery_seconds = max(self._delivery_seconds, trial.history[-1].seconds / 6)

    def _seconds_left(self) -> float:
        """For training, with what has to follow it set aside."""
        if (budget := self._spec.search.time) is None:
            return math.inf
        reserve = min(_CLOSING_SECONDS + self._delivery_seconds, budget / 5)
        return budget - reserve - self._ledger.elapsed()
