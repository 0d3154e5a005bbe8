"""Advice on what to do next, as far as the search gives a reason."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunekit.ledger.events import EXACT_FIT
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.plurals import counted
from tunekit.report.edges import widened
from tunekit.report.formatting import format_extent, format_score, format_value
from tunekit.report.narrowing import best_trials, count_problems
from tunekit.report.wording import (
    advise_on_no_learning,
    budget_to_finish,
    describe_no_learning,
    describe_unfinished,
    name_defaults,
)
from tunekit.spec.references import PICKLE
from tunekit.spec.space import Branch, Choice, Dimension, Group, Range, searched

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
    command: str | None = None
    """What to paste into a shell."""


def group_failures(state: SearchState) -> list[list[Trial]]:
    """Group the failed trials by their error, ignoring its numbers, with the commonest first."""
    groups: dict[str, list[Trial]] = {}
    for trial in [*state.trials, *state.reruns]:
        if trial.state == "failed":
            cause = re.sub(r"0x[0-9a-f]+|-?\d[\d.]*(e[-+]?\d+)?", "0", trial.error or "")
            groups.setdefault(cause, []).append(trial)
    return sorted(groups.values(), key=len, reverse=True)


def advise(state: SearchState, place: Path | str, shares: Mapping[str, float]) -> list[Advice]:
    """Return advice on failures, noise, the winner's curve and the ends of the ranges.

    `place` is the search's folder or URI, and `shares` are the parameters' `importances`.
    """
    found = list(_on_failures(state, place))
    if finding := describe_no_learning(state):  # Advice on tuning would only mislead.
        return [Advice(f"{finding}.", advise_on_no_learning(state)), *found]
    if winner := state.winner():
        found += _on_time(state, place, winner)
        found += [*_on_certainty(state, place), *_on_curve(state, place, winner)]
        found += [*_on_ranges(state, place, shares), *_on_choices(state, winner, shares)]
    return found


def command(*words: object) -> str:
    """Return a `tunekit` command as a shell takes it."""
    return shlex.join(["tunekit", *map(str, words)])


def _going_on(
    state: SearchState, place: Path | str, finding: str, remedy: str, overrides: list[str]
) -> Advice:
    """Return the advice to go on with the search itself, under `overrides`."""
    if isinstance(place, Path) and not state.opened.spec["task"].startswith(f"{PICKLE}:"):
        words = "search", place / "spec.yaml", "--out", place, *overrides
        return Advice(finding, remedy, command(*words))
    return Advice(finding, f"{remedy} Start the search as before, and add:", shlex.join(overrides))


def _on_time(state: SearchState, place: Path | str, winner: Trial) -> Iterator[Advice]:
    step = state.next_step
    if describe_unfinished(state) and (seconds := budget_to_finish(state, winner)):
        finding, remedy = "The time ran out before the winner was finished.", "Give it more."
    elif step:
        finding, remedy = (
            "The plan has more steps.",
            f"With more time, it would {step.description}.",
        )
        seconds = math.ceil(step.budget)
    else:
        return
    yield _going_on(state, place, finding, remedy, [f"search.time={math.ceil(seconds / 60)}m"])


def _on_certainty(state: SearchState, place: Path | str) -> Iterator[Advice]:
    confirmed, defaults = state.confirmed, name_defaults(state.has_new_defaults)
    if confirmed and confirmed.number == 0:
        remedy = "Keep them, or search other settings: more trials in this space may not pay."
        yield Advice(f"No trial beat the {defaults} on fresh seeds.", remedy)
    elif confirmed and confirmed.within_noise:
        remedy = f"The {defaults} may be as good. More seeds would narrow the interval."
        overrides = [f"search.confirm.seeds={2 * len(confirmed.seeds)}", *_more_time(state)]
        yield _going_on(state, place, "The gain is within the noise.", remedy, overrides)
    elif state.unconfirmed == EXACT_FIT:
        return
    elif not confirmed and state.closed and len(state.leaders(2)) > 1:
        remedy = "Train the best again on fresh seeds before you rely on the choice."
        overrides = ["search.confirm.seeds=3", *_more_time(state)]
        yield _going_on(state, place, "The winner was picked on one seed.", remedy, overrides)


def _more_time(state: SearchState) -> list[str]:
    """Return the override that doubles the search's time, if it has a limit on that."""
    if not (seconds := state.opened.spec["search"].get("time")):
        return []
    return [f"search.time={math.ceil(2 * max(seconds, state.latest.elapsed) / 60)}m"]


def _on_curve(state: SearchState, place: Path | str, winner: Trial) -> Iterator[Advice]:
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
            "Train it for longer.",
            command("train", place, f"search.epochs={2 * epochs}"),
        )
    elif winner.best.epoch <= epochs / 2:
        yield Advice(
            f"The winner peaked at epoch {winner.best.epoch} of {epochs}.",
            "Fewer search.epochs would buy more trials; more regularisation may lift the peak.",
        )


def _on_ranges(
    state: SearchState, place: Path | str, shares: Mapping[str, float]
) -> Iterator[Advice]:
    """Yield one piece of advice that widens every range at whose end the best trials lie."""
    best, spec, space = best_trials(state), state.opened.spec, state.space()
    findings, changes, overrides = [], [], []
    for name, span in searched(space).items():
        if not best or name not in best[0].point or not isinstance(span, Range):
            continue
        values: list[Any] = [trial.point[name] for trial in best if name in trial.point]
        if (wider := widened(span, values)) == span:
            continue
        kind, bounds = next(iter(wider.as_written().items()))
        override = f"{dict(_override_keys(space))[name]}.{kind}={json.dumps(bounds)}"
        is_in_code = name in state.suggested.dimensions
        if not is_in_code and count_problems(spec, [override]) <= count_problems(spec):
            overrides.append(override)
        end = "bottom" if wider.low < span.low else "top"
        findings.append(_describe_edge(name, values[0], end))
        changes.append(f"Try {name} from {format_extent(wider)}.{_caveat(name, shares)}")
    finding, remedy = " ".join(findings), " ".join(changes)
    if overrides:
        if spec["search"].get("trials"):
            overrides.append(f"search.trials={2 * len(state.trials)}")
        remedy += " The search keeps its trials, and goes on in the wider space."
        yield _going_on(state, place, finding, remedy, [*overrides, *_more_time(state)])
    elif findings:
        yield Advice(finding, remedy)


def _override_keys(group: Group, name: str = "", key: str = "space.") -> Iterator[tuple[str, str]]:
    """Yield the name of each setting with the key that overrides it."""
    for member, node in group.members.items():
        yield name + member, key + member
        if isinstance(node, Group):
            yield from _override_keys(node, f"{name}{member}.", f"{key}{member}.")
        elif isinstance(node, Branch):
            options = Group(node.groups)
            yield from _override_keys(options, f"{name}{member}.", f"{key}{member}.choice.")


def _on_choices(state: SearchState, winner: Trial, shares: Mapping[str, float]) -> Iterator[Advice]:
    for name, choice in searched(state.space()).items():
        value: Any = winner.point.get(name)
        if not (isinstance(choice, Choice) and value and best_trials(state)):
            continue
        options: list[Any] = list(choice.options())
        if len(options) > 2 and all(type(each) in (int, float) for each in options):
            ends = {max(options): ("top", "above"), min(options): ("bottom", "below")}
            if value in ends:
                end, past = ends[value]
                remedy = f"Better values may lie {past} it.{_caveat(name, shares)}"
                yield Advice(_describe_edge(name, value, end), remedy)


def _describe_edge(name: str, value: float, end: str) -> str:
    return f"The best {name}, {format_value(value)}, is at the {end} of its range."


def _caveat(name: str, shares: Mapping[str, float]) -> str:
    return (
        "" if name in shares else " That may be chance, as the trials do not show that it matters."
    )


def _on_failures(state: SearchState, place: Path | str) -> Iterator[Advice]:
    dimensions = searched(state.space())
    for group in group_failures(state)[:3]:
        failed = [trial for trial in group if trial.number >= 0]
        if not failed or len(failed) < _MANY_FAILURES * len(state.trials):
            continue
        error = failed[0].error or "no reason was recorded"
        remedies = (text for cause, text in _REMEDIES.items() if re.search(cause, error, re.I))
        remedy = next(remedies, "Read the traceback of the first.")
        yield Advice(
            f"{len(failed)} of {counted(len(state.trials), 'trial')} failed with: {error}",
            " ".join([*_shared_settings(failed, state.leaders(), dimensions), remedy]),
            command("logs", place, "--trial", failed[0].number),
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
