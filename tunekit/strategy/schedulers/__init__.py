"""Schedulers choose which trial runs next, and how far."""

from tunekit.ledger.state import SearchState
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group
from tunekit.strategy.schedulers.halving import HalvingScheduler


def create_scheduler(space: Group, search: SearchSettings, state: SearchState) -> HalvingScheduler:
    """Return the scheduler that `search.scheduler` names, which follows `state` from then on."""
    return HalvingScheduler(space, search, state)
