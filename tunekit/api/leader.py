"""Exports the leader of a search that has not ended, for `predict` and `evaluate`."""

import logging
from functools import partial
from pathlib import Path

from tunekit.api.dry_run import dry_runner
from tunekit.data.cache import cache_folder, cached_folder, evict_for, mark_used
from tunekit.driver.resume import with_recorded_env
from tunekit.driver.specs import load_any_spec, prepare, with_local_data
from tunekit.engine.dry_run import export_checkpoint
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState

logger = logging.getLogger(__name__)


def export_leader(folder: SearchFolder, state: SearchState) -> Path:
    """Return a folder in the cache with the model of the search's best trial so far.

    The search itself is left as it is, and its test split is not scored.
    """
    leader = state.winner()
    assert leader is not None and leader.best is not None
    best = leader.best
    params = {key: value for key, value in leader.params.items() if key != "refit"}  # It is slow.
    logger.info("The search has not ended, so this uses %s, which leads so far", leader)

    def write(draft: Path) -> None:
        spec = with_recorded_env(state, load_any_spec(state.opened.spec, (), None))
        prepared = prepare(spec := with_local_data(spec))
        if prepared.fingerprint != state.opened.fingerprint:
            raise UserError(
                "the data has changed since the search, or this version of tunekit reads it "
                "differently, so its leader cannot be built"
            )
        folder.fetch_checkpoint(leader.number, best.epoch)
        checkpoint = folder.checkpoint(leader.number, best.epoch).absolute()
        with dry_runner(spec, prepared) as runner:
            runner.run_on_all_cores(partial(export_checkpoint, checkpoint, draft), params)

    name = f"{state.opened.search_id}-{leader.number}-{best.epoch}-{best.time:.0f}"
    model = cached_folder(cache_folder() / "leaders" / name, write)
    mark_used(model)
    evict_for(model, 0)
    return model
