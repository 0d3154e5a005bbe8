"""A search space: a tree of constants, ranges, choices and branches.

A dimension is named by its path, branches included (`optimizer.sgd.momentum`), so that one setting
can have a different range in each branch. A point maps the active dimensions' names to scalars.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Scalar = str | int | float | bool | None
Point = dict[str, Scalar]


@dataclass(frozen=True)
class Constant:
    value: Any

    def as_written(self) -> Any:
        return {"value": self.value} if isinstance(self.value, list | dict) else self.value


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. With a `step`, `high` lies on it."""

    low: float
    high: float
    default: float
    whole: bool = False
    log: bool = False
    step: float | None = None

    def __contains__(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return self.low <= value <= self.high and math.isclose(value, self.nearest(value))

    def nearest(self, value: float) -> float:
        return value if self.step is None else self._at(round((value - self.low) / self.step))

    def options(self) -> Iterator[Scalar]:
        assert self.step is not None
        return map(self._at, range(round((self.high - self.low) / self.step) + 1))

    def as_written(self) -> dict[str, Any]:
        kind = "int" if self.whole else "loguniform" if self.log else "uniform"
        written: dict[str, Any] = {kind: [self.low, self.high]}
        if self.whole and self.log:
            written["log"] = True
        if self.step != (1 if self.whole else None):
            written["step"] = self.step
        return written | {"default": self.default}

    def _at(self, index: int) -> float:
        # Decimals make the third step of 0.1 equal 0.3.
        value = Decimal(str(self.low)) + index * Decimal(str(self.step))
        return int(value) if self.whole else float(value)


@dataclass(frozen=True)
class Choice:
    values: Mapping[Scalar, Any]
    """By label."""
    default: Scalar

    @staticmethod
    def label(value: Any) -> Scalar:
        return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value

    def options(self) -> Iterator[Scalar]:
        return iter(self.values)

    def as_written(self) -> dict[str, Any]:
        return {"choice": list(self.values.values()), "default": self.values[self.default]}


@dataclass(frozen=True)
class Branch:
    groups: Mapping[str, "Group"]
    default: str

    def options(self) -> Iterator[Scalar]:
        return iter(self.groups)

    def as_written(self) -> dict[str, Any]:
        groups = {name: group.as_written() for name, group in self.groups.items()}
        return {"choice": groups, "default": self.default}


Dimension = Range | Choice | Branch
Pick = Callable[[str, Dimension], Scalar]


@dataclass(frozen=True)
class Group:
    """Settings by name. The whole space is one."""

    members: Mapping[str, "Node"]

    def as_written(self) -> dict[str, Any]:
        return {key: node.as_written() for key, node in self.members.items()}

    def draw(self, pick: Pick, prefix: str = "") -> Point:
        """The point that `pick` chooses, when asked about each active dimension in turn."""
        point: Point = {}
        for name, dimension in self._outermost(prefix):
            point[name] = pick(name, dimension)
            if isinstance(dimension, Branch):
                point |= dimension.groups[str(point[name])].draw(pick, f"{name}.{point[name]}.")
        return point

    def defaults(self) -> Point:
        return self.draw(lambda _, dimension: dimension.default)

    def params(self, point: Point, prefix: str = "") -> dict[str, Any]:
        """What a trainer is given at `point`."""
        params: dict[str, Any] = {}
        for key, node in self.members.items():
            name = prefix + key
            match node:
                case Constant():
                    params[key] = node.value
                case Range():
                    params[key] = point[name]
                case Choice():
                    params[key] = node.values[point[name]]
                case Group():
                    params[key] = node.params(point, f"{name}.")
                case Branch():
                    chosen = str(point[name])
                    inner = node.groups[chosen].params(point, f"{name}.{chosen}.")
                    params[key] = {"name": chosen, **inner}
        return params

    def dimensions(self, prefix: str = "") -> Iterator[tuple[str, Dimension]]:
        """Every dimension, in every branch."""
        for name, dimension in self._outermost(prefix):
            yield name, dimension
            if isinstance(dimension, Branch):
                for option, group in dimension.groups.items():
                    yield from group.dimensions(f"{name}.{option}.")

    def continuous(self) -> list[str]:
        """The dimensions that have endless values. Without any, the space has a grid."""
        return [name for name, d in self.dimensions() if isinstance(d, Range) and d.step is None]

    def grid(self) -> Iterator[Point]:
        """Every point, lazily, since there can be very many."""
        return _product(list(self._outermost("")))

    def extremes(self, key: str) -> list[Any]:
        """Each value or branch name that the setting `key` can take, or the ends of its range."""
        match node := self.members[key]:
            case Branch():
                return list(node.groups)
            case Range():
                return [node.low, node.high]
            case Choice():
                return list(node.values.values())
            case Constant():
                return [node.value]
        raise TypeError(f"{key} is not a single value")

    def parts(self, key: str) -> dict[str, "Group"]:
        """The branches of the setting `key` that are one's own code, with their settings."""
        node = self.members.get(key)
        groups = node.groups if isinstance(node, Branch) else {}
        return {name: group for name, group in groups.items() if ":" in name}

    def nearest(self, point: Point) -> Point:
        """`point`, which may be of another space: within this one's ranges, or at its defaults."""

        def pick(name: str, dimension: Dimension) -> Scalar:
            value = point.get(name, dimension.default)
            if not isinstance(dimension, Range):
                return next(
                    (each for each in dimension.options() if each == value), dimension.default
                )
            if isinstance(value, bool) or not isinstance(value, int | float):
                return dimension.default
            return dimension.nearest(float(min(max(value, dimension.low), dimension.high)))

        return self.draw(pick)

    def at(self, point: Point, prefix: str = "") -> "Group":
        """The space that holds `point` alone."""
        members: dict[str, Node] = {}
        for key, node in self.members.items():
            name = prefix + key
            match node:
                case Branch():
                    chosen = str(point[name])
                    only = node.groups[chosen].at(point, f"{name}.{chosen}.")
                    members[key] = Branch({chosen: only}, chosen)
                case Group():
                    members[key] = node.at(point, f"{name}.")
                case _:
                    members[key] = Constant(Group({key: node}).params(point, prefix)[key])
        return Group(members)

    def at_defaults(self) -> "Group":
        return self.at(self.defaults())

    def baseline(self) -> dict[str, Any]:
        return self.params(self.defaults())

    def _outermost(self, prefix: str) -> Iterator[tuple[str, Dimension]]:
        for key, node in self.members.items():
            if isinstance(node, Group):
                yield from node._outermost(f"{prefix}{key}.")
            elif not isinstance(node, Constant):
                yield prefix + key, node


Node = Constant | Dimension | Group


def _product(dimensions: list[tuple[str, Dimension]]) -> Iterator[Point]:
    if not dimensions:
        yield {}
        return
    (name, dimension), *rest = dimensions
    for option in dimension.options():
        opened = []
        if isinstance(dimension, Branch):
            opened = list(dimension.groups[str(option)]._outermost(f"{name}.{option}."))
        for point in _product(opened + rest):
            yield {name: option, **point}


def searched(space: Group) -> dict[str, Dimension]:
    """The dimensions that have more than one value."""
    return {
        name: each
        for name, each in space.dimensions()
        if (each.low < each.high if isinstance(each, Range) else len(list(each.options())) > 1)
    }
