"""The table of the best trials."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from tunekit.api.result import TradeOff, TrialResult
from tunekit.cli.terminal import plain
from tunekit.goal import Goal
from tunekit.ledger.trial import Trial
from tunekit.ledger.views import flatten
from tunekit.report.formatting import brief, progress, score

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
