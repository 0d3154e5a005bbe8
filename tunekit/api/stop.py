"""`tunekit.stop`: stop a running search, from any machine that sees its folder."""

import logging
from pathlib import Path

from tunekit.api.result import SearchResult, empty_result
from tunekit.api.show import show
from tunekit.driver.specs import PathLike
from tunekit.driver.stopping import ask_until_stopped, preparing_search
from tunekit.errors import UserError
from tunekit.ledger.storage.folders import folder_at

logger = logging.getLogger(__name__)


def stop(folder: PathLike) -> SearchResult:
    """Stop the search in `folder` as SIGTERM would, wait for its driver, and return its result."""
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
