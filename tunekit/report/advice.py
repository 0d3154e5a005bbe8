"""Advice on what to do next, as far as the search gives a reason."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tunekit.ledger.events import EXACT_FIT
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.plurals import counted
from tunekit.report.formatting import format_score, format_value
from tunekit.report.narrowing import MIN_TRIALS_TO_NARROW, edge_side
from tunekit.report.wording import advise_on_no_learning, describe_no_learning, name_defaults
from tunekit.spec.space import Choice, Dimension, Range

_STILL_RISING = 0.05
"""A curve is still improving if its last third makes this share of its whole gain."""
_MANY_FAILURES = 0.1
"""An error gets advice if this share of the trials fail with it."""
_REMEDIES = {
    r"out of memory|MemoryError": "Lower the batch size or the model's size, or raise resources.",
    r"\b(nan|inf|finite|diverged)\b": "Training diverged: lower the top of the learning rate.",
    r"process died": "The system may have ended it for its memory: lower search.concurrency.",
}


@dataclass(frozen=True)
class Advice:
    """Something that a search has shown, and what to do about it."""

    finding: str
    remedy: str


def group_failures(state: SearchState) -> list[list[Trial]]:
    """Group the failed trials by their error, ignoring its numbers, with the commonest first."""
    groups: dict[str, list[Trial]] = {}
    for trial in [*state.trials, *state.reruns]:
        if trial.state == "failed":
            cause = re.sub(r"0x[0-9a-f]+|-?\d[\d.]*(e[-+]?\d+)?", "0", trial.error or "")
            groups.setdefault(cause, []).append(trial)
    return sorted(groups.values(), key=len, reverse=True)


def advise(
    state: SearchState, dimensions: Mapping[str, Dimension], shares: Mapping[str, float]
) -> list[Advice]:
    """Return advice on failures, noise, the winner's curve and the ends of the ranges.

    `dimensions` are the searched parameters, and `shares` are their `importances`.
    """
    found = list(_on_failures(state, dimensions))
    if finding := describe_no_learning(state):  # Advice on tuning would only mislead.
        return [Advice(f"{finding}.", advise_on_no_learning(state)), *found]
    if winner := state.winner():
        found += [*_on_certainty(state), *_on_curve(state, winner)]
        if len(state.leaders(MIN_TRIALS_TO_NARROW)) == MIN_TRIALS_TO_NARROW:
            found += _on_edges(winner, dimensions, shares)
    return found


def _on_certainty(state: SearchState) -> Iterator[Advice]:
    confirmed, defaults = state.confirmed, name_defaults(state.has_new_defaults)
    if confirmed and confirmed.number == 0:
        remedy = "Keep them, or search other settings: more trials in this space may not pay."
        yield Advice(f"No trial beat the {defaults} on fresh seeds.", remedy)
    elif confirmed and confirmed.within_noise:
        remedy = "More search.confirm.seeds would narrow the interval."
        yield Advice("The gain is within the noise.", f"The {defaults} may be as good. {remedy}")
    elif state.unconfirmed == EXACT_FIT:
        return
    elif not confirmed and state.closed and len(state.leaders(2)) > 1:
        remedy = "Search with search.confirm.seeds=3 before you rely on the choice."
        yield Advice("The winner was picked on one seed.", remedy)


def _on_curve(state: SearchState, winner: Trial) -> Iterator[Advice]:
    assert winner.best is not None and winner.value is not None
    epochs = winner.epochs
    metric = state.goal.metric
    curve = [each.metrics[metric] for each in winner.history if metric in each.metrics]
    if len(curve) < 3 or epochs < state.opened.epochs or state.opened.by_folds:
        return
    tail = max(1, epochs // 3)
    before = winner.value_after(epochs - tail)
    late = 0 if before is None else abs(winner.value - before)
    if winner.best.epoch == epochs and late > _STILL_RISING * abs(winner.value - curve[0]):
        yield Advice(
            "The winner's curve was still improving.",
            f"It gained {format_score(late)} in its last {counted(tail, 'epoch')}. "
            f"Try tunekit train DIR search.epochs={2 * epochs}.",
        )
    elif winner.best.epoch <= epochs / 2:
        yield Advice(
            f"The winner peaked at epoch {winner.best.epoch} of {epochs}.",
            "Fewer search.epochs would buy more trials; more regularisation may lift the peak.",
        )


def _on_edges(
    winner: Trial, dimensions: Mapping[str, Dimension], shares: Mapping[str, float]
) -> Iterator[Advice]:
    for name, dimension in dimensions.items():
        value: Any = winner.point.get(name)
        side = 0
        if isinstance(dimension, Range) and value is not None:
            side = edge_side(dimension, value)
        elif isinstance(dimension, Choice) and value:
            options: list[Any] = list(dimension.options())
            if len(options) > 2 and all(type(each) in (int, float) for each in options):
                side = {max(options): 1, min(options): -1}.get(value, 0)
        if side:
            end, past = ("top", "above") if side > 0 else ("bottom", "below")
            caveat = "" if name in shares else " Its effect is not shown, so this may be chance."
            yield Advice(
                f"The best {name}, {format_value(value)}, is at the {end} of its range.",
                f"Better values may lie {past} it.{caveat}",
            )


def _on_failures(state: SearchState, dimensions: Mapping[str, Dimension]) -> Iterator[Advice]:
    for group in group_failures(state)[:3]:
        failed = [trial for trial in group if trial.number >= 0]
        if not failed or len(failed) < _MANY_FAILURES * len(state.trials):
            continue
        error = failed[0].error or "no reason was recorded"
        remedies = (text for cause, text in _REMEDIES.items() if re.search(cause, error, re.I))
        remedy = next(remedies, f"The traceback is in the output.log of {failed[0]}.")
        yield Advice(
            f"{len(failed)} of {counted(len(state.trials), 'trial')} failed with: {error}",
            " ".join([*_shared_settings(failed, state.leaders(), dimensions), remedy]),
        )


def _shared_settings(
    failed: list[Trial], scored: list[Trial], dimensions: Mapping[str, Dimension]
) -> Iterator[str]:
    """Yield a sentence for each setting that only the failed trials have."""
    for name, dimension in dimensions.items():
        bad: list[Any] = [trial.point[name] for trial in failed if name in trial.point]
        good: list[Any] = [trial.point[name] for trial in scored if name in trial.point]
        if len(bad) < max(2, len(failed)) or not good:
            continue
        if not isinstance(dimension, Range):
            if len(set(bad)) == 1 and bad[0] not in good:
                yield f"Only they had {name} = {format_value(bad[0])}."
        elif min(bad) > max(good):
            yield f"Only they had {name} of {format_value(min(bad))} or more."
        elif max(bad) < min(good):
            yield f"Only they had {name} of {format_value(max(bad))} or less."
