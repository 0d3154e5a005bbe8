"""The space of an Optuna objective, as far as its trials have asked for parameters."""

from collections.abc import Iterable, Mapping
from typing import Any

from tunekit.ledger.events import ParametersSuggested
from tunekit.ledger.trial import Trial
from tunekit.spec.space import Choice, Dimension, Group, Point, Range, united


class SuggestedSpace:
    """The parameters that an objective asks for, and the spec's space does not have."""

    def __init__(self) -> None:
        self.dimensions: dict[str, Dimension] = {}
        """Each parameter, with all the values that any trial was ready to take for it."""

    def __bool__(self) -> bool:
        return bool(self.dimensions)

    def apply(self, trial: Trial, event: ParametersSuggested, given: Mapping[str, Any]) -> None:
        """Take in what `trial` has asked for. `given` is the spec's space, as it is written."""
        trial.user_attrs = event.user_attrs
        trial.point = {name: v for name, v in trial.point.items() if _is_in(name, given)}
        for name, written in event.ranges.items():
            if _is_in(name, given):
                continue
            trial.params = trial.params | {name: event.params[name]}
            asked = _dimension(written)
            if dimension := united(self.dimensions.get(name, asked), asked):
                self.dimensions[name] = dimension
                trial.point[name] = Choice.label(event.params[name])

    def added_to(self, space: Group) -> Group:
        """Return `space` with the parameters that it does not have."""
        given = space.as_written()
        new = {name: each for name, each in self.dimensions.items() if not _is_in(name, given)}
        return Group({**space.members, **new})

    def part_of(self, point: Point, space: Group) -> Point:
        """Return the values in `point` of the parameters that `space` does not have."""
        added = self.added_to(space).members.keys() - space.members.keys()
        return {name: value for name, value in point.items() if name in added}

    def is_conditional(self, trials: Iterable[Trial]) -> bool:
        """Whether a trial has run to its end without a parameter that another has asked for."""
        complete = (trial for trial in trials if trial.state == "complete")
        return any(not self.dimensions.keys() <= trial.point.keys() for trial in complete)


def _is_in(name: str, written: Any) -> bool:
    """Whether a space has a parameter, which with dots in its name may lie within groups."""
    if not isinstance(written, Mapping):
        return False
    group, _, rest = name.partition(".")
    return name in written or _is_in(rest, written.get(group))


def _dimension(written: dict[str, Any] | list[Any]) -> Dimension:
    if isinstance(written, dict):
        return Range(**written)
    return Choice({Choice.label(value): value for value in written}, Choice.label(written[0]))
