"""`tunekit.stop`: stop a running search or one trial, from any machine that sees its folder."""

import logging
import time
from pathlib import Path

from tunekit.api.result import SearchResult, empty_result
from tunekit.api.show import open_search_now, require_trial, show
from tunekit.driver.specs import PathLike
from tunekit.driver.stopping import ask_until_stopped, preparing_search
from tunekit.errors import TunekitError, UserError
from tunekit.ledger.storage.folders import folder_at

logger = logging.getLogger(__name__)

_POLL_SECONDS, _TIMEOUT_SECONDS = 0.2, 120


def stop(folder: PathLike, trial: int | None = None) -> SearchResult:
    """Stop the search in `folder` as SIGTERM would, wait for its driver, and return its result.

    Args:
        trial: The only trial to stop. It keeps its score and is pruned, and the search goes on.
    """
    if trial is not None:
        return _stop_trial(folder, trial)
    found = folder_at(folder)
    preparing = preparing_search(found)
    if not (preparing or found.is_held()):
        result = show(folder)
        logger.info("%s is not running", result.name)
        return result
    try:
        ask_until_stopped(found)
    except OSError as error:
        raise UserError(f"{found.path} cannot be written to: {error.strerror}") from None
    if found.has(found.ledger):
        return show(folder)
    # While Ray starts, the preparation is over and the ledger is yet to come.
    unknown = {"name": Path(folder).name, "task": "", "metric": "", "mode": "min", "epochs": 0}
    return empty_result(found, preparing or unknown)


def _stop_trial(place: PathLike, number: int) -> SearchResult:
    folder, state, running = open_search_now(place)
    trial = require_trial(state, number)
    if not running:
        raise UserError(f"the search in {place} is not running")
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    request, content = folder.trial_stop_request, str(number).encode()
    try:
        while running and (trial.state == "running" or trial.can_go_on):
            if time.monotonic() > deadline:
                raise TunekitError(
                    f"{trial} has been asked to stop, but its search does not answer"
                )
            if folder.read(request) != content:
                folder.write(request, content)
            time.sleep(_POLL_SECONDS)
            _, state, running = open_search_now(place)
            trial = state.trials[number]
    except OSError as error:
        raise UserError(f"{folder.path} cannot be written to: {error.strerror}") from None
    finally:
        if folder.read(request) == content:
            folder.remove(request)
    return show(place)
