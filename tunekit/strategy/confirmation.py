"""Which trials are trained again on fresh seeds, and how many times, within the budget."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, product

from tunekit.ledger.events import ConfirmationPlanned, ConfirmationSkipped, WinnerConfirmed
from tunekit.ledger.state import SearchState, Trial
from tunekit.spec.durations import format_duration
from tunekit.spec.sections import ConfirmSettings, SearchSettings
from tunekit.strategy.planner import MARGIN, Plan
from tunekit.strategy.verdict import BASELINE, as_fraction, judge

_LEAST_SEEDS = 2
_AUTO_SHARE, _LARGEST_SHARE = 1 / 4, 1 / 2
"""Of the budget. The larger is for a spec that says how much it wants."""
_JOB_SECONDS = 0.25
"""Besides its epochs."""


class Confirmer:
    def __init__(
        self, search: SearchSettings, epochs: int, slots: int, is_fraction: bool = False
    ) -> None:
        self._search, self._epochs, self._slots = search, epochs, slots
        self._is_auto, self._is_fraction = search.confirm == "auto", is_fraction
        given = search.confirm
        self._wanted = given if isinstance(given, ConfirmSettings) else ConfirmSettings()

    def reserve(self, state: SearchState) -> float:
        """The seconds that the search has to leave, as its trials stand."""
        design = self._fitting(state, math.inf) if self._search.confirm else None
        return self._seconds(*design) if design else 0

    def plan(
        self, state: SearchState, seconds_left: float
    ) -> ConfirmationPlanned | ConfirmationSkipped:
        if state.confirmed and not state.has_new_confirm:
            return ConfirmationSkipped(reason="no trial has run since")
        # The reserve had a margin, which the last trials may have used.
        if not (design := self._fitting(state, seconds_left * MARGIN)):
            return ConfirmationSkipped(reason=self._obstacle(state, seconds_left))
        candidates, count = design
        first = self._search.seed + 1 + len({rerun.seed for rerun in state.reruns})
        seeds = [seed % 2**32 for seed in range(first, first + count)]
        return ConfirmationPlanned(candidates=[trial.number for trial in candidates], seeds=seeds)

    def next_plan(self, state: SearchState, seconds_left: float) -> Plan | None:
        """Seed by seed, so that running out of time costs the last seed and not a candidate."""
        waiting = (rerun for rerun in state.planned_reruns() if rerun.state == "paused")
        rerun = next(waiting, None) if seconds_left > 0 else None
        return Plan(rerun.number, self._epochs) if rerun else None

    def conclude(self, state: SearchState) -> WinnerConfirmed | ConfirmationSkipped:
        """A candidate that fails on any seed cannot be trusted, and is out."""
        failed = {rerun.rerun_of for rerun in state.planned_reruns() if rerun.state == "failed"}
        sound = [rerun for rerun in state.planned_reruns() if rerun.rerun_of not in failed]
        barred = set() if state.trials[BASELINE].meets_constraints else {BASELINE}
        if all(rerun.rerun_of in barred for rerun in sound):
            errors = (rerun.error for rerun in state.planned_reruns() if rerun.error)
            return ConfirmationSkipped(reason=f"every candidate failed on a seed: {next(errors)}")
        seeds, scores = list[int](), dict[int, list[float]]()
        for seed, group in groupby(sound, key=lambda rerun: rerun.seed):
            reruns = list(group)
            if all(rerun.state == "complete" for rerun in reruns):
                seeds.append(seed)
                for rerun in reruns:
                    assert rerun.rerun_of is not None and rerun.value is not None
                    scores.setdefault(rerun.rerun_of, []).append(rerun.value)
        if len(seeds) < _LEAST_SEEDS:
            return ConfirmationSkipped(reason="the time ran out before two seeds had been trained")
        if scores.keys() - (unfit := barred.union(state.missing_on_reruns())):
            barred = unfit
        out = sorted(number for number in failed if number is not None)
        verdict = replace(judge(scores, seeds, state.goal, barred), failed=out)
        return as_fraction(verdict) if self._is_fraction else verdict

    def last_plan(self, state: SearchState, seconds_left: float) -> Plan | None:
        """A winner ships its own trial's weights, so one that was paused is trained to its end."""
        winner = state.winner() if state.confirmed else None
        is_open = winner and winner.state != "complete" and not winner.dismissed
        if winner and is_open and _pace(winner) < seconds_left:
            return Plan(winner.number, self._epochs)
        return None

    def _designs(self, state: SearchState) -> Iterator[tuple[list[Trial], int]]:
        """Candidates and a count of seeds, from what is wanted down to the least."""
        others = self._contenders(state)
        baseline = [trial for trial in state.trials[:1] if trial.value is not None]
        tops = range(1, len(others) + 1) if others else [0] * len(baseline)
        sizes = product(tops, range(_LEAST_SEEDS, self._wanted.seeds + 1))
        for top, seeds in sorted(sizes, key=lambda size: (-(size[0] + 1) * size[1], -size[0])):
            yield [*baseline, *others[:top]], seeds

    def _fitting(self, state: SearchState, seconds_left: float) -> tuple[list[Trial], int] | None:
        seconds = min(seconds_left, self._allowed_seconds(state))
        for candidates, seeds in self._designs(state):
            is_allowed = len(candidates) * seeds <= self._allowed_reruns(state)
            if is_allowed and self._seconds(candidates, seeds) <= seconds:
                return candidates, seeds
        return None

    def _obstacle(self, state: SearchState, seconds_left: float) -> str:
        *_, (candidates, seeds) = self._designs(state)
        if (least := len(candidates) * seeds) > self._allowed_reruns(state):
            return (
                f"{least} reruns are more than a quarter of the trials; "
                "raise search.trials, or give search.confirm.seeds"
            )
        needed = format_duration(math.ceil(self._seconds(candidates, seeds)))
        there = format_duration(min(seconds_left, self._allowed_seconds(state)))
        return f"{least} reruns take {needed}, and there was {there} for them; raise search.time"

    def _allowed_reruns(self, state: SearchState) -> float:
        trials = self._search.trials or (math.inf if self._search.time else len(state.trials))
        return trials * _AUTO_SHARE if self._is_auto else math.inf

    def _allowed_seconds(self, state: SearchState) -> float:
        budget = self._search.time or math.inf
        share = _AUTO_SHARE if self._is_auto else _LARGEST_SHARE
        return min(budget * share, (budget - state.extended) * _LARGEST_SHARE)

    def _seconds(self, candidates: list[Trial], seeds: int) -> float:
        """For the reruns, each in the first free slot, and for finishing whichever wins."""
        free = [0.0] * min(self._slots, len(candidates) * seeds)
        for trial in candidates * seeds:
            epochs = trial.epochs if trial.state == "complete" else self._epochs
            heapq.heapreplace(free, free[0] + _JOB_SECONDS + epochs * _pace(trial))
        unfinished = (trial for trial in candidates if trial.state != "complete")
        rest = max(((self._epochs - t.epochs) * _pace(t) for t in unfinished), default=0)
        return max(free) + rest

    def _contenders(self, state: SearchState) -> list[Trial]:
        former = [] if state.former_winner is None else [state.trials[state.former_winner]]
        leaders = state.leaders(self._wanted.top + 2)
        found = {trial.number: trial for trial in [*leaders[:1], *former, *leaders]}
        return [trial for trial in found.values() if trial.number != BASELINE][: self._wanted.top]


def _pace(trial: Trial) -> float:
    return trial.seconds / trial.epochs * MARGIN
