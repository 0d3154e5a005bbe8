"""How far a search has come and which trials lead, for the terminal and for notebooks."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from tunekit.goal import Goal
from tunekit.ledger.state import SearchState
from tunekit.plurals import counted
from tunekit.report.formatting import TrialSummary, format_value
from tunekit.spec.durations import format_duration
from tunekit.spec.space import flatten


def budget_status(state: SearchState) -> tuple[float, str]:
    """Return the share of the budget that is used, and the same in words."""
    budget = state.opened.spec["search"]
    elapsed = state.latest.elapsed + time.time() - state.latest.time
    begun = len(state.trials)
    parts = [f"{begun}/{budget['trials']} trials" if budget["trials"] else counted(begun, "trial")]
    parts.append(f"{format_duration(elapsed)} used")
    if reruns := state.planned_reruns():
        done = sum(rerun.epochs / state.timings.length(rerun) for rerun in reruns) / len(reruns)
        ended = sum(rerun.state in ("complete", "failed") for rerun in reruns)
        return done, f"{ended}/{len(reruns)} reruns, {parts[-1]}"
    share = 0.0
    left = []
    if budget["time"]:
        share = elapsed / budget["time"]
        left.append((budget["time"] - elapsed, "{} left"))
    if budget["trials"]:
        done = sum(min(1, t.epochs / t.target) if t.state == "running" else 1 for t in state.trials)
        share = max(share, done / budget["trials"])
        if (estimate := _seconds_for_trials(state, budget["trials"])) is not None:
            left.append((estimate, "about {} left"))
    if left:
        seconds, words = min(left)
        parts.append(words.format(format_duration(seconds)))
    return min(share, 1), ", ".join(parts)


def _seconds_for_trials(state: SearchState, trials: int) -> float | None:
    """Estimate the time left, if trials to come get as many epochs as those so far, as quickly."""
    since = state.opened.elapsed
    recent = [e.elapsed for t in state.trials for e in t.history if e.elapsed > since]
    if len(recent) < 2:
        return None
    pace = (max(recent) - min(recent)) / (len(recent) - 1)
    epochs_running = sum(max(0, t.target - t.epochs) for t in state.trials if t.state == "running")
    epochs_per_trial = sum(max(trial.target, trial.epochs) for trial in state.trials) / len(
        state.trials
    )
    return pace * (epochs_running + epochs_per_trial * max(0, trials - len(state.trials)))


def format_settings(params: Mapping[str, Any], keys: Sequence[str]) -> str:
    """Return the parameters that `keys` name, as in `lr=0.01 width=64`."""
    flat = flatten(params)
    return " ".join(f"{key}={format_value(flat[key])}" for key in keys if key in flat)


def searched_keys(trials: Sequence[TrialSummary]) -> list[str]:
    """Return the parameters that tell `trials` apart, which the constants of a branch do not."""
    values: dict[str, list[str]] = {}
    for trial in trials:
        for key, value in flatten(trial.params).items():
            values.setdefault(key, []).append(repr(value))
    varied = {key for key, seen in values.items() if len(set(seen)) > 1}
    branches = tuple(f"{key}." for key in varied)
    # Outside of a branch, only trials from before the space was widened lack a parameter.
    return [
        key
        for key, seen in values.items()
        if key in varied
        or (len(seen) < len(trials) and (len(seen) == 1 or not key.startswith(branches)))
    ]


def leading_trials(
    trials: Sequence[TrialSummary], goal: Goal, epochs: int, top: int
) -> list[TrialSummary]:
    """Return the `top` trials, followed by the baseline and those that are running."""

    def rank(trial: TrialSummary) -> tuple[bool, bool, float, int]:
        return (
            trial.value is None,
            not trial.meets_constraints,
            goal.loss(trial.value or 0),
            -epochs if trial.state == "complete" else -trial.epochs,
        )

    ranked = sorted(trials, key=rank)
    return ranked[:top] + [t for t in ranked[top:] if t.number == 0 or t.state == "running"][:top]
