"""From parameters, as a trainer gets them, back to a point of a space."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from tunekit.spec.document import KeyPath, did_you_mean
from tunekit.spec.space import Branch, Choice, Constant, Group, Node, Point, Range

Params = Mapping[str, Any]


def given_values(space: Group, params: Params, prefix: str = "") -> Point:
    """What `params` say of the dimensions of `space`, whether or not it offers those values."""
    found: Point = {}
    for key in (key for key in space.members if key in params):
        node, value, name = space.members[key], params[key], prefix + key
        if isinstance(node, Group):
            found |= given_values(node, value, f"{name}.") if isinstance(value, Mapping) else {}
        elif isinstance(node, Branch):
            chosen, inner = _opened(node, value)
            found[name] = chosen
            if chosen in node.groups:
                found |= given_values(node.groups[chosen], inner, f"{name}.{chosen}.")
        elif not isinstance(node, Constant):
            is_offered = isinstance(node, Choice) and Choice.label(value) in node.values
            was_a_branch = isinstance(value, Mapping) and "name" in value and not is_offered
            found[name] = Choice.label(value["name"] if was_a_branch else value)
    return found


def point_of(space: Group, params: Params) -> Point:
    """With the defaults for what `params` leave out."""
    return space.nearest(given_values(space, params))


def problems_of(space: Group, params: Params) -> Iterator[tuple[KeyPath, str]]:
    for key, value in params.items():
        if key in space.members:
            yield from (((key, *path), text) for path, text in _problems(space.members[key], value))
        else:
            yield (key,), f"the space has no such setting{did_you_mean(key, space.members)}"


def _problems(node: Node, value: Any) -> Iterator[tuple[KeyPath, str]]:
    shown = reprlib.repr(value)
    match node:
        case Group() if isinstance(value, Mapping):
            yield from problems_of(node, value)
        case Group():
            yield (), f"should hold settings by name, not {shown}"
        case Branch():
            chosen, inner = _opened(node, value)
            if chosen in node.groups:
                yield from problems_of(node.groups[chosen], inner)
            else:
                yield (), f"unknown branch '{chosen}'{did_you_mean(chosen, node.groups)}"
        case Range() if value not in node:
            steps = f", in steps of {node.step:g}" if node.step else ""
            yield (), f"{shown} is not in the space's range, {node.low:g} to {node.high:g}{steps}"
        case Choice() if Choice.label(value) not in node.values:
            yield (
                (),
                f"{shown} is not among the choices{did_you_mean(value, map(str, node.values))}",
            )
        case Constant() if value != node.value:
            yield (), f"the space has this as the constant {reprlib.repr(node.value)}"


def _opened(branch: Branch, value: Any) -> tuple[str, Params]:
    if not isinstance(value, Mapping):
        return str(value), {}
    inner = dict(value)
    return str(inner.pop("name", branch.default)), inner
