"""Writes Ray Tune's domains, such as `tune.uniform(0, 1)`, in the notation of a spec's `space`.

They are recognised by their classes' names, so that checking a spec does not import Ray.
"""

import math
from collections.abc import Mapping
from typing import Any

_MOST_MULTIPLES = 24
"""A range that is logarithmic and quantised becomes a choice of at most so many values."""


def is_from_tune(kind: type) -> bool:
    """Whether Ray Tune defines a class."""
    return kind.__module__.split(".")[:2] == ["ray", "tune"]


def is_tune_space(space: Any) -> bool:
    """Whether any setting within `space` is written for Ray Tune."""
    if isinstance(space, Mapping):
        return space.keys() == {"grid_search"} or any(map(is_tune_space, space.values()))
    return is_from_tune(type(space))


def bound_parameters(value: Any) -> dict[str, Any] | None:
    """Return the values that `tune.with_parameters` keeps in `value`, if that is its registry.

    A connected Ray has them in its object store, which a trial's process cannot reach.
    """
    if type(value).__name__ != "_ParameterRegistry":
        return None
    return {**{key: value.get(key) for key in value.references}, **value.to_flush}


def from_tune_space(node: Any) -> Any:
    """Return a space or a setting of Ray Tune's as plain data. To Tune, a list is a constant.

    Raises:
        ValueError: A domain has no counterpart.
    """
    if isinstance(node, list | tuple):
        return {"value": node}
    if isinstance(node, Mapping) and node.keys() == {"grid_search"}:
        return {"choice": list(node["grid_search"])}
    if isinstance(node, Mapping):
        return {key: from_tune_space(value) for key, value in node.items()}
    if not is_tune_space(node):
        return node
    if hasattr(node, "categories"):
        return {"choice": list(node.categories)}
    if math.isinf(getattr(node, "upper", math.inf)):
        raise ValueError(
            "tune.sample_from and tune.randn have no range to search in; "
            "use tune.choice, tune.uniform or tune.loguniform"
        )
    return _from_range(node)


def _from_range(domain: Any) -> dict[str, Any]:
    sampler = domain.get_sampler()
    step = getattr(sampler, "q", None)
    is_log = "Log" in type(sampler.get_sampler() if step else sampler).__name__
    low, high = domain.lower, domain.upper
    is_whole = type(domain).__name__ == "Integer"
    if is_whole and step in (None, 1):  # Only with a larger step is the upper bound included.
        return {"int": [low, high - 1], "log": is_log}
    if step is None:
        return {"loguniform" if is_log else "uniform": [low, high]}

    def multiple(count: int) -> float:
        return count * step if is_whole else float(f"{count * step:.12g}")

    first, last = math.ceil(round(low / step, 9)), math.floor(round(high / step, 9))
    if not is_log:
        return {"int" if is_whole else "uniform": [multiple(first), multiple(last)], "step": step}
    shares = (n / (_MOST_MULTIPLES - 1) for n in range(_MOST_MULTIPLES))
    values = sorted({multiple(round(first * (last / first) ** share)) for share in shares})
    return {"choice": values, "default": values[len(values) // 2]}
