"""Work on batches that are tensors, or dicts, tuples and lists of them.

Exported winners copy this module, so it imports nothing else from tunekit.
"""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Return `value` in the same structure, with `function` applied to each tensor in it."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def main_tensor(value: Any, names: tuple[str, ...]) -> Tensor:
    """Return `value` itself, its first item, or its entry under one of `names`, else its first."""
    if isinstance(value, Mapping) and value:
        return main_tensor(value[next(key for key in (*names, *value) if key in value)], names)
    if isinstance(value, list | tuple) and value:
        return main_tensor(value[0], names)
    if not isinstance(value, Tensor):
        raise TypeError(f"expected a tensor for '{names[0]}', not a {type(value).__name__}")
    return value
