"""Take what earlier searches found into the terms of a new one's space."""

from tunekit.errors import UserError
from tunekit.ledger.events import EarlierSearch
from tunekit.ledger.state import SearchState
from tunekit.ledger.stored import folder_at
from tunekit.spec.model import Spec
from tunekit.spec.points import given_values
from tunekit.spec.space import Dimension, Range, Scalar

_BEST, _OTHERS = 80, 120
"""Trials that are taken from each."""


def earlier_searches(spec: Spec, resumed: SearchState | None) -> list[EarlierSearch]:
    """Those that the ledger does not have yet. Only the order of their trials counts, so data,
    metric and epochs may all have changed."""
    named = spec.resolved()["search"]["warm_start"]
    if resumed and resumed.earlier and resumed.opened.spec["search"]["warm_start"] == named:
        return []
    found = []
    for folder in map(folder_at, spec.search.warm_start or ()):
        if (state := folder.read_state()) is None:
            raise UserError(f"search.warm_start: there is no search in {folder.address()}")
        found.append(taken_from(state, spec))
        if not found[-1].points:
            raise UserError(
                f"search.warm_start: no trial in {folder.address()} has a score "
                "and a setting that this space searches"
            )
    return found


def taken_from(state: SearchState, spec: Spec) -> EarlierSearch:
    trials = scored + state.failed() if (scored := state.scored()) else []
    dimensions = dict(spec.space.dimensions())
    usable = []
    for place, trial in enumerate(trials):
        values = given_values(spec.space, trial.params)
        if point := {name: v for name, v in values.items() if _can_place(dimensions[name], v)}:
            usable.append((point, (place + 0.5) / len(trials)))
    kept = usable[:_BEST] + usable[_BEST :: len(usable) // _OTHERS + 1]
    return EarlierSearch(points=[point for point, _ in kept], places=[place for _, place in kept])


def _can_place(dimension: Dimension, value: Scalar) -> bool:
    if not isinstance(dimension, Range):
        return value in dimension.options()
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and (not dimension.log or float(str(value)) > 0)
