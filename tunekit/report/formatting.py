"""Writes scores, settings and counts in short, for the terminal, the report and MLflow."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, Protocol

from tunekit.goal import PER_CLASS
from tunekit.ledger.events import TrialState
from tunekit.spec.space import Constant, Group, Node, Range


class TrialSummary(Protocol):
    """What a trial of the ledger and a trial of a result have in common."""

    @property
    def number(self) -> int: ...
    @property
    def state(self) -> TrialState: ...
    @property
    def params(self) -> Mapping[str, Any]: ...
    @property
    def epochs(self) -> int: ...
    @property
    def value(self) -> float | None: ...
    @property
    def error(self) -> str | None: ...
    @property
    def meets_constraints(self) -> bool: ...


def format_value(value: Any) -> str:
    """Return a parameter's value in short: three digits of a float, or the name of a path."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return PurePath(value).name if str(value).startswith("/") else str(value)


def format_extent(node: Node) -> str:
    """Return the values that a setting can take, in short."""
    match node:
        case Constant():
            return format_value(node.value)
        case Group():
            return f"a group of {', '.join(node.members)}"
        case Range():
            scale = ", log" if node.log else ""
            steps = f", in steps of {node.step:g}" if node.step not in (None, 1) else ""
            return f"{node.low:g} to {node.high:g}{scale}{steps}"
    return ", ".join(map(format_value, node.options()))


def format_score(value: float | None) -> str:
    """Return a score with about four significant digits, or "-" for none."""
    if value is None:
        return "-"
    if 100 < abs(value) < 1e12 and value == round(value):
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.4g}"


def format_scores(metrics: Mapping[str, float]) -> str:
    """Return named scores, without those of single classes, which MLflow and `--json` have."""
    shown = (name for name in metrics if not name.startswith(PER_CLASS))
    return ", ".join(f"{name} {format_score(metrics[name])}" for name in shown)


def format_epochs(epochs: int, of: int) -> str:
    """Return "3/9", or the count alone if a function has reported more often than planned."""
    return f"{epochs}/{of}" if epochs <= of else str(epochs)


def count_states(states: Iterable[TrialState]) -> str:
    """Return how often each state occurs, as in "3 complete, 9 pruned"."""
    return ", ".join(f"{count:,} {name}" for name, count in sorted(Counter(states).items()))
