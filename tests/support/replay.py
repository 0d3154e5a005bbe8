"""Drive the planner with simulated workers, and no Ray."""

import heapq
import math

from tunekit.ledger.events import (
    EpochFinished,
    JobEnded,
    JobStarted,
    SearchClosed,
    SearchOpened,
    TrialProposed,
)
from tunekit.ledger.state import SearchState
from tunekit.strategy.planner import Planner


def opening(spec):
    return SearchOpened(
        format=1, search_id="id", spec=spec.resolved(), epochs=spec.search.epochs, fingerprint=None
    )


def replay(spec, curve, slots=1, seconds=lambda params: 1.0, state=None):
    """The final state, and each job as (trial, start, stop). `curve(params, epoch)` scores."""
    state = state or SearchState(opening(spec))
    state.apply(opening(spec))
    epochs = spec.search.epochs
    planner = Planner(spec.space, spec.goal, spec.search, epochs, pausable=True)
    now, due, jobs = 0.0, [], []
    while True:
        left = (spec.search.time or math.inf) - now
        while len(due) < slots and (plan := planner.next_plan(state, left)):
            if plan.point is not None:
                params = spec.space.params(plan.point)
                state.apply(TrialProposed(trial=plan.trial, point=plan.point, params=params))
            trial = state.trials[plan.trial]
            jobs.append((trial.number, trial.epochs, plan.stop))
            state.apply(JobStarted(trial=trial.number, start=trial.epochs, stop=plan.stop))
            heapq.heappush(due, (now + seconds(trial.params), trial.number))
        if not due or due[0][0] > (spec.search.time or math.inf):
            state.apply(SearchClosed(outcome="finished", elapsed=now))
            return state, jobs
        now, number = heapq.heappop(due)
        trial = state.trials[number]
        epoch, took = trial.epochs + 1, seconds(trial.params)
        score = curve(trial.params, epoch)
        metrics = {} if score is None else {"score": score}
        state.apply(EpochFinished(trial=number, epoch=epoch, metrics=metrics, seconds=took))
        if epoch < trial.target:
            heapq.heappush(due, (now + took, number))
        else:
            state.apply(JobEnded(trial=number, state="complete" if epoch == epochs else "paused"))
