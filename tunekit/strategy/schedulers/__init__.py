"""Schedulers choose which trial runs next, and how far."""

from tunekit.ledger.state import SearchState
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group
from tunekit.strategy.rungs import Rungs, rungs_for
from tunekit.strategy.schedulers.base import Scheduler
from tunekit.strategy.schedulers.halving import HalvingScheduler
from tunekit.strategy.schedulers.stages import StagedScheduler
from tunekit.tasks.base.stages import StagePlanner


def create_scheduler(
    space: Group,
    search: SearchSettings,
    state: SearchState,
    planner: StagePlanner | None = None,
    slots: int = 1,
) -> Scheduler:
    """Return the scheduler that `search.scheduler` names, for `slots` trials at a time.

    `scheduler: none` is successive halving with a single rung, at the last epoch. There are stages
    only if the task has a `planner` for this space.
    """
    epochs = state.opened.epochs
    rungs = Rungs([epochs] if search.scheduler == "none" else rungs_for(epochs))
    if planner:
        return StagedScheduler(planner, slots, space, search, rungs, state)
    return HalvingScheduler(space, search, rungs, state)
