"""A search space as a unit cube, with a column for each dimension of every branch."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tunekit.spec.space import Branch, Dimension, Group, Point, Range, Scalar

Array = NDArray[np.float64]


class SpaceEncoder:
    def __init__(self, space: Group) -> None:
        self._space, self._dimensions = space, dict(space.dimensions())
        self._columns = {name: column for column, name in enumerate(self._dimensions)}
        self._options = {
            name: list(dimension.options())
            for name, dimension in self._dimensions.items()
            if not isinstance(dimension, Range)
        }
        self._parents = dict(self._branch_members())
        self.is_ordered = np.array([name not in self._options for name in self._dimensions])
        self.default = self.place({})
        widths = [len(self._options.get(name, [None])) for name in self._dimensions]
        self.owners = np.repeat(np.arange(len(widths)), widths)
        """For each of the `features`, its column."""

    def place(self, point: Point) -> Array:
        """A dimension that is not active stands at its default."""
        return np.array(
            [self._unit(name, point.get(name, d.default)) for name, d in self._dimensions.items()]
        )

    def point(self, place: Array) -> Point:
        def pick(name: str, dimension: Dimension) -> Scalar:
            unit = place[self._columns[name]]
            if not isinstance(dimension, Range):
                return self._options[name][int(self._option(name, unit))]
            value = dimension.nearest(float(_value(dimension, unit)))
            return min(max(value, dimension.low), dimension.high)

        return self._space.draw(pick)

    def features(self, places: Array) -> Array:
        """Rows that are as far apart as the configurations: any two options are 1 apart."""
        found, active = [], dict[str, NDArray[np.bool_]]()
        for (name, dimension), units in zip(self._dimensions.items(), places.T, strict=True):
            active[name] = np.ones(len(units), bool)
            if name in self._parents:
                parent, option = self._parents[name]
                chosen = self._option(parent, places[:, self._columns[parent]])
                active[name] = active[parent] & (chosen == option)
            units = np.where(active[name], units, self.default[self._columns[name]])
            if isinstance(dimension, Range):
                found.append(_snapped(dimension, units)[:, None])
            else:
                found.append(np.eye(len(self._options[name]))[self._option(name, units)] / 2**0.5)
        return np.hstack(found)

    def around(self, centres: Array, spread: float, rng: np.random.Generator) -> Array:
        """A place near each centre. `spread` is also the chance that a choice is made anew."""
        moved = 1 - np.abs(1 - np.abs(rng.normal(centres, spread)) % 2)
        fresh = np.where(rng.random(centres.shape) < spread, rng.random(centres.shape), centres)
        return np.where(self.is_ordered, moved, fresh)

    def _unit(self, name: str, value: Scalar) -> float:
        if isinstance(dimension := self._dimensions[name], Range):
            assert isinstance(value, int | float)
            return float(_unit(dimension, value))
        return (self._options[name].index(value) + 0.5) / len(self._options[name])

    def _option(self, name: str, units: Array) -> NDArray[np.int64]:
        count = len(self._options[name])
        return np.minimum(units * count, count - 1).astype(np.int64)

    def _branch_members(self) -> Iterator[tuple[str, tuple[str, int]]]:
        """Each dimension with a branch above it and that branch's option, the nearest last."""
        for name, dimension in self._dimensions.items():
            groups = dimension.groups if isinstance(dimension, Branch) else {}
            for number, (option, group) in enumerate(groups.items()):
                for member, _ in group.dimensions(f"{name}.{option}."):
                    yield member, (name, number)


def _ends(dimension: Range) -> Array:
    """With half a step more on each side, the ends are as likely as their neighbours."""
    half = (dimension.step or 0) / 2
    ends = np.array([dimension.low - half, dimension.high + half], float)
    return np.log(ends) if dimension.log else ends


def _unit(dimension: Range, values: Array | float) -> Array:
    low, high = _ends(dimension)
    return ((np.log(values) if dimension.log else values) - low) / (high - low or 1)


def _value(dimension: Range, units: Array) -> Array:
    low, high = _ends(dimension)
    return np.exp(low + units * (high - low)) if dimension.log else low + units * (high - low)


def _snapped(dimension: Range, units: Array) -> Array:
    if dimension.step is None:
        return units
    steps = np.round((_value(dimension, units) - dimension.low) / dimension.step)
    return _unit(
        dimension,
        np.minimum(dimension.low + steps * dimension.step, dimension.high).clip(dimension.low),
    )
