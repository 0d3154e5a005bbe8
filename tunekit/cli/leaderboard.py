"""The table of the best trials."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from tunekit.cli.terminal import plain
from tunekit.contract import Goal
from tunekit.ledger.state import Trial
from tunekit.ledger.story import brief, score
from tunekit.ledger.views import flatten
from tunekit.workflows.result import TrialResult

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

    def rank(trial: Trial | TrialResult) -> tuple[bool, float, int]:
        return trial.value is None, goal.loss(trial.value or 0), -trial.epochs

    ranked = sorted(trials, key=rank)
    shown = ranked[:top] + [t for t in ranked[top:] if t.number == 0 or t.state == "running"][:top]
    keys = searched_keys(shown)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, expand=not wrap)
    for heading in ("trial", "state", "epochs", goal.metric):
        table.add_column(plain(heading), no_wrap=True, min_width=len(heading))
    table.add_column(
        "parameters", no_wrap=not wrap, overflow="fold" if wrap else "ellipsis", ratio=1
    )
    for trial in shown:
        table.add_row(
            f"{trial.number}{' baseline' * (trial.number == 0)}",
            plain(trial.state, _STYLES.get(trial.state, "dim")),
            f"{trial.epochs}/{epochs}",
            score(trial.value),
            plain(trial.error or settings(trial.params, keys)),
        )
    return table
