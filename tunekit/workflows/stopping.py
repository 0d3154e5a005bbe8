"""`tunekit.stop`."""

import logging
import os
import time

from tunekit.errors import TunekitError, UserError
from tunekit.ledger.stored import folder_at
from tunekit.workflows.result import SearchResult
from tunekit.workflows.showing import show

logger = logging.getLogger(__name__)

_POLL_SECONDS, _PATIENCE_SECONDS = 0.2, 120


def stop(folder: str | os.PathLike[str]) -> SearchResult:
    """Stop the search in `folder` as SIGTERM would, wait for its driver, and return its result."""
    found, deadline = folder_at(folder), time.monotonic() + _PATIENCE_SECONDS
    if not found.is_held():
        result = show(folder)
        logger.info("%s is not running, unless a command is still preparing its data", result.name)
        return result
    try:
        while found.is_held():
            if time.monotonic() > deadline:
                raise TunekitError(f"the search in {folder} has been asked to stop, but still runs")
            if found.read(found.stop_request) is None:  # A driver that is starting clears it.
                found.write(found.stop_request, b"")
            time.sleep(_POLL_SECONDS)
        found.remove(found.stop_request)
    except OSError as error:
        raise UserError(f"{found.path} cannot be written to: {error.strerror}") from None
    return show(folder)
