"""What a search has shown, in the words that the terminal, the report and MLflow all use."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from tunekit.ledger.events import Confirmed
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.plurals import counted
from tunekit.spec.durations import format_duration

_MOST_NAMED = 20
_TO_SPARE, _RESTART_SECONDS = 1.25, 30
"""On top of the training that a winner lacks, in the budget that is suggested for it."""


def brief(value: Any) -> str:
    """A parameter's value."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return PurePath(value).name if str(value).startswith("/") else str(value)


def score(value: float | None) -> str:
    if value is None:
        return "-"
    if 100 < abs(value) < 1e12 and value == round(value):
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.4g}"


def scores(metrics: Mapping[str, float]) -> str:
    """Without those of single classes, which MLflow and `--json` have."""
    shown = (name for name in metrics if not name.startswith(("ap/", "iou/")))
    return ", ".join(f"{name} {score(metrics[name])}" for name in shown)


def confirmation(verdict: Confirmed, metric: str) -> str:
    low, high = map(score, verdict.interval)
    mean, count = f"{metric} {score(verdict.mean)}", len(verdict.candidates)
    out = "".join(f"; trial {number} failed on one, and is out" for number in verdict.failed)
    out += "".join(f"; trial {number} missed the constraints on most" for number in verdict.missed)
    if verdict.interval[0] == verdict.interval[1]:
        return f"{mean} on each of {len(verdict.seeds)} fresh seeds, so they changed nothing{out}"
    among = f", the best of {count} candidates" * (count > 1)
    return f"{mean} over {len(verdict.seeds)} fresh seeds (95%: {low} to {high}){among}{out}"


def gain(verdict: Confirmed, metric: str) -> str:
    """Of the baseline, against the winner."""
    if verdict.gain_interval is None:
        return "failed, so there is no gain to measure"
    if verdict.number == 0:
        rivals = "no trial that ran on all of them" if verdict.failed else "no trial"
        rivals += " within the constraints" * bool(verdict.missed)
        return f"on fresh seeds, {rivals} beat the defaults"
    mean = next(candidate.mean for candidate in verdict.candidates if candidate.number == 0)
    low, high = map(score, verdict.gain_interval)
    by = f"is better by {score(verdict.gain)}"
    if verdict.gain is not None and verdict.gain < 0:
        by = f"meets the constraints, unlike the defaults, for a gain of {score(verdict.gain)}"
    text = f"{metric} {score(mean)}: the winner {by}"
    text += f" (95%: {low} to {high})"
    return text + (", which is within the noise" if verdict.within_noise else "")


def uses_of_test(count: int) -> str:
    if count == 1:
        return "this search has used the test split once"
    return (
        f"the test split has been used at least {count} times, so it flatters any choice made by it"
    )


def unfinished(state: SearchState) -> str | None:
    """What the winner of a finished search lacks, if its own trial did not run to its end."""
    winner, timings = state.winner(), state.timings
    is_over = state.closed is not None and state.closed.outcome == "finished"
    if winner is None or winner.state == "complete" or not is_over:
        return None
    if state.opened.pausable:
        text = f"the winner had only {winner.epochs} of its {state.opened.epochs} epochs"
    else:
        text = f"the winner was stopped after {counted(winner.epochs, 'report')}, before its end"
    if winner.timed_out:
        return f"{text}, since it used up search.trial_timeout"
    if not state.opened.spec["search"].get("time") or winner.pruned_by_scheduler:
        return text
    needed = math.ceil(
        state.latest.elapsed + timings.remaining(winner) * _TO_SPARE + _RESTART_SECONDS
    )
    return f"{text}; a search.time of about {format_duration(needed)} would finish it"


def trial_cautions(by_trial: Mapping[int, str | None]) -> Iterator[str]:
    """Yield each of the trials' cautions once, with the trials that have it."""
    for text in filter(None, dict.fromkeys(by_trial.values())):
        yield f"{_named([number for number in by_trial if by_trial[number] == text])}: {text}"


def progress(epochs: int, of: int) -> str:
    """A function may report more often than `search.epochs` says."""
    return f"{epochs}/{of}" if epochs <= of else str(epochs)


def caution(has_test: bool) -> str:
    """About a model that was trained on the validation split too."""
    rest = (
        "go by the test split" if has_test else "with no test split, nothing tells how good it is"
    )
    return f"its validation scores are on data that it was trained on; {rest}"


def constraints(texts: Sequence[str], met: int, trials: int) -> str:
    return f"{' and '.join(texts)}, met by {met:,} of {counted(trials, 'trial')}"


def unmet_constraints(state: SearchState) -> str:
    """For a search in which trials have scores, but none may win."""
    (nearest,), limits = state.scored(1), state.goal.constraints
    assert nearest.best is not None
    has = scores({each.metric: nearest.best.metrics[each.metric] for each in limits})
    return f"no trial met {' and '.join(map(str, limits))}; {nearest} came nearest, with {has}"


def headline(state: SearchState) -> str:
    """The answer, claiming no more than was shown."""
    winner, verdict = state.winner(), state.confirmed
    if winner is None and state.scored(1):
        return "No trial met the constraints" if state.closed else "No trial meets the constraints"
    if winner is None:
        return "No trial gave a score" if state.closed else "No trial has a score yet"
    reached = f"{state.goal.metric} {score(verdict.mean if verdict else winner.value)}"
    if verdict is None and (state.closed is None or state.closed.outcome == "interrupted"):
        return f"Trial {winner.number} leads so far, with {reached}"
    if state.opened.spec["data"].get("train_on_val"):
        return f"One configuration was trained on train and validation, and {_on_test(state)}"
    if len(state.trials) == 1:
        return f"One configuration was trained, and reached {reached}"
    if winner.number == 0 and verdict and verdict.failed:
        return f"The defaults win with {reached}, after other trials failed on fresh seeds"
    if winner.number == 0:
        return f"No trial beat the defaults, which reach {reached}"
    if state.trials[0].best and not state.trials[0].meets_constraints:
        return f"Trial {winner.number} wins with {reached}, and the defaults miss the constraints"
    if verdict is None:
        return f"Trial {winner.number} scored best, with {reached}, but is not confirmed"
    if verdict.gain is None:
        return f"Trial {winner.number} wins with {reached}, and the defaults failed"
    if verdict.within_noise:
        return f"Trial {winner.number} wins with {reached}, but its gain is within the noise"
    return f"Trial {winner.number} beats the defaults by {score(verdict.gain)}, with {reached}"


def facts(state: SearchState) -> Iterator[tuple[str, str]]:
    """What stands behind the `headline`, by heading."""
    metric, delivery = state.goal.metric, state.delivery()
    if (winner := state.winner()) and winner.best:
        yield (
            "Best epoch",
            f"{metric} {score(winner.value)} at epoch {winner.best.epoch} of {winner}",
        )
        if state.confirmed:
            yield "Confirmed", confirmation(state.confirmed, metric)
            yield "Baseline", gain(state.confirmed, metric)
        elif len(state.trials) > 1:
            reason = f": {state.unconfirmed}" if state.unconfirmed else ""
            yield "Baseline", _baseline(state.trials[0], state.opened.epochs)
            yield "Unconfirmed", f"one seed each, so partly luck{reason}"
        if lacking := unfinished(state):
            yield "Caution", lacking
        if state.opened.spec["data"].get("train_on_val"):
            yield "Caution", caution(has_test=bool(delivery and delivery.test))
        yield from _trade_offs(state)
    for text in trial_cautions({trial.number: trial.caution for trial in state.trials}):
        yield "Caution", text
    if delivery and delivery.test:
        yield "Test", f"{scores(delivery.test)}; {uses_of_test(state.test_uses)}"
    if state.ended_early:
        yield "Ended early", state.ended_early
    if state.closed and state.closed.error:
        yield "Error", state.closed.error.partition("\n")[0]
    yield "Cost", _cost(state)


def _on_test(state: SearchState) -> str:
    metric, delivery = state.goal.metric, state.delivery()
    if delivery and delivery.test and metric in delivery.test:
        return f"reached {metric} {score(delivery.test[metric])} on the test split"
    return "has no independent score"


def _trade_offs(state: SearchState) -> Iterator[tuple[str, str]]:
    if texts := list(map(str, state.goal.constraints)):
        yield "Constraints", constraints(texts, len(state.leaders()), len(state.trials))
    if state.goal.others:
        names = ", ".join(each.metric for each in state.goal.objectives)
        yield "Pareto front", f"{_named([trial.number for trial in state.pareto()])}, over {names}"


def _named(numbers: Sequence[int]) -> str:
    noun = "trial" if len(numbers) == 1 else "trials"
    more = " and more" if len(numbers) > _MOST_NAMED else ""
    return f"{noun} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"


def _baseline(trial: Trial, epochs: int) -> str:
    if trial.value is None:
        return f"failed: {trial.error}" if trial.error else "has no score"
    short = f" after only {trial.epochs} of {epochs} epochs" * (trial.state != "complete")
    missed = ", and misses the constraints" * (not trial.meets_constraints)
    return f"{trial.goal.metric} {score(trial.value)}{short}{missed}"


def _cost(state: SearchState) -> str:
    states = sorted(Counter(trial.state for trial in state.trials).items())
    text = counted(len(state.trials), "trial")
    text += f" ({', '.join(f'{count:,} {name}' for name, count in states)})" if states else ""
    if reruns := [rerun for rerun in state.reruns if rerun.spans]:
        text += f" and {counted(len(reruns), 'rerun')}"
    epochs = counted(sum(trial.epochs for trial in [*state.trials, *reruns]), "epoch")
    return f"{format_duration(state.latest.elapsed)} for {text}, {epochs} in all"
