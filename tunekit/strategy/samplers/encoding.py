"""Optuna's distributions as a unit cube, and positions in that cube as a model's features."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

Array = NDArray[np.float64]
Conditions = Mapping[str, tuple[str, Any]]
"""For each conditional parameter, a categorical one and the value that it has to have."""

_Range = FloatDistribution | IntDistribution


class SpaceEncoder:
    """Turns parameters into positions in the unit cube and back, and positions into features.

    A position has a column for each distribution, which is NaN if the parameter is not known.
    Features have one value for each range, and a one-hot group for each choice.

    Args:
        conditions: A parameter has to come after the one that its condition names.
    """

    def __init__(self, space: Mapping[str, BaseDistribution], conditions: Conditions) -> None:
        self.space = space
        self._conditions = conditions
        self.is_range = np.array([isinstance(each, _Range) for each in space.values()])
        """Whether each column is a range, and not a choice."""
        widths = [len(getattr(each, "choices", [None])) for each in space.values()]
        self.feature_columns = np.repeat(np.arange(len(widths)), widths)
        """The column that each feature comes from."""

    def encode(self, configurations: Iterable[Mapping[str, Any]]) -> Array:
        """Return the positions (n, columns) of `configurations`."""
        rows = list(configurations)
        columns = [
            _to_unit(each, [row.get(name, math.nan) for row in rows])
            for name, each in self.space.items()
        ]
        return np.stack(columns, axis=1)

    def decode(self, position: Array) -> dict[str, Any]:
        """Return a value for every parameter, also for those whose condition does not hold."""
        return {
            name: each.to_external_repr(float(_from_unit(each, unit)))
            for (name, each), unit in zip(self.space.items(), position, strict=True)
        }

    def snap(self, positions: Array) -> Array:
        """Return `positions` with each range that has a step moved to its nearest value."""
        snapped = positions.copy()
        for column, each in enumerate(self.space.values()):
            if isinstance(each, _Range) and each.step:
                snapped[:, column] = _to_unit(each, _from_unit(each, positions[:, column]))
        return snapped

    def features(self, positions: Array) -> Array:
        """Return the features (n, features) of `positions` (n, columns).

        Any two options are 1 apart. A parameter that is not known, or whose condition does not
        hold, stands in the middle of its range and equally far from all options.
        """
        if self.is_range.all():
            return np.nan_to_num(positions, nan=0.5)
        blocks: dict[str, Array] = {}
        for (name, each), units in zip(self.space.items(), positions.T, strict=True):
            if name in self._conditions:
                parent, option = self._conditions[name]
                holds = blocks[parent][:, int(self.space[parent].to_internal_repr(option))] > 0
                units = np.where(holds, units, np.nan)
            if isinstance(each, CategoricalDistribution):
                one_hot = _from_unit(each, units)[:, None] == np.arange(len(each.choices))
                blocks[name] = one_hot / 2**0.5
            else:
                blocks[name] = np.nan_to_num(units, nan=0.5)[:, None]
        return np.hstack(list(blocks.values()))

    def perturb(self, centres: Array, rng: np.random.Generator) -> Array:
        """Return a position near each of `centres` (n, columns), some much nearer than others."""
        spreads = np.exp(rng.uniform(np.log(0.003), np.log(0.3), (len(centres), 1)))
        moved = rng.normal(centres, spreads).clip(0, 1)
        is_redrawn = ~self.is_range & (rng.random(centres.shape) < 1 / len(self.space))
        kept = np.where(self.is_range, moved, centres)
        return np.where(is_redrawn | np.isnan(centres), rng.random(centres.shape), kept)


def _bounds(distribution: _Range) -> Array:
    """Return the ends, each half a step further out, so that all steps are equally likely."""
    half = (distribution.step or 0) / 2
    bounds = np.array([distribution.low - half, distribution.high + half], float)
    return np.log(bounds) if distribution.log else bounds


def _to_unit(distribution: BaseDistribution, values: Any) -> Array:
    if isinstance(distribution, CategoricalDistribution):
        indices = {choice: index for index, choice in enumerate(distribution.choices)}
        return (np.array([indices.get(each, np.nan) for each in values]) + 0.5) / len(indices)
    assert isinstance(distribution, _Range)
    numbers = np.array(values, float)
    low, high = _bounds(distribution)
    return ((np.log(numbers) if distribution.log else numbers) - low) / (high - low or 1)


def _from_unit(distribution: BaseDistribution, units: Array) -> Array:
    """Return Optuna's internal values, which for a choice are the indices of its options."""
    if isinstance(distribution, CategoricalDistribution):
        count = len(distribution.choices)
        return np.floor(units * count).clip(max=count - 1)
    assert isinstance(distribution, _Range)
    low, high = _bounds(distribution)
    values = low + units * (high - low)
    if distribution.log:
        values = np.exp(values)
    if step := distribution.step:
        values = distribution.low + np.round((values - distribution.low) / step) * step
    return np.clip(values, distribution.low, distribution.high)
