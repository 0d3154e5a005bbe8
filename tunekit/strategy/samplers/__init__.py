"""Samplers choose the configuration of each new trial."""

from tunekit.ledger.state import SearchState
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group
from tunekit.strategy.rungs import Rungs
from tunekit.strategy.samplers.base import GridSampler, Sampler
from tunekit.strategy.samplers.expected_improvement import ExpectedImprovementSampler
from tunekit.strategy.samplers.optuna_sampler import OPTUNA_SAMPLERS, OptunaSampler

SAMPLERS: dict[str, type[Sampler]] = {
    "auto": ExpectedImprovementSampler,
    "grid": GridSampler,
    **dict.fromkeys(OPTUNA_SAMPLERS, OptunaSampler),
}
"""The class for each value of `search.sampler`."""


def create_sampler(
    space: Group, search: SearchSettings, rungs: Rungs, state: SearchState
) -> Sampler:
    """Return the sampler that `search.sampler` names, for proposing points of `space`."""
    is_single_point = not space.defaults()  # A space of constants leaves nothing to model.
    sampler = GridSampler if is_single_point else SAMPLERS[search.sampler]
    return sampler(space, search, rungs, state)
