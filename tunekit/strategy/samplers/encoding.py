"""A search space as a unit cube, with a column for each dimension of every branch."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tunekit.spec.space import Branch, Dimension, Group, Point, Range, Scalar

Array = NDArray[np.float64]


class SpaceEncoder:
    """Turns points into positions in the unit cube and back, and positions into features.

    A position has the shape (columns,). Features, which a model reads, have one value for each
    range and a one-hot group for each choice or branch.
    """

    def __init__(self, space: Group) -> None:
        self._space = space
        self._dimensions = dict(space.dimensions())
        self._columns = {name: column for column, name in enumerate(self._dimensions)}
        self._options = {
            name: list(dimension.options())
            for name, dimension in self._dimensions.items()
            if not isinstance(dimension, Range)
        }
        self._parents = dict(self._branch_members())
        self._is_range = np.array([name not in self._options for name in self._dimensions])
        self.default = self.encode({})
        """The position of the space's defaults."""
        widths = [len(self._options.get(name, [None])) for name in self._dimensions]
        self.feature_columns = np.repeat(np.arange(len(widths)), widths)
        """The column that each feature comes from."""

    def encode(self, point: Point) -> Array:
        """Return the position of `point`. A dimension that is not active stands at its default."""
        values = {name: point.get(name, each.default) for name, each in self._dimensions.items()}
        return np.array([self._encode_value(name, value) for name, value in values.items()])

    def decode(self, position: Array) -> Point:
        """Return the point of the space that is nearest to `position`."""

        def value_of(name: str, dimension: Dimension) -> Scalar:
            unit = position[self._columns[name]]
            if not isinstance(dimension, Range):
                return self._options[name][int(self._option_index(name, unit))]
            value = dimension.nearest(float(_from_unit(dimension, unit)))
            return min(max(value, dimension.low), dimension.high)

        return self._space.draw(value_of)

    def features(self, positions: Array) -> Array:
        """Return the features (n, features) of `positions` (n, columns).

        Rows are as far apart as their configurations: any two options are 1 apart, and a dimension
        that is not active makes no difference.
        """
        blocks = []
        active: dict[str, NDArray[np.bool_]] = {}
        for (name, dimension), units in zip(self._dimensions.items(), positions.T, strict=True):
            active[name] = np.ones(len(units), bool)
            if name in self._parents:
                parent, option = self._parents[name]
                chosen = self._option_index(parent, positions[:, self._columns[parent]])
                active[name] = active[parent] & (chosen == option)
            units = np.where(active[name], units, self.default[self._columns[name]])
            if isinstance(dimension, Range):
                blocks.append(_snapped(dimension, units)[:, None])
            else:
                one_hot = np.eye(len(self._options[name]))[self._option_index(name, units)]
                blocks.append(one_hot / 2**0.5)
        return np.hstack(blocks)

    def perturb(self, centres: Array, spread: float, rng: np.random.Generator) -> Array:
        """Return a position near each of `centres` (n, columns).

        `spread` is the deviation of a range's move, and the chance that a choice is made anew.
        """
        reflected = 1 - np.abs(1 - np.abs(rng.normal(centres, spread)) % 2)
        redrawn = np.where(rng.random(centres.shape) < spread, rng.random(centres.shape), centres)
        return np.where(self._is_range, reflected, redrawn)

    def _encode_value(self, name: str, value: Scalar) -> float:
        if isinstance(dimension := self._dimensions[name], Range):
            assert isinstance(value, int | float)
            return float(_to_unit(dimension, value))
        return (self._options[name].index(value) + 0.5) / len(self._options[name])

    def _option_index(self, name: str, units: Array) -> NDArray[np.int64]:
        count = len(self._options[name])
        return np.minimum(units * count, count - 1).astype(np.int64)

    def _branch_members(self) -> Iterator[tuple[str, tuple[str, int]]]:
        """Yield each dimension with each branch above it and its option there, the nearest last."""
        for name, dimension in self._dimensions.items():
            groups = dimension.groups if isinstance(dimension, Branch) else {}
            for number, (option, group) in enumerate(groups.items()):
                for member, _ in group.dimensions(f"{name}.{option}."):
                    yield member, (name, number)


def _bounds(dimension: Range) -> Array:
    """Return the ends, each half a step further out, so that all steps are equally likely."""
    half = (dimension.step or 0) / 2
    bounds = np.array([dimension.low - half, dimension.high + half], float)
    return np.log(bounds) if dimension.log else bounds


def _to_unit(dimension: Range, values: Array | float) -> Array:
    low, high = _bounds(dimension)
    return ((np.log(values) if dimension.log else values) - low) / (high - low or 1)


def _from_unit(dimension: Range, units: Array) -> Array:
    low, high = _bounds(dimension)
    values = low + units * (high - low)
    return np.exp(values) if dimension.log else values


def _snapped(dimension: Range, units: Array) -> Array:
    if dimension.step is None:
        return units
    steps = np.round((_from_unit(dimension, units) - dimension.low) / dimension.step)
    values = np.minimum(dimension.low + steps * dimension.step, dimension.high)
    return _to_unit(dimension, values.clip(dimension.low))
