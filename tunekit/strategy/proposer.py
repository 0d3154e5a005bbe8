"""Proposes each new trial's configuration, by asking an Optuna study that follows the ledger."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

import numpy as np
import optuna
from threadpoolctl import ThreadpoolController

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Change
from tunekit.spec.sampler import SAMPLER_NAMES, SamplerChoice
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group, Point, Range, Scalar, searched
from tunekit.strategy.ledger_study import LedgerStudy
from tunekit.strategy.samplers import ExpectedImprovementSampler
from tunekit.strategy.samplers.registry import WITHOUT_MEMORY, create_sampler
from tunekit.strategy.study import conditions_of, quiet_optuna, suggest_point

_THREAD_POOLS = ThreadpoolController()
_TRIED_FROM_AN_EARLIER_SEARCH = 2
_TRIALS_FOR_NEW_OPTIONS = 4
_SAMPLER_ATTEMPTS, _RANDOM_ATTEMPTS = 3, 20
"""So many points may have been tried already, before the next way to find one takes over."""
_BUILT_FOR_EACH_PROPOSAL = ("tpe", "gp", "random")
"""With a new seed each time, these propose the same whether or not the search was resumed."""


class Proposer:
    """Asks Optuna for points of `space` that no trial has.

    The sampler is shown the trials that lie within `space`. So a scheduler that works in stages
    gives each stage a proposer of its own, with a part of the search's space.

    A sampler with a memory, such as CMA-ES, is asked again for each trial of a resumed search, with
    the results that were known at the time. So nothing but the ledger has to be stored.
    """

    def __init__(self, space: Group, search: SearchSettings, state: SearchState) -> None:
        self._space = space
        self._search = search
        self._state = state
        with quiet_optuna():
            self._sampler = create_sampler(search.sampler, space, search.seed, state.earlier)
        self._has_memory = not isinstance(self._sampler, WITHOUT_MEMORY)
        if state.trials and not self._has_memory and search.sampler.name not in SAMPLER_NAMES:
            self._sampler.reseed_rng()  # It would repeat the random numbers of its first trials.
        self._study = LedgerStudy(space, state, self._sampler)
        self._given = list(self._given_points())
        self._grid = iter(()) if space.continuous() else space.grid()
        self._tried: set[frozenset[tuple[str, Scalar]]] = set()
        self._asked: optuna.Trial | None = None
        """The latest proposal, until the ledger has it."""
        self._changes_read = self._trials_read = 0

    def propose(self, cost_weight: float = 0) -> Point | None:
        """Return a point that no trial has, or None once a finite space is used up.

        `cost_weight`, from 0 to 1, says how much `auto` is to prefer a point that trains quickly.
        """
        if isinstance(self._sampler, ExpectedImprovementSampler) and self._search.time:
            self._sampler.cost_weight = cost_weight
        # Threads that wait for cores which the trials hold would make small matrices very slow.
        with quiet_optuna(), _THREAD_POOLS.limit(limits=1, user_api="blas"):
            self._follow_the_ledger()
            return self._first_new_point(chain(self._enqueued(self._given), self._sampled()))

    def _follow_the_ledger(self) -> None:
        unshown: dict[int, Change] = {}
        for change in self._state.changes[self._changes_read :]:
            if change.trial == self._trials_read:
                trial = self._state.trials[change.trial]
                if self._has_memory and self._asked is None:
                    self._study.show(unshown.values())
                    unshown.clear()
                    self._ask_again_for(trial.point)
                self._study.add(trial, self._asked)
                self._tried.add(frozenset(trial.point.items()))
                self._asked = None
                self._trials_read += 1
            unshown[change.trial] = change
        self._study.show(unshown.values())
        self._changes_read = len(self._state.changes)

    def _ask_again_for(self, point: Point) -> None:
        """Let the sampler go through the steps that led to `point` before the resume."""
        self._first_new_point(self._enqueued([point]) if point in self._given else self._sampled())

    def _first_new_point(self, attempts: Iterable[optuna.Trial]) -> Point | None:
        for asked in attempts:
            if self._asked:
                self._study.discard(self._asked)
            self._asked = asked
            if frozenset((point := suggest_point(asked, self._space)).items()) not in self._tried:
                return point
        return None

    def _sampled(self) -> Iterator[optuna.Trial]:
        """Yield the sampler's trials, then random ones, and then those of the grid."""
        choice = self._search.sampler
        if choice.name != "grid":
            for attempt in range(_SAMPLER_ATTEMPTS + _RANDOM_ATTEMPTS):
                entropy = [self._search.seed, self._trials_read, attempt]
                seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
                if attempt >= _SAMPLER_ATTEMPTS:
                    yield self._study.ask(optuna.samplers.RandomSampler(seed))
                elif choice.name in _BUILT_FOR_EACH_PROPOSAL:
                    yield self._study.ask(create_sampler(choice, self._space, seed))
                else:
                    yield self._study.ask(self._sampler)
        yield from self._enqueued(self._grid)

    def _enqueued(self, points: Iterable[Point]) -> Iterator[optuna.Trial]:
        for point in points:
            if frozenset(point.items()) not in self._tried:
                yield self._study.ask(self._sampler, point)

    def _given_points(self) -> Iterator[Point]:
        """Yield the defaults, `search.try_first`, and what a warm start or a wider space adds."""
        space, state = self._space, self._state
        given = [space.defaults(), *map(space.point_of, self._search.try_first or ())]
        # Where the space grows, the first trials have had these under other names.
        yield from given[len(state.trials) :] if state.opened.suggests else given
        earlier = [search.points for search in state.earlier]
        for known in filter(None, [state.before_widening, list(chain(*earlier))]):
            yield from _with_new_options(space, known)
        for points in earlier:
            yield from map(space.nearest, points[:_TRIED_FROM_AN_EARLIER_SEARCH])


class DefineByRunProposer:
    """Proposes for an Optuna objective, whose space shows only as its trials ask for parameters.

    A point has a value for each parameter that is known. The trial uses those that it asks for,
    and draws any other at random.
    """

    def __init__(self, space: Group, search: SearchSettings, state: SearchState) -> None:
        self._space = space
        self._search = search
        self._state = state
        self._proposer: Proposer | None = None
        self._built_for: tuple[Group, bool] | None = None

    def propose(self, cost_weight: float = 0) -> Point | None:
        """Return a point for a new trial, or None once the known space is used up."""
        state, search = self._state, self._search
        space = state.suggested.added_to(self._space)
        is_conditional = state.suggested.is_conditional(state.trials)
        if self._proposer is None or self._built_for != (space, is_conditional):
            if is_conditional and search.sampler.name == "auto":  # It has to know the conditions.
                search = search.model_copy(update={"sampler": SamplerChoice("tpe")})
            self._proposer = Proposer(space, search, state)
            self._built_for = space, is_conditional
        is_unknown = not state.suggested and all(t.state != "complete" for t in state.trials)
        if is_unknown and not searched(space):
            return space.defaults()
        return self._proposer.propose(cost_weight)


def _with_new_options(space: Group, known: Sequence[Point]) -> Iterator[Point]:
    """Yield the first `known` point with the options that none of them has, nor the defaults."""
    seen = {item for point in [*known, space.defaults()] for item in point.items()}
    unseen = [
        [(name, option) for option in dimension.options() if (name, option) not in seen]
        for name, dimension in searched(space).items()
        if not isinstance(dimension, Range)
    ]
    conditions = conditions_of(space)
    for items in islice(zip_longest(*unseen), _TRIALS_FOR_NEW_OPTIONS):
        changes = dict(filter(None, items))
        for name in list(changes):
            while name in conditions:  # The branches above an option have to lead to it.
                name, option = conditions[name]
                changes.setdefault(name, option)
        yield space.nearest(known[0] | changes)
