"""Writes the spec of the next search: around the best trials, with the winner as its baseline."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tunekit.errors import UserError
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.document import Document
from tunekit.spec.loading import load_spec
from tunekit.spec.model import Spec
from tunekit.spec.reading import read_document
from tunekit.spec.space import Branch, Choice, Constant, Dimension, Group, Node, Range, searched
from tunekit.tasks.idle_settings import idle_settings
from tunekit.tasks.registry import SCHEMAS

MIN_TRIALS_TO_NARROW = 5
"""With fewer scores, the best trials say nothing about where to look."""
_BEST_SHARE, _MIN_BEST, _MAX_BEST = 0.2, 3, 20
_EDGE = 0.05
"""A value within this share of a range's end is at its edge."""
_MARGIN = 0.1
"""The next range goes this share of the old one past the best trials."""
_BEYOND = 0.25
"""A range whose best value is at its edge is widened by this share."""


def position(span: Range, value: float) -> float:
    """Return where `value` lies in a range, from 0 to 1, on the scale that it is sampled on."""
    if span.log:
        return math.log(value / span.low) / math.log(span.high / span.low)
    return (value - span.low) / (span.high - span.low)


def _value_at(span: Range, place: float) -> float:
    """Return the value whose `position` is `place`."""
    if span.log:
        return span.low * (span.high / span.low) ** place
    return span.low + place * (span.high - span.low)


def edge_side(span: Range, value: float) -> int:
    """Return -1 or 1 if `value` is at the low or high end of a range that can widen, or else 0."""
    place = position(span, value)
    if _EDGE < place < 1 - _EDGE:
        return 0
    side = -1 if place <= _EDGE else 1
    is_pair = span.step is not None and span.high - span.low < 1.5 * span.step
    bound = span.high if side > 0 else span.low
    return side if not is_pair and _widened_bound(span, side) != bound else 0


def narrowed_spec(state: SearchState, space: Group) -> dict[str, Any] | None:
    """Return the next search's spec as plain data, or None if there is too little to go by."""
    ranked, spec = state.ranked(), state.opened.spec
    if len(ranked) < MIN_TRIALS_TO_NARROW or not searched(space):
        return None
    if state.suggested:  # Those ranges are in the objective, and may depend on one another.
        return None
    best = ranked[: min(_MAX_BEST, max(_MIN_BEST, round(len(ranked) * _BEST_SHARE)))]
    if state.goal.others:
        best += state.pareto()
    if spec["search"].get("scheduler") == "stages":  # A stage does without some settings.
        used = set().union(*(trial.params for trial in best))
        space = space.without([(key,) for key in space.members if key not in used])
    stem, round_number = re.findall(r"^(.*?)(?:-narrowed(?:-(\d+))?)?$", spec["name"])[0]
    suffix = f"-{int(round_number or 1) + 1}" if stem != spec["name"] else ""
    named = spec | {"name": f"{stem[:80]}-narrowed{suffix}"}
    if spec["tracking"]:
        named["tracking"] = spec["tracking"] | {"register": None}
    named["search"] = spec["search"] | dict.fromkeys(["try_first", "warm_start", "target"])
    # A task may refuse values past a bound, or a setting whose only user was dropped.
    changes = (
        partial(_narrow, widen=widen, drop=drop)
        for drop in (True, False)
        for widen in (True, False)
    )
    specs = [named | {"space": _map_dimensions(space, best, each).as_written()} for each in changes]
    narrowed = min(specs, key=_count_problems)
    with suppress(UserError):
        checked = _load(read_document(narrowed))
        if idle := {each.name for each in idle_settings(checked)}:
            narrowed["space"] = _fixed_at_defaults(checked.space, idle).as_written()
    return narrowed


def _count_problems(spec: dict[str, Any]) -> int:
    document = read_document(spec)
    with suppress(UserError):
        _load(document)
    return len(document.problems)


def _load(document: Document) -> Spec:
    return load_spec(document, SCHEMAS)


def _fixed_at_defaults(group: Group, names: set[str], prefix: str = "") -> Group:
    """Return `group` with the settings `names` held at their defaults."""
    members = dict(group.members)
    for key, node in group.members.items():
        if (name := prefix + key) in names:
            members |= Group({key: node}).at_defaults().members
        elif isinstance(node, Branch):
            inner = {
                n: _fixed_at_defaults(g, names, f"{name}.{n}.") for n, g in node.groups.items()
            }
            members[key] = replace(node, groups=inner)
    return Group(members)


def _map_dimensions(
    group: Group,
    best: Sequence[Trial],
    change: Callable[[Dimension, list[Any]], Dimension],
    prefix: str = "",
) -> Group:
    """Return `group` with `change` applied to each dimension and its values in the `best`."""
    members: dict[str, Node] = {}
    for key, node in group.members.items():
        name = prefix + key
        if isinstance(node, Group):
            node = _map_dimensions(node, best, change, f"{name}.")
        elif not isinstance(node, Constant):
            values = [trial.point[name] for trial in best if name in trial.point]
            node = change(node, values) if values else node
        if isinstance(node, Branch):
            inner = {
                n: _map_dimensions(g, best, change, f"{name}.{n}.") for n, g in node.groups.items()
            }
            node = replace(node, groups=inner)
        members[key] = node
    return Group(members)


def _narrow(dimension: Dimension, values: list[Any], widen: bool, drop: bool) -> Dimension:
    """Narrow a dimension to the `values` of the best trials, of which the winner's is first."""
    match dimension:
        case Choice(values=options):
            return Choice({k: v for k, v in options.items() if k in values or not drop}, values[0])
        case Branch(groups=groups):
            return Branch({k: g for k, g in groups.items() if k in values or not drop}, values[0])
    span = dimension
    if span.low == span.high or len(values) < _MIN_BEST:
        return replace(span, default=values[0])
    places = [position(span, value) for value in values]
    low = max(span.low, min(_rounded(span, min(places) - _MARGIN, math.floor), *values))
    high = min(span.high, max(_rounded(span, max(places) + _MARGIN, math.ceil), *values))
    side = edge_side(span, values[0]) if widen else 0
    if side < 0:
        low = _widened_bound(span, side)
    elif side > 0:
        high = _widened_bound(span, side)
    return replace(span, low=low, high=high, default=values[0])


def _widened_bound(span: Range, side: int) -> float:
    """Return a bound further out, unless that reaches 0 or 1, which many settings must not."""
    bound = span.high if side > 0 else span.low
    place, rounding = (1 + _BEYOND, math.ceil) if side > 0 else (-_BEYOND, math.floor)
    further = _rounded(span, place, rounding)
    limits = (0,) if span.whole or span.high > 1 else (0, 1)
    crosses = any(min(bound, further) <= limit <= max(bound, further) for limit in limits)
    return bound if crosses else further


def _rounded(span: Range, place: float, rounding: Callable[[float], int]) -> float:
    """Return the value at `place`, on a step of the range or else with few digits."""
    value = _value_at(span, place)
    if span.step:
        return span.nearest(span.low + rounding((value - span.low) / span.step) * span.step)
    width = span.high - span.low
    digit = math.floor(math.log10(min(value, width) if span.log else width)) - 1
    return float(f"{rounding(value / 10**digit)}e{digit}")
