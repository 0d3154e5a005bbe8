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
from tunekit.report.edges import position, value_at, widened
from tunekit.spec.document import Document
from tunekit.spec.loading import load_spec
from tunekit.spec.model import Spec
from tunekit.spec.reading import read_document
from tunekit.spec.space import Branch, Choice, Constant, Dimension, Group, Node, searched
from tunekit.tasks.idle_settings import idle_settings
from tunekit.tasks.registry import SCHEMAS

_MIN_TRIALS = 5
"""With fewer scores, the best trials say nothing about where to look."""
_BEST_SHARE, _MIN_BEST, _MAX_BEST = 0.2, 3, 20
_MARGIN = 0.1
"""The next range goes this share of the old one past the best trials."""


def best_trials(state: SearchState) -> list[Trial]:
    """Return the best fifth of the trials, winner first, or none if too few have a score."""
    ranked = state.ranked()
    if len(ranked) < _MIN_TRIALS:
        return []
    return ranked[: min(_MAX_BEST, max(_MIN_BEST, round(len(ranked) * _BEST_SHARE)))]


def narrowed_spec(state: SearchState, space: Group) -> dict[str, Any] | None:
    """Return the next search's spec as plain data, or None if there is too little to go by."""
    best, spec = best_trials(state), state.opened.spec
    if not best or not searched(space):
        return None
    if state.suggested:  # Those ranges are in the objective, and may depend on one another.
        return None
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
    narrowed = min(specs, key=count_problems)
    with suppress(UserError):
        checked = _load(read_document(narrowed))
        if idle := {each.name for each in idle_settings(checked)}:
            narrowed["space"] = _fixed_at_defaults(checked.space, idle).as_written()
    return narrowed


def count_problems(spec: dict[str, Any], overrides: Sequence[str] = ()) -> int:
    """Return the number of mistakes that a search would find in `spec`."""
    document = read_document(spec, overrides)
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
    low = max(span.low, min(value_at(span, min(places) - _MARGIN, math.floor), *values))
    high = min(span.high, max(value_at(span, max(places) + _MARGIN, math.ceil), *values))
    wider = widened(span, values) if widen else span
    low = wider.low if wider.low < span.low else low
    high = wider.high if wider.high > span.high else high
    return replace(span, low=low, high=high, default=values[0])
