"""What all samplers share: the given configurations come first, and none is proposed twice."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain

from tunekit.ledger.state import SearchState
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group, Point, Scalar
from tunekit.strategy.rungs import Rungs

_TRIED_FROM_AN_EARLIER_SEARCH = 2


class Sampler(ABC):
    """Chooses the configuration of each new trial. A subclass implements `candidates`.

    A sampler is never told a result. It reads `state` and `rungs`, which its scheduler keeps up to
    date, so a resumed search needs nothing but its ledger.
    """

    def __init__(
        self, space: Group, search: SearchSettings, rungs: Rungs, state: SearchState
    ) -> None:
        self.space = space
        self.search = search
        self.rungs = rungs
        self.state = state
        warm_starts = (
            space.nearest(point)
            for earlier in state.earlier
            for point in earlier.points[:_TRIED_FROM_AN_EARLIER_SEARCH]
        )
        try_first = map(space.point_of, search.try_first or ())
        self._given = chain([space.defaults()], try_first, warm_starts)
        self._grid = iter(()) if space.continuous() else space.grid()
        self._tried: set[frozenset[tuple[str, Scalar]]] = set()
        self._trials_read = 0

    @abstractmethod
    def candidates(self, cost_weight: float) -> Iterator[Point]:
        """Return a finite number of points of the space, the most promising first.

        They may include points that have been tried. Seed any randomness from `search.seed` and the
        number of trials, since a stream that starts anew would repeat itself after a resume.
        """

    def propose(self, cost_weight: float) -> Point | None:
        """Return a point that no trial has, or None once a finite space is used up.

        The defaults come first, then `search.try_first`, the best points of a warm start, and the
        `candidates`. If all of those have been tried, a finite space gives the rest of its grid.
        `cost_weight`, from 0 to 1, says how much to prefer a point that trains quickly.
        """
        trials = self.state.trials
        self._tried.update(frozenset(trial.point.items()) for trial in trials[self._trials_read :])
        self._trials_read = len(trials)
        for point in chain.from_iterable(self._sources(cost_weight)):
            if frozenset(point.items()) not in self._tried:
                return point
        return None

    def _sources(self, cost_weight: float) -> Iterator[Iterator[Point]]:
        """Yield sources of points lazily, so that no model is fitted while a given one is left."""
        yield self._given
        yield self.candidates(cost_weight)
        yield self._grid


class GridSampler(Sampler):
    """Proposes every point of a finite space, in the order in which the spec lists the values."""

    def candidates(self, cost_weight: float) -> Iterator[Point]:
        return self._grid
