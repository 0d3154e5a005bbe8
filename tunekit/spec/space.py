"""A search space: a tree of constants, ranges, choices and branches.

A dimension is named by its path, branches included (`optimizer.sgd.momentum`), so that one setting
can have a different range in each branch. A point maps the active dimensions' names to scalars.
"""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

Scalar = str | int | float | bool | None
Point = dict[str, Scalar]


@dataclass(frozen=True)
class Constant:
    """A setting that has the same value in every trial."""

    value: Any

    def as_written(self) -> Any:
        return {"value": self.value} if isinstance(self.value, list | dict) else self.value


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included. With a `step`, `high` lies on a step."""

    low: float
    high: float
    default: float
    whole: bool = False
    """Whether the values are integers."""
    log: bool = False
    step: float | None = None

    def __contains__(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return self.low <= value <= self.high and math.isclose(value, self.nearest(value))

    def nearest(self, value: float) -> float:
        """Return `value` rounded to a step, if there are steps. It is not clipped to the range."""
        return value if self.step is None else self._at(round((value - self.low) / self.step))

    def within(self, value: float) -> float:
        """Return the value of the range that is nearest to `value`."""
        return self.nearest(float(min(max(value, self.low), self.high)))

    def options(self) -> Iterator[Scalar]:
        """Return each value of a range that has a step, lowest first."""
        assert self.step is not None
        return map(self._at, range(round((self.high - self.low) / self.step) + 1))

    def as_written(self) -> dict[str, Any]:
        continuous = "loguniform" if self.log else "uniform"
        kind = "int" if self.whole else continuous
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
    """A setting that takes one of a list of values, which have no order."""

    values: Mapping[Scalar, Any]
    """Each value, by its `label`."""
    default: Scalar

    @staticmethod
    def label(value: Any) -> Scalar:
        """Return what stands for `value` in a point. A list or a mapping becomes JSON."""
        return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value

    def options(self) -> Iterator[Scalar]:
        return iter(self.values)

    def as_written(self) -> dict[str, Any]:
        return {"choice": list(self.values.values()), "default": self.values[self.default]}


@dataclass(frozen=True)
class Branch:
    """A choice between named alternatives, each of which has settings of its own."""

    groups: Mapping[str, "Group"]
    default: str

    def options(self) -> Iterator[Scalar]:
        return iter(self.groups)

    def as_written(self) -> dict[str, Any]:
        groups = {name: group.as_written() for name, group in self.groups.items()}
        return {"choice": groups, "default": self.default}

    def split(self, value: Any) -> tuple[str, dict[str, Any]]:
        """Return the option that a parameter names, as `sgd` or `{name: sgd}`, and its settings."""
        if not isinstance(value, Mapping):
            return str(value), {}
        settings = dict(value)
        return str(settings.pop("name", self.default)), settings


Dimension = Range | Choice | Branch
Keys = tuple[str, ...]
"""The keys that lead to a parameter within a trial's nested parameters."""
ValuePicker = Callable[[str, Dimension], Scalar]


@dataclass(frozen=True)
class Group:
    """A set of settings, by name. The whole space is one."""

    members: Mapping[str, "Node"]

    def as_written(self) -> dict[str, Any]:
        """Return the group as the `space` section of a spec, which reads back as the same."""
        return {key: node.as_written() for key, node in self.members.items()}

    def draw(self, pick: ValuePicker, prefix: str = "") -> Point:
        """Return the point that `pick` chooses when it is asked about each active dimension."""
        point: Point = {}
        for name, dimension in self._outermost(prefix):
            point[name] = pick(name, dimension)
            if isinstance(dimension, Branch):
                point |= dimension.groups[str(point[name])].draw(pick, f"{name}.{point[name]}.")
        return point

    def defaults(self) -> Point:
        """Return the point at which every dimension has its default."""
        return self.draw(lambda _, dimension: dimension.default)

    def params(self, point: Point, prefix: str = "") -> dict[str, Any]:
        """Return the nested parameters that a trainer is given at `point`."""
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

    def given_values(self, params: Mapping[str, Any], prefix: str = "") -> Point:
        """Return the value that `params` give each dimension, even one that it does not offer."""
        found: Point = {}
        for key, node in self.members.items():
            if key not in params:
                continue
            name, value = prefix + key, params[key]
            match node:
                case Group() if isinstance(value, Mapping):
                    found |= node.given_values(value, f"{name}.")
                case Branch():
                    chosen, settings = node.split(value)
                    found[name] = chosen
                    if chosen in node.groups:
                        found |= node.groups[chosen].given_values(settings, f"{name}.{chosen}.")
                case Range() | Choice():
                    is_offered = isinstance(node, Choice) and Choice.label(value) in node.values
                    was_a_branch = isinstance(value, Mapping) and "name" in value and not is_offered
                    found[name] = Choice.label(value["name"] if was_a_branch else value)
        return found

    def point_of(self, params: Mapping[str, Any]) -> Point:
        """Return the point that is nearest to `params`, with defaults for what they leave out."""
        return self.nearest(self.given_values(params))

    def known_point(self, params: Mapping[str, Any]) -> Point:
        """Return the point of `params` from a narrower space, without dimensions that they lack."""
        given = self.given_values(params)
        return {name: value for name, value in self.nearest(given).items() if name in given}

    def missing_from(self, params: Mapping[str, Any]) -> Iterator[Keys]:
        """Yield the settings that `params` lack, of the branches that they name."""
        for key, node in self.members.items():
            if key not in params:
                yield (key,)
            elif isinstance(node, Branch):
                chosen, settings = node.split(params[key])
                yield from ((key, *keys) for keys in node.groups[chosen].missing_from(settings))
            elif isinstance(node, Group):
                yield from ((key, *keys) for keys in node.missing_from(params[key]))

    def without(self, settings: Collection[Keys]) -> "Group":
        """Return the space that lacks `settings`, in all of its branches."""
        members: dict[str, Node] = {}
        for key, node in self.members.items():
            inner = [keys[1:] for keys in settings if keys[0] == key]
            if () in inner:
                continue
            if isinstance(node, Branch):
                node = Branch({n: g.without(inner) for n, g in node.groups.items()}, node.default)
            members[key] = node.without(inner) if isinstance(node, Group) else node
        return Group(members)

    def dimensions(self, prefix: str = "") -> Iterator[tuple[str, Dimension]]:
        """Yield every dimension of every branch, with its name."""
        for name, dimension in self._outermost(prefix):
            yield name, dimension
            if isinstance(dimension, Branch):
                for option, group in dimension.groups.items():
                    yield from group.dimensions(f"{name}.{option}.")

    def continuous(self) -> list[str]:
        """Return the names of the ranges that have no step. A space without any has a grid."""
        return [name for name, d in self.dimensions() if isinstance(d, Range) and d.step is None]

    def grid(self) -> Iterator[Point]:
        """Return every point of a finite space, lazily, since there can be very many."""
        return _product(list(self._outermost("")))

    def extremes(self, key: str) -> list[Any]:
        """Return each value or branch name that the setting `key` can take, or its range's ends."""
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
        """Return the branches of the setting `key` that are one's own code, with their settings."""
        node = self.members.get(key)
        groups = node.groups if isinstance(node, Branch) else {}
        return {name: group for name, group in groups.items() if ":" in name}

    def nearest(self, point: Point) -> Point:
        """Return `point`, which may be of another space, fitted into this one.

        A number is moved into its range, and any other value that is not offered gives way to the
        default.
        """

        def pick(name: str, dimension: Dimension) -> Scalar:
            value = point.get(name, dimension.default)
            if not isinstance(dimension, Range):
                equal = (option for option in dimension.options() if option == value)
                return next(equal, dimension.default)
            if isinstance(value, bool) or not isinstance(value, int | float):
                return dimension.default
            return dimension.within(value)

        return self.draw(pick)

    def at(self, point: Point, prefix: str = "") -> "Group":
        """Return the space that holds `point` alone."""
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

    def narrowed(
        self, options: Mapping[str, Sequence[Any]], defaults: Mapping[str, float] | None = None
    ) -> "Group":
        """Return the space in which settings keep only their `options`, or have other `defaults`.

        The first option is the default, and a range keeps all between its options. Numbers are
        moved into their range. A choice that has none of its options stays whole.
        """
        members = {key: _narrowed(n, options.get(key, ())) for key, n in self.members.items()}
        for key, value in (defaults or {}).items():
            if isinstance(node := members.get(key), Range):
                members[key] = replace(node, default=node.within(value))
        return Group(members)

    def at_defaults(self) -> "Group":
        """Return the space that holds the defaults alone."""
        return self.at(self.defaults())

    def baseline(self) -> dict[str, Any]:
        """Return the parameters that a trainer is given at the defaults."""
        return self.params(self.defaults())

    def _outermost(self, prefix: str) -> Iterator[tuple[str, Dimension]]:
        for key, node in self.members.items():
            if isinstance(node, Group):
                yield from node._outermost(f"{prefix}{key}.")
            elif not isinstance(node, Constant):
                yield prefix + key, node


Node = Constant | Dimension | Group


def _narrowed(node: Node, options: Sequence[Any]) -> Node:
    match node:
        case Range() if kept := list(map(node.within, options)):
            return replace(node, low=min(kept), high=max(kept), default=kept[0])
        case Choice() if labels := [each for each in options if each in node.values]:
            return Choice({label: node.values[label] for label in labels}, labels[0])
        case Branch() if names := [each for each in options if each in node.groups]:
            return Branch({name: node.groups[name] for name in names}, names[0])
    return node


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


def flatten(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested parameters with dotted keys, and each branch's name under its own key.

    `{optimizer: {name: sgd, momentum: 0.9}}` becomes `{optimizer: sgd, optimizer.momentum: 0.9}`.
    """
    flat: dict[str, Any] = {}
    for key, value in params.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        elif prefix and key == "name":
            flat[prefix[:-1]] = value
        else:
            flat[prefix + key] = value
    return flat


def united(first: Dimension, second: Dimension) -> Dimension | None:
    """Return a dimension with the values of two ranges or of two choices, or else None."""
    if isinstance(first, Choice) and isinstance(second, Choice):
        return Choice({**first.values, **second.values}, first.default)
    if not (isinstance(first, Range) and isinstance(second, Range)):
        return None
    whole = first.whole and second.whole
    has_same_steps = first.step == second.step and first.nearest(second.low) == second.low
    step = first.step if has_same_steps else (1 if whole else None)
    low, high = min(first.low, second.low), max(first.high, second.high)
    return Range(low, high, first.default, whole, first.log and second.log, step)


def searched(space: Group) -> dict[str, Dimension]:
    """Return the dimensions of `space` that have more than one value, by name."""
    return {name: each for name, each in space.dimensions() if _has_several_values(each)}


def _has_several_values(dimension: Dimension) -> bool:
    if isinstance(dimension, Range):
        return dimension.low < dimension.high
    return len(list(dimension.options())) > 1
