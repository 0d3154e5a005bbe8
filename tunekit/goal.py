"""What makes one result better than another."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

Mode = Literal["min", "max"]
Rank = tuple[float, float]
"""By how much a result misses the constraints, and then its loss. Lower is better."""

PER_CLASS = ("ap/", "iou/")
"""The beginnings of the names of the metrics that a task reports for each class."""

_CONSTRAINT = re.compile(r"\s*([^<>=]*[^<>=\s])\s*([<>]=?)\s*(\S+)\s*")


@dataclass(frozen=True)
class Constraint:
    """A limit on a metric, such as `latency_ms <= 20`."""

    metric: str
    sign: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the constraint in `text`, or raise `ValueError` with a message for the user."""
        found = _CONSTRAINT.fullmatch(text[:500])
        try:
            if found and math.isfinite(limit := float(found[3])):
                return cls(found[1], found[2], limit)
        except ValueError:
            pass
        raise ValueError(f"should be such as 'latency_ms <= 20', with <, <=, > or >=, not {text!r}")

    def __str__(self) -> str:
        return f"{self.metric} {self.sign} {self.limit:.15g}"

    def violation(self, value: float) -> float:
        """Return how far `value` is past the limit, as a share of it. It is at most 0 if met."""
        over = value - self.limit if "<" in self.sign else self.limit - value
        share = over / (abs(self.limit) or 1)
        is_met = over < 0 or (over == 0 and "=" in self.sign)
        return share if is_met else max(share, math.ulp(0))

    def excess(self, value: float) -> float:
        """Return by how much `value` misses the limit, as a share of it. Only a met one gives 0."""
        return max(0, self.violation(value))


@dataclass(frozen=True)
class Goal:
    """The metric that a search improves, with any further objectives and constraints."""

    metric: str
    mode: Mode
    others: tuple["Goal", ...] = ()
    """Further objectives. They shape the search and the Pareto front, but the first objective picks
    the winner."""
    constraints: tuple[Constraint, ...] = ()

    @classmethod
    def of(cls, search: Mapping[str, Any]) -> Self:
        """Return the goal in the `search` section of a resolved spec."""
        others = [Goal(*pair) for pair in (search.get("objectives") or {}).items()][1:]
        constraints = map(Constraint.parse, search.get("constraints") or ())
        return cls(search["metric"], search["mode"], tuple(others), tuple(constraints))

    @property
    def objectives(self) -> tuple["Goal", ...]:
        """This objective, and then the others."""
        return self, *self.others

    @property
    def metrics(self) -> list[str]:
        """The names of all the metrics that an evaluated epoch has to give."""
        return [each.metric for each in self.objectives] + [c.metric for c in self.constraints]

    def loss(self, value: float) -> float:
        """Return `value` with its sign turned so that lower is better."""
        return value if self.mode == "min" else -value

    def improves(self, value: float, best: float | None) -> bool:
        """Whether `value` is better than `best`, which is None before the first score."""
        return best is None or self.loss(value) < self.loss(best)

    def losses(self, metrics: Mapping[str, float]) -> list[float]:
        """Return the loss of each objective in an epoch's `metrics`."""
        return [each.loss(metrics[each.metric]) for each in self.objectives]

    def rank(self, metrics: Mapping[str, float]) -> Rank:
        """Return the key that sorts epochs' `metrics` from the best to the worst."""
        excess = sum(each.excess(metrics[each.metric]) for each in self.constraints)
        return excess, self.loss(metrics[self.metric])
