"""A search's space, read back from its ledger."""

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
