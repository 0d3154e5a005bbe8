"""Runs a scheduler with simulated workers, on a simulated clock."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tunekit.contract import Metrics
from tunekit.ledger.events import EpochFinished, JobEnded, JobStarted, TrialProposed
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.model import Spec
from tunekit.strategy.schedulers import create_scheduler
from tunekit.strategy.schedulers.base import Plan, Scheduler
from tunekit.tasks.base.stages import StagePlanner

Params = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    """How simulated trials score, how long they take, and how many run at once."""

    score: Callable[[Params, int], float | Metrics | None]
    """Gives a trial's score after an epoch. None means that it did not evaluate, and NaN that it
    failed."""
    epoch_seconds: Callable[[Params], float]
    job_seconds: Callable[[Params], float] = lambda params: 0
    """Gives the time before the first epoch of each job."""
    slots: int = 1
    length: Callable[[Params], int | None] = lambda params: None
    """Gives the epoch after which a trial is done, if that is before the search's last."""
    planner: StagePlanner | None = None


@dataclass
class Simulation:
    """A search of `workload` that goes on from `state`, and records its events there."""

    spec: Spec
    workload: Workload
    state: SearchState
    now: float = 0
    """The simulated clock, in seconds."""
    jobs: list[JobStarted] = field(default_factory=list)

    def run(self) -> None:
        """Run jobs until the budget is used up, and leave `state` open."""
        spec, workload, state = self.spec, self.workload, self.state
        scheduler = create_scheduler(
            spec.space, spec.search, state, workload.planner, workload.slots
        )
        deadline = spec.search.time or math.inf
        due: list[tuple[float, int]] = []  # When each running trial ends its epoch, as a heap.
        while True:
            left = deadline - self.now - (scheduler.closing_seconds(1) or 0)
            while len(due) < workload.slots and (plan := scheduler.next_plan(left)):
                params = self._start(plan).params
                ends = self.now + workload.job_seconds(params) + workload.epoch_seconds(params)
                heapq.heappush(due, (ends, plan.trial))
            if not due or due[0][0] > deadline:
                return
            self.now, number = heapq.heappop(due)
            trial = state.trials[number]
            self._finish_epoch(trial, scheduler)
            if trial.state == "running":
                heapq.heappush(due, (self.now + workload.epoch_seconds(trial.params), number))

    def _start(self, plan: Plan) -> Trial:
        if plan.point is not None:
            params = plan.params or self.spec.space.params(plan.point)
            self.state.apply(TrialProposed(trial=plan.trial, point=plan.point, params=params))
        trial = self.state.trials[plan.trial]
        start = trial.epochs if self.state.opened.is_class else 0
        started = JobStarted(trial=trial.number, start=start, stop=plan.stop, elapsed=self.now)
        self.jobs.append(started)
        self.state.apply(started)
        return trial

    def _finish_epoch(self, trial: Trial, scheduler: Scheduler) -> None:
        number, epoch = trial.number, trial.epochs + 1
        apply = self.state.apply
        score = self.workload.score(trial.params, epoch)
        if isinstance(score, float) and math.isnan(score):
            apply(JobEnded(trial=number, state="failed"))
            return
        metrics = {self.spec.goal.metric: score} if isinstance(score, int | float) else score or {}
        seconds = self.workload.epoch_seconds(trial.params)
        finished = EpochFinished(trial=number, epoch=epoch, metrics=metrics, seconds=seconds)
        apply(replace(finished, elapsed=self.now))
        if epoch in (self.state.opened.epochs, self.workload.length(trial.params)):
            apply(JobEnded(trial=number, state="complete"))
        elif epoch == trial.target and self.state.opened.is_class:
            apply(JobEnded(trial=number, state="paused"))
        elif scheduler.prunes(trial):
            apply(JobEnded(trial=number, state="pruned"))
