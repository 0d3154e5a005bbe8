"""A search's result on standard output: the leaderboard, the winner, and what to run next."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from tunekit.api.result import SearchResult, TradeOff, TrialResult, Winner
from tunekit.cli.terminal import command_line, plain, print_facts, print_json, results, short_path
from tunekit.goal import Goal
from tunekit.ledger.storage.folders import folder_at
from tunekit.ledger.trial import Trial
from tunekit.ledger.views import flatten
from tunekit.plurals import counted
from tunekit.report import formatting
from tunekit.report.formatting import brief, progress, score, scores
from tunekit.spec.durations import format_duration

_WIDTH_IN_FILES = 200


def print_result(result: SearchResult, as_json: bool, top: int = 5) -> None:
    if as_json:
        print_json(result.to_dict())
        return
    counts = ", ".join(f"{count} {state}" for state, count in sorted(result.counts().items()))
    count = len(result.trials)
    took = f"{counted(count, 'trial')} in {format_duration(result.seconds)}"
    results.print()
    results.print(plain(f"{result.name}, {result.status}: {took} ({counts or 'none'})", "bold"))
    if not results.is_terminal:
        results.width = _WIDTH_IN_FILES
    if count > 1 or (count and not result.best):
        goal = Goal(result.metric, result.mode)
        results.print()
        results.print(
            leaderboard(result.trials, goal, result.epochs, top, wrap=True), soft_wrap=False
        )
        results.print()
    if result.pareto and count > 1:
        keys = searched_keys(result.trials)
        results.print(
            pareto_table(result.pareto, keys, result.epochs, max(top, 10)), soft_wrap=False
        )
        results.print()
    print_facts(_facts(result))


def _facts(result: SearchResult) -> Iterator[tuple[str, str]]:
    if best := result.best:
        heading = "Winner" if result.status == "finished" else "Best yet"
        value = f"{result.metric} {score(best.value)}"
        if len(result.trials) == 1:
            yield heading, f"epoch {best.epoch}: {scores(best.metrics)}"
            if best.confirmed:
                yield "Confirmed", formatting.confirmation(best.confirmed, result.metric)
        else:
            yield heading, f"trial {best.number}, {value} at epoch {best.epoch}"
            yield "", settings(best.params, searched_keys(result.trials))
            yield from _evidence(result, best)
        if best.unfinished:
            yield "Caution", best.unfinished
        if result.constraints:
            met = sum(trial.meets_constraints for trial in result.trials)
            yield "Constraints", formatting.constraints(result.constraints, met, len(result.trials))
        if result.trained_on_val:
            yield "Caution", formatting.caution(has_test=bool(best.test))
        if best.test:
            yield "Test", scores(best.test)
        if best.test and result.test_uses > 1:
            yield "", formatting.uses_of_test(result.test_uses)
        yield from best.findings.items()
        found = folder_at(result.folder)
        if weights := found.address(found.winner) if best.model_uri else best.checkpoint:
            yield "Weights", short_path(weights)
        if best.registered:
            yield "Registered", best.registered
        if (pictures := found.pictures(best.number)).exists():
            yield "Pictures", short_path(pictures)
    for text in formatting.trial_cautions({trial.number: trial.caution for trial in result.trials}):
        yield "Caution", text
    if result.ended_early:
        yield "Ended early", result.ended_early
    if result.report:
        yield "Report", short_path(result.report)
    folder = short_path(result.folder)
    yield "Folder", folder
    if result.tracking_uri:
        yield "Next", command_line("ui", folder)
    elif result.status == "finished":
        yield "Next", command_line("show", folder, "--json")
    if result.status == "finished" and ":" not in result.task:
        yield "", command_line("predict", folder, "FILES")


def _evidence(result: SearchResult, best: Winner) -> Iterator[tuple[str, str]]:
    if best.confirmed:
        yield "Confirmed", formatting.confirmation(best.confirmed, result.metric)
        yield "Baseline", formatting.gain(best.confirmed, result.metric)
        return
    yield "Baseline", _against_baseline(result, best)
    if result.unconfirmed:
        yield "Unconfirmed", f"one seed each, so partly luck: {result.unconfirmed}"


def _against_baseline(result: SearchResult, best: Winner) -> str:
    baseline = result.trials[0]
    if baseline.value is None:
        return f"failed: {baseline.error}" if baseline.error else "has no score"
    reached = f"{result.metric} {score(baseline.value)}"
    if not baseline.meets_constraints:
        return f"{reached}, but it misses the constraints"
    if baseline.state != "complete":
        return f"{reached} after only {baseline.epochs} of {result.epochs} epochs"
    if best.value == baseline.value:
        return f"{reached}: no trial beat the defaults"
    return f"{reached}: the winner is better by {score(abs(best.value - baseline.value))}"


_STYLES = {"running": "cyan", "complete": "green", "failed": "red"}


def settings(params: Mapping[str, Any], keys: Sequence[str]) -> str:
    flat = flatten(params)
    return " ".join(f"{key}={brief(flat[key])}" for key in keys if key in flat)


def searched_keys(trials: Sequence[Trial | TrialResult]) -> list[str]:
    """The parameters that tell `trials` apart, which the constants of a branch do not."""
    values: dict[str, list[str]] = {}
    for trial in trials:
        for key, value in flatten(trial.params).items():
            values.setdefault(key, []).append(repr(value))
    return [
        key for key, seen in values.items() if len(set(seen)) > 1 or len(seen) == 1 < len(trials)
    ]


def leaderboard(
    trials: Sequence[Trial | TrialResult], goal: Goal, epochs: int, top: int, wrap: bool
) -> Table:
    """The `top` trials, and below them the baseline and those that are running."""

    def rank(trial: Trial | TrialResult) -> tuple[bool, bool, float, int]:
        return (
            trial.value is None,
            not trial.meets_constraints,
            goal.loss(trial.value or 0),
            -trial.epochs,
        )

    ranked = sorted(trials, key=rank)
    shown = ranked[:top] + [t for t in ranked[top:] if t.number == 0 or t.state == "running"][:top]
    keys = searched_keys(shown)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, expand=not wrap)
    for heading in ("trial", "state", "epochs", goal.metric):
        table.add_column(plain(heading), no_wrap=True, min_width=len(heading))
    table.add_column("settings", no_wrap=not wrap, overflow="fold" if wrap else "ellipsis", ratio=1)
    for trial in shown:
        table.add_row(
            f"{trial.number}{' baseline' * (trial.number == 0)}",
            plain(trial.state, _STYLES.get(trial.state, "dim")),
            progress(trial.epochs, epochs),
            score(trial.value)
            + " (misses)" * (trial.value is not None and not trial.meets_constraints),
            plain(trial.error or settings(trial.params, keys)),
        )
    return table


def pareto_table(front: Sequence[TradeOff], keys: Sequence[str], epochs: int, most: int) -> Table:
    """Of a long front, `most` trials from one end to the other."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("Pareto front", "epochs", *front[0].values):
        table.add_column(plain(heading), no_wrap=True, min_width=len(heading))
    table.add_column("settings", overflow="fold")
    for place in sorted({round(n * (len(front) - 1) / (most - 1)) for n in range(most)}):
        each = front[place]
        cells = (
            f"trial {each.number}",
            progress(each.epochs, epochs),
            *map(score, each.values.values()),
        )
        table.add_row(*cells, plain(settings(each.params, keys)))
    return table
