"""Warm starts: translates what earlier searches found into the space of a new one."""

from typing import TypeGuard

from tunekit.errors import UserError
from tunekit.ledger.events import EarlierSearch
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import folder_at
from tunekit.spec.model import Spec
from tunekit.spec.space import Choice, Dimension, Range, Scalar

_MAX_BEST, _MAX_OTHERS = 80, 120
"""An earlier search gives this many of its best trials, and an even sample of the others."""


def earlier_searches(spec: Spec, resumed: SearchState | None) -> list[EarlierSearch]:
    """Read the searches in `search.warm_start`, or none if the ledger of `resumed` has them.

    Only the order of their trials counts, so the data, metric and epochs may all have changed.
    """
    named = spec.resolved()["search"]["warm_start"]
    known: dict[str, EarlierSearch] = {}
    if resumed and resumed.earlier:
        if (before := resumed.opened.spec["search"]["warm_start"]) == named:
            return []
        known = dict(zip(before, resumed.earlier, strict=False))
    places = zip(named or (), spec.search.warm_start or (), strict=True)
    return [known.get(name) or _read(place, spec) for name, place in places]


def _read(place: str, spec: Spec) -> EarlierSearch:
    folder = folder_at(place)
    if (state := folder.read_state()) is None:
        raise UserError(f"search.warm_start: there is no search in {folder.address()}")
    if not (found := taken_from(state, spec)).points:
        raise UserError(
            f"search.warm_start: no trial in {folder.address()} has a score "
            "and a setting that this space searches"
        )
    return found


def taken_from(state: SearchState, spec: Spec) -> EarlierSearch:
    """Return the trials in `state` as points of the space of `spec`, with their relative ranks."""
    scored = state.scored()
    trials = scored + state.failed() if scored else []
    dimensions = dict(spec.space.dimensions())
    usable = []
    for place, trial in enumerate(trials):
        given = spec.space.given_values(trial.params).items()
        values = {name: _nearest_choice(dimensions[name], value) for name, value in given}
        if point := {name: v for name, v in values.items() if _fits_dimension(dimensions[name], v)}:
            usable.append((point, (place + 0.5) / len(trials)))
    kept = usable[:_MAX_BEST] + usable[_MAX_BEST :: len(usable) // _MAX_OTHERS + 1]
    return EarlierSearch(points=[point for point, _ in kept], places=[place for _, place in kept])


def _nearest_choice(dimension: Dimension, value: Scalar) -> Scalar:
    if not isinstance(dimension, Choice) or not _is_number(value):
        return value
    numbers = filter(_is_number, dimension.options())
    return min(numbers, key=lambda number: abs(number - value), default=value)


def _fits_dimension(dimension: Dimension, value: Scalar) -> bool:
    if not isinstance(dimension, Range):
        return value in dimension.options()
    return _is_number(value) and (not dimension.log or value > 0)


def _is_number(value: Scalar) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)
