"""`tunekit.show`: the result of a search, running or finished."""

from pathlib import Path

from tunekit.api.result import SearchResult, summarise
from tunekit.data.storage import is_uri
from tunekit.driver.specs import PathLike
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import folder_at
from tunekit.ledger.trial import Trial
from tunekit.spec.document import did_you_mean


def show(folder: PathLike) -> SearchResult:
    """Return the result of the search in `folder`, as far as it has come."""
    return summarise(*open_search_now(folder))


def open_search_now(place: PathLike) -> tuple[SearchFolder, SearchState, bool]:
    """Return a search's folder, its state, and whether it is running.

    If it is not, trials that a crash left running are shown as stopped.
    """
    folder, state = open_search(place)
    running = folder.is_held()
    if not running:
        state.mark_stopped()
    return folder, state, running


def open_search(place: PathLike) -> tuple[SearchFolder, SearchState]:
    """Return the folder and state of the search at a path or URI, or raise `UserError`."""
    folder = folder_at(place)
    if state := folder.read_state():
        return folder, state
    if is_uri(place):
        raise UserError(f"there is no search in {folder.address()}")
    path = Path(place)
    searches = {
        str(ledger.parent) for ledger in [*path.glob("*/ledger"), *Path().glob("runs/*/ledger")]
    }
    raise UserError(f"there is no search in {path}{did_you_mean(path, sorted(searches))}")


def require_trial(state: SearchState, number: int) -> Trial:
    """Return the trial with this number, or raise `UserError`."""
    if not 0 <= number < len(state.trials):
        known = (
            f"its trials are 0 to {len(state.trials) - 1}" if state.trials else "it has none yet"
        )
        raise UserError(f"the search has no trial {number}; {known}")
    return state.trials[number]
