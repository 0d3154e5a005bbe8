"""`tunekit.clean`: free the space that a search's losing trials take."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from tunekit.api.show import open_search
from tunekit.driver.specs import PathLike
from tunekit.errors import UserError
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import VersionedFolder

_POSSIBLE_WINNERS = 10


@dataclass(frozen=True)
class CleanResult:
    """What `clean` has deleted, or with `dry_run` would delete."""

    folder: Path | str
    dry_run: bool
    trials: list[int]
    """The trials that lose something. A rerun of a confirmation has a negative number."""
    checkpoint_bytes: int
    file_bytes: int
    """The size of what those trials had written into their working folders."""
    kept: list[int]
    """The trials that keep all, with the winner first."""


def clean(folder: PathLike, keep: int = 1, dry_run: bool = False) -> CleanResult:
    """Delete the checkpoints and working folders of all trials but the best.

    The ledger, `winner/`, logs and pictures stay. So does all that an unfinished search needs to go
    on. If a search is extended, a trial that has lost its checkpoint trains from its start.

    Args:
        keep: How many of the best trials keep everything. The winner always does.
        dry_run: Whether only to say what would be deleted.
    """
    found, _ = open_search(folder)
    if found.is_held():
        raise UserError(f"the search in {folder} is running; wait, or end it with `tunekit stop`")
    # A search on storage has its working copy, which is measured, only while it is held.
    with nullcontext() if dry_run and not isinstance(found, VersionedFolder) else found.held():
        state = found.read_state()
        assert state is not None
        kept = _trials_to_keep(state, max(1, keep))
        sizes = {
            trial.number: (
                found.checkpoint_bytes(trial.number),
                found.workspace(trial.number).size(),
            )
            for trial in (*state.trials, *state.reruns)
            if trial.number not in kept
        }
        losing = [number for number, size in sizes.items() if any(size)]
        for number in [] if dry_run else losing:
            found.discard(number)
    checkpoints, files = (sum(sizes[number][part] for number in losing) for part in (0, 1))
    return CleanResult(found.address(), dry_run, losing, checkpoints, files, list(kept))


def _trials_to_keep(state: SearchState, best: int) -> dict[int, None]:
    """Return the numbers as an ordered set. Without a winner, the nearest to one are kept."""
    numbers = [trial.number for trial in (state.ranked() or state.scored())[:best]]
    if state.delivered:  # An extension may have a new leader, and has not exported that yet.
        numbers.append(state.delivered.trial)
    if not (state.closed and state.closed.outcome == "finished"):
        unfinished = (t for t in (*state.trials, *state.reruns) if t.state in ("running", "paused"))
        numbers += (trial.number for trial in unfinished)
        # The confirmation may yet choose any of its candidates, or the baseline.
        numbers += (
            trial.number for trial in (*state.leaders(_POSSIBLE_WINNERS), *state.trials[:1])
        )
        numbers += (rerun.rerun_of for rerun in state.reruns if rerun.rerun_of is not None)
    return dict.fromkeys(numbers)
