"""Which trials are trained again on fresh seeds, and how many times, within the budget."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, product

from tunekit.ledger.events import (
    EXACT_FIT,
    ConfirmationPlanned,
    ConfirmationSkipped,
    WinnerConfirmed,
)
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.durations import format_duration
from tunekit.spec.sections import ConfirmSettings, SearchSettings
from tunekit.strategy.comparison import BASELINE, as_fraction, compare_candidates
from tunekit.strategy.schedulers.base import MARGIN, Plan

_LEAST_SEEDS = 2
_AUTO_SHARE, _LARGEST_SHARE = 1 / 4, 1 / 2
"""A confirmation may take this share of the budget, or the larger if the spec gives its size."""
_LEAST_SLACK, _MOST_SLACK_SHARE = 1.0, 0.05
"""Trials that are cut short take their workers with them, so the reruns may have to wait for new
ones. A reserve allows for that, in seconds and at most with this share of the budget."""

Design = tuple[list[Trial], int]
"""The candidates of a confirmation, and the number of seeds that each is trained on."""


class Confirmer:
    """Plans the reruns of the best trials and the baseline, and picks the winner by them.

    `slots` is the number of jobs that run at once, and `is_fraction` says that a score lies between
    0 and 1. A leader that `is_exact` would score the same again, and so gets no confirmation.
    """

    def __init__(
        self,
        search: SearchSettings,
        epochs: int,
        slots: int,
        is_fraction: bool = False,
        is_exact: Callable[[Trial], bool] = lambda trial: False,
    ) -> None:
        self._search = search
        self._epochs = epochs
        self._slots = slots
        self._is_fraction = is_fraction
        self._is_exact = is_exact
        self._is_auto = search.confirm == "auto"
        given = search.confirm
        self._wanted = given if isinstance(given, ConfirmSettings) else ConfirmSettings()

    def reserve(self, state: SearchState, seconds_left: float) -> float:
        """Return the seconds that the search has to leave for a confirmation, or 0 if none fits."""
        if not (self._search.confirm and state.leaders(1)) or self._is_needless(state):
            return 0
        if not state.opened.is_class and state.leaders(1)[0].state != "complete":
            return 0  # How long a function takes is known only once one has ended.
        for design in self._designs(state):
            if self._is_affordable(state, design, seconds_left) and self._is_due(state, design):
                return self._with_slack(state, self._seconds(state, design))
        return 0

    def plan(
        self, state: SearchState, seconds_left: float
    ) -> ConfirmationPlanned | ConfirmationSkipped:
        """Return the event that starts the largest confirmation that fits, or that skips it."""
        if state.confirmed and not state.has_new_confirm:
            return ConfirmationSkipped(reason="no trial has run since")
        if self._is_needless(state):
            return ConfirmationSkipped(reason=EXACT_FIT)
        if not (design := self._fitting_design(state, seconds_left)):
            return ConfirmationSkipped(reason=self._skip_reason(state))
        candidates, count = design
        first = self._search.seed + 1 + len({rerun.seed for rerun in state.reruns})
        seeds = [seed % 2**32 for seed in range(first, first + count)]
        return ConfirmationPlanned(candidates=[trial.number for trial in candidates], seeds=seeds)

    def next_plan(self, state: SearchState, seconds_left: float) -> Plan | None:
        """Return the next job of the confirmation, or None if there is none that has time.

        Reruns go seed by seed, so that running out of time costs the last seed and not a candidate.
        Under a time budget the candidates' own trials are finished first, since time that was kept
        for finishing the winner afterwards would mostly go unused.
        """
        reruns, timings = state.planned_reruns(), state.timings
        own = [state.trials[r.rerun_of] for r in reruns if r.rerun_of is not None]
        for trial in [*own, *reruns] if self._search.time else reruns:
            if trial.can_go_on and timings.job(trial, trial.epochs + 1) < seconds_left:
                return Plan(trial.number, self._epochs)
        return None

    def conclude(self, state: SearchState) -> WinnerConfirmed | ConfirmationSkipped:
        """Return the event that names the winner, or says why the reruns cannot.

        A candidate that fails on any seed cannot be trusted, and is out.
        """
        failed = {rerun.rerun_of for rerun in state.planned_reruns() if rerun.state == "failed"}
        healthy = [rerun for rerun in state.planned_reruns() if rerun.rerun_of not in failed]
        ineligible = set() if state.trials[BASELINE].meets_constraints else {BASELINE}
        if all(rerun.rerun_of in ineligible for rerun in healthy):
            errors = (rerun.error for rerun in state.planned_reruns() if rerun.error)
            return ConfirmationSkipped(reason=f"every candidate failed on a seed: {next(errors)}")
        seeds: list[int] = []
        scores: dict[int, list[float]] = {}
        for seed, group in groupby(healthy, key=lambda rerun: rerun.seed):
            reruns = list(group)
            if all(rerun.state == "complete" for rerun in reruns):
                seeds.append(seed)
                for rerun in reruns:
                    assert rerun.rerun_of is not None and rerun.value is not None
                    scores.setdefault(rerun.rerun_of, []).append(rerun.value)
        if len(seeds) < _LEAST_SEEDS:
            return ConfirmationSkipped(reason="the time ran out before two seeds had been trained")
        infeasible = ineligible.union(state.infeasible_candidates())
        if scores.keys() - infeasible:  # They are left out only if another can win.
            ineligible = infeasible
        out = sorted(number for number in failed if number is not None)
        result = replace(compare_candidates(scores, seeds, state.goal, ineligible), failed=out)
        return as_fraction(result) if self._is_fraction else result

    def last_plan(self, state: SearchState, seconds_left: float) -> Plan | None:
        """Return the job that finishes a paused winner, whose own weights are exported."""
        winner = state.winner() if state.confirmed else None
        if winner is None or not winner.can_go_on:
            return None
        stop = winner.epochs + 1 if state.opened.is_class else state.timings.length(winner)
        has_time = state.timings.job(winner, stop) < seconds_left
        return Plan(winner.number, self._epochs) if has_time else None

    def _is_needless(self, state: SearchState) -> bool:
        return self._is_auto and any(map(self._is_exact, state.leaders(1)))

    def _is_due(self, state: SearchState, design: Design) -> bool:
        """Whether time may be set aside yet. In stages, the first trials are quick stand-ins."""
        is_staged = self._is_auto and self._search.scheduler == "stages"
        return not is_staged or len(design[0]) * design[1] <= _AUTO_SHARE * len(state.trials)

    def _designs(self, state: SearchState) -> Iterator[Design]:
        """Yield the designs that do not have too many reruns, the largest first."""
        for candidates, seeds in self._all_designs(state):
            if len(candidates) * seeds <= self._allowed_reruns(state):
                yield candidates, seeds

    def _all_designs(self, state: SearchState) -> Iterator[Design]:
        others = self._contenders(state)
        baseline = [trial for trial in state.trials[:1] if _can_win(state, trial)]
        if not others and not baseline:
            return
        tops = range(1, len(others) + 1) if others else [0]
        sizes = product(tops, range(_LEAST_SEEDS, self._wanted.seeds + 1))
        for top, seeds in sorted(sizes, key=lambda size: (-(size[0] + 1) * size[1], -size[0])):
            yield [*baseline, *others[:top]], seeds

    def _is_affordable(self, state: SearchState, design: Design, seconds_left: float) -> bool:
        """Whether time is set aside for `design`. It may use up its slack and still go ahead."""
        seconds = self._seconds(state, design)
        return seconds <= seconds_left and seconds * MARGIN <= self._allowed_seconds(state)

    def _fitting_design(self, state: SearchState, seconds_left: float) -> Design | None:
        """Return the design that time was set aside for, or a larger one if more is left."""
        for design in self._designs(state):
            has_time = self._with_slack(state, self._seconds(state, design)) <= seconds_left
            if has_time or self._is_affordable(state, design, seconds_left):
                return design
        return None

    def _skip_reason(self, state: SearchState) -> str:
        if not (designs := list(self._all_designs(state))):
            return "no trial ran to its end"
        candidates, seeds = designs[-1]
        if (least := len(candidates) * seeds) > self._allowed_reruns(state):
            return (
                f"confirming takes {least} reruns, which is more than a quarter of the trials; "
                "raise search.trials, or give search.confirm.seeds"
            )
        seconds = self._seconds(state, designs[-1]) * MARGIN
        allowed = self._allowed_seconds(state)
        needed = f"{least} reruns take about {format_duration(math.ceil(seconds))}"
        if seconds > allowed:
            return (
                f"{needed}, and at most {format_duration(math.floor(allowed))} of search.time "
                "may be set aside for them; raise search.time"
            )
        return f"{needed}, and less was left once the best trials were known; raise search.time"

    def _allowed_reruns(self, state: SearchState) -> float:
        trials = self._search.trials or (math.inf if self._search.time else len(state.trials))
        return trials * _AUTO_SHARE if self._is_auto else math.inf

    def _allowed_seconds(self, state: SearchState) -> float:
        budget = self._search.time or math.inf
        share = _AUTO_SHARE if self._is_auto else _LARGEST_SHARE
        return min(budget * share, (budget - state.extended) * _LARGEST_SHARE)

    def _seconds(self, state: SearchState, design: Design) -> float:
        """Return the time to finish and rerun the candidates, each in the first free slot."""
        candidates, seeds = design
        timings = state.timings
        unfinished = (trial for trial in candidates if trial.can_go_on or trial.state == "running")
        jobs = [*map(timings.remaining, unfinished), *map(timings.total, candidates * seeds)]
        free = [0.0] * min(self._slots, len(jobs))
        for seconds in jobs:
            heapq.heapreplace(free, free[0] + seconds)
        return max(free)

    def _with_slack(self, state: SearchState, seconds: float) -> float:
        most = _MOST_SLACK_SHARE * (self._search.time or math.inf)
        restart = min(state.timings.longest_start_up, most)
        return max(seconds * MARGIN, seconds + max(restart, _LEAST_SLACK))

    def _contenders(self, state: SearchState) -> list[Trial]:
        former = [] if state.former_winner is None else [state.trials[state.former_winner]]
        leaders = state.leaders(self._wanted.top + 2)
        found = {trial.number: trial for trial in [*leaders[:1], *former, *leaders]}
        others = (trial for trial in found.values() if trial.number != BASELINE)
        return [trial for trial in others if _can_win(state, trial)][: self._wanted.top]


def _can_win(state: SearchState, trial: Trial) -> bool:
    """Whether `trial` could be the winner. A function that was pruned never saves its model."""
    return trial.value is not None and (state.opened.is_class or not trial.pruned_by_scheduler)
