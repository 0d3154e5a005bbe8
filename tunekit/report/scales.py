"""A search's space, and where a value lies in its range."""

import math
from collections.abc import Mapping
from typing import Any

from tunekit.spec.reading import read_document
from tunekit.spec.space import Dimension, Group, Range
from tunekit.spec.space_reader import read_space


def space_of(spec: Mapping[str, Any]) -> Group:
    """Of a resolved spec, whose trainer and data need not be there."""
    return read_space(read_document({"space": spec["space"]}), None)


def searched(space: Group) -> dict[str, Dimension]:
    """The dimensions that have more than one value."""
    return {
        name: each
        for name, each in space.dimensions()
        if (each.low < each.high if isinstance(each, Range) else len(list(each.options())) > 1)
    }


def position(span: Range, value: float) -> float:
    """0 at the low end and 1 at the high one, on the scale that the range is sampled on."""
    if span.log:
        return math.log(value / span.low) / math.log(span.high / span.low)
    return (value - span.low) / (span.high - span.low)


def value_at(span: Range, place: float) -> float:
    """The reverse of `position`."""
    if span.log:
        return span.low * (span.high / span.low) ** place
    return span.low + place * (span.high - span.low)
