"""New configurations: the given ones first, and then a sampler's. None is ever proposed twice."""

from collections.abc import Iterator
from itertools import chain
from typing import Protocol

from tunekit.ledger.state import SearchState
from tunekit.spec.points import point_of
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group, Point, Scalar
from tunekit.strategy.rungs import Rungs
from tunekit.strategy.samplers.expected_improvement import ExpectedImprovementSampler
from tunekit.strategy.samplers.optuna_sampler import OptunaSampler

_TRIED_FROM_AN_EARLIER_SEARCH = 2


class Sampler(Protocol):
    def suggestions(self, cost_weight: float) -> Iterator[Point]:
        """The best first. `cost_weight`, from 0 to 1, is how much a low cost is worth."""


class Proposer:
    def __init__(
        self, space: Group, search: SearchSettings, ladder: Rungs, state: SearchState
    ) -> None:
        self._state, self._counted = state, 0
        self._used: set[frozenset[tuple[str, Scalar]]] = set()
        self._given = chain(
            [space.defaults()],
            (point_of(space, params) for params in search.try_first or ()),
            (
                space.nearest(point)
                for earlier in state.earlier
                for point in earlier.points[:_TRIED_FROM_AN_EARLIER_SEARCH]
            ),
        )
        self._grid = iter(()) if space.continuous() else space.grid()
        self._sampler: Sampler | None = None
        if search.sampler == "auto" and space.defaults():
            self._sampler = ExpectedImprovementSampler(space, ladder, search.seed, state)
        elif search.sampler not in ("auto", "grid"):
            self._sampler = OptunaSampler(space, search.sampler, ladder, search.seed, state)

    def propose(self, cost_weight: float) -> Point | None:
        """None once a finite space is used up."""
        trials = self._state.trials
        self._used.update(frozenset(trial.point.items()) for trial in trials[self._counted :])
        self._counted = len(trials)
        points = (point for source in self._sources(cost_weight) for point in source)
        return next((point for point in points if frozenset(point.items()) not in self._used), None)

    def _sources(self, cost_weight: float) -> Iterator[Iterator[Point]]:
        yield self._given
        if self._sampler:
            yield self._sampler.suggestions(cost_weight)
        yield self._grid
