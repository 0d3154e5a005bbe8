"""Schedulers choose which trial runs next, and how far."""

from tunekit.ledger.state import SearchState
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group
from tunekit.strategy.proposer import Proposer
from tunekit.strategy.rungs import Rungs, rungs_for
from tunekit.strategy.schedulers.base import Scheduler
from tunekit.strategy.schedulers.halving import HalvingScheduler


def create_scheduler(space: Group, search: SearchSettings, state: SearchState) -> Scheduler:
    """Return the scheduler that `search.scheduler` names, with its sampler.

    `scheduler: none` is successive halving with a single rung, at the last epoch.
    """
    epochs = state.opened.epochs
    rungs = Rungs([epochs] if search.scheduler == "none" else rungs_for(epochs))
    return HalvingScheduler(Proposer(space, search, state), search, rungs, state)
