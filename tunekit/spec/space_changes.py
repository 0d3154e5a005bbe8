"""Compares the space of a search with the one that it is asked to go on in.

The new space is wider if it still has every configuration of the old one. Defaults and the order of
choices play no part in that.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tunekit.spec.space import Branch, Choice, Constant, Group, Node, Range


@dataclass(frozen=True)
class SpaceChange:
    """A setting or a branch that two spaces differ in. It is None in a space that lacks it."""

    key: str
    """Its place below `space`, as an override spells it: `optimizer.choice.sgd.momentum`."""
    before: Node | None
    now: Node | None
    is_wider: bool
    """Whether it is new, or still has every value that it had."""


def space_changes(before: Group, now: Group) -> list[SpaceChange]:
    """Return the innermost settings and branches in which `now` differs from `before`."""
    return list(_among(before.members, now.members, ""))


def _among(
    before: Mapping[str, Node], now: Mapping[str, Node], prefix: str
) -> Iterator[SpaceChange]:
    for key in {**before, **now}:
        if key in before and key in now:
            yield from _between(before[key], now[key], prefix + key)
        else:
            yield SpaceChange(prefix + key, before.get(key), now.get(key), is_wider=key in now)


def _between(before: Node, now: Node, key: str) -> Iterator[SpaceChange]:
    match before, now:
        case Group(), Group():
            yield from _among(before.members, now.members, f"{key}.")
        case Branch(), Branch():
            yield from _among(before.groups, now.groups, f"{key}.choice.")
        case Constant(value=dict() as members), Group():
            yield from _between(_constants(members), now, key)
        case Constant(value={"name": str(name), **settings}), Branch():
            yield from _between(Branch({name: _constants(settings)}, name), now, key)
        case _ if not _is_same(before, now):
            yield SpaceChange(key, before, now, _is_within(before, now))


def _constants(settings: Mapping[Any, Any]) -> Group:
    return Group({key: Constant(value) for key, value in settings.items()})


def _is_same(before: Node, now: Node) -> bool:
    return type(before) is type(now) and all(
        value == getattr(now, field) for field, value in vars(before).items() if field != "default"
    )


def _is_within(before: Node, now: Node) -> bool:
    """Whether `now` has every value of `before`."""
    if isinstance(before, Range) and isinstance(now, Range):
        if before.step is None and before.low < before.high and now.step is not None:
            return False
        second = min(before.nearest(before.low + (before.step or 0)), before.high)
        return all(value in now for value in (before.low, second, before.high))
    alone = Group({"value": before})
    if isinstance(before, Range) and before.low == before.high:
        return _offers(now, before.low)
    if alone.continuous():
        return False
    return all(_offers(now, alone.params(point)["value"]) for point in alone.grid())


def _offers(node: Node, value: Any) -> bool:
    match node:
        case Constant():
            return bool(node.value == value)
        case Range():
            return value in node
        case Choice():
            return Choice.label(value) in node.values
    if isinstance(value, dict) and (isinstance(node, Group) or isinstance(value.get("name"), str)):
        return all(change.is_wider for change in _between(Constant(value), node, ""))
    return False
