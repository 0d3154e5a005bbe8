"""Digests of a pickled trainer's code and data. The pickle itself differs from run to run."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tunekit.adapters.introspection import codes_in, is_pickled, pickled_parts
from tunekit.data.cache import digest
from tunekit.spec.tune_space import bound_parameters

_MAX_ITEMS, _MAX_DEPTH = 100_000, 5
"""A digest covers so many of a variable's values, within so many levels of one another."""
_ADDRESS = re.compile(r" at 0x\w+")


def digests_of(trainer: Any) -> dict[str, str]:
    """Return a digest of each part of a pickled trainer, which is the same in a new kernel."""
    found: dict[str, str] = {}
    for name, value in pickled_parts(trainer):
        if isinstance(value, FunctionType) and is_pickled(value):
            described: Iterator[object] = _describe_code(value.__code__)
        else:
            described = _describe(value, _MAX_DEPTH)
        found[name] = digest([found.get(name), *islice(described, _MAX_ITEMS)])
    return found


def _describe_code(code: CodeType) -> Iterator[object]:
    """Yield what a function does, without the lines and the cell that it stands in."""
    for each in codes_in(code):
        yield from (each.co_code, each.co_names)
        constants = [value for value in each.co_consts if not isinstance(value, CodeType)]
        yield from _describe(constants, _MAX_DEPTH)


def _describe(value: Any, depth: int) -> Iterator[object]:
    """Yield the content of a variable, without anything that differs between processes."""
    value = bound_parameters(value) or value
    if isinstance(value, str):
        yield _ADDRESS.sub("", value)
    elif value is None or isinstance(value, bytes | int | float | range | Path):
        yield value
    elif isinstance(value, FunctionType | type | ModuleType):
        yield value.__name__
    elif not depth:
        return
    elif isinstance(value, set | frozenset):
        yield sorted(_ADDRESS.sub("", repr(each)) for each in value)
    elif isinstance(value, Mapping | list | tuple):
        for item in [*value, *value.values()] if isinstance(value, Mapping) else value:
            yield from _describe(item, depth - 1)
    elif hasattr(value, "__array__") and hasattr(value, "shape"):
        yield from _describe_array(value)
    else:
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
        yield type(value).__name__
        yield from _describe(public, depth)


def _describe_array(value: Any) -> Iterator[object]:
    yield tuple(value.shape)
    with suppress(TypeError, RuntimeError):  # NumPy has no bfloat16, for one.
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        if array.dtype.hasobject:
            yield from _describe(array.flat[:_MAX_ITEMS].tolist(), depth=1)
        else:
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
